"""Two Docker Engines, each in a box, as a Swarm that runs deploy/swarm."""

from contextlib import ExitStack, suppress

import docker

from field.platforms.box import Box, connect
from field.platforms.cluster import STOCK_IMAGE, Process, save_images
from field.platforms.packages import from_debian
from support.containers import Container
from support.engine import PATH, ROOT, Engine
from support.waiting import eventually

_DEPLOY = ROOT / "deploy/swarm"


class Swarm(ExitStack):
    def start(self, engine, image):
        programs = from_debian("docker28", "forky", "docker.io", "containerd")
        path = f"{programs}/usr/sbin:{programs}/usr/bin:{PATH}"
        nodes = [self.enter_context(Box(name, {"PATH": path})) for name in ("manager", "other")]
        self.manager, other = nodes
        connect({self.manager: "10.249.0.1/24", other: "10.249.0.2/24"})
        save_images(engine, image, archive := self.manager.folder / "images.tar")
        self._engines = {node: Engine(f"unix://{node.folder}/docker.sock") for node in nodes}
        for node, its in self._engines.items():
            node.variables["DOCKER_HOST"] = its.host
            node.serve("dockerd", "dockerd", "--host", its.host)
            eventually(lambda its=its: its.up, every_s=0.5)
            node.run("docker", "load", "--input", archive)
        self._docker("swarm", "init", "--advertise-addr", "10.249.0.1")
        token = self._docker("swarm", "join-token", "--quiet", "worker").strip()
        other.run("docker", "swarm", "join", "--token", token, "10.249.0.1:2377")
        version = self._engines[other].client.version()["Version"].partition("+")[0]
        self.title = f"Swarm on Docker {version}, two nodes"

    def deploy(self, *, attached):
        file = f"--compose-file={_DEPLOY / ('attached.yaml' if attached else 'stack.yaml')}"
        variables = {"WORKER_IMAGE": STOCK_IMAGE, "WATCHDOG_TOKEN": "a-token"}
        self._docker("stack", "deploy", "--resolve-image=never", file, "stalldog", env=variables)

    def remove(self):
        self._docker("stack", "rm", "stalldog")
        for node, its in self._engines.items():
            eventually(lambda its=its: not its.client.api.containers(all=True), 120, every_s=1)
            node.run("docker", "volume", "prune", "--all", "--force")
        eventually(lambda: "stalldog" not in self._docker("network", "ls"), every_s=1)

    def scale(self, service, replicas):
        self._docker("service", "scale", "--detach", f"stalldog_{service}={replicas}")

    def processes(self, service):
        found = []
        for node, handle in self._running(service):
            network = handle.attrs["NetworkSettings"]["Networks"]["stalldog_default"]
            name, pid = handle.attrs["Config"]["Hostname"], handle.attrs["State"]["Pid"]
            found += [Process(name, handle.id, node, pid, network["IPAddress"])] if pid else []
        return sorted(found, key=lambda process: process.name)

    def program(self, service):
        """The service's first container, once it runs."""
        return Container(eventually(lambda: self._running(service), every_s=1)[0][1])

    def logs(self):
        return self._docker("stack", "ps", "--no-trunc", "stalldog") + "".join(
            f"----- {handle.name}\n{Container(handle).log[-8000:]}"
            for its in self._engines.values()
            for handle in its.client.containers.list(all=True, ignore_removed=True)
        )

    def _running(self, service):
        filters, found = {"label": f"com.docker.swarm.service.name=stalldog_{service}"}, []
        for node, its in self._engines.items():
            with suppress(docker.errors.NotFound):
                found += [(node, it) for it in its.client.containers.list(filters=filters)]
        return found

    def _docker(self, *arguments, **options):
        return self.manager.run("docker", *arguments, **options).stdout
