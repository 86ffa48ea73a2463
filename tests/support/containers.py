"""One test's containers. It removes only what it made."""

import json
import re
import secrets
import shlex
import tarfile
from contextlib import ExitStack, suppress
from functools import cached_property

import docker

from support.engine import ROOT
from support.net import BLIND, STARVED
from support.processes import BIN
from support.stack import APPS, FAST
from support.waiting import eventually

BY_DOCKER = {"watchdog.enable": "true", "watchdog.signal": "docker"}
PLAIN_IMAGE = "stalldog-test-plain"
SICKLY = "rm -f /tmp/sick; trap exit TERM; echo started; sleep 9999 & wait"

_ALERT = re.compile(r" (FIRING|RESOLVED) (\w+): (.*)")


class Container:
    def __init__(self, handle):
        self.handle = handle
        self.id = handle.id
        self.name = handle.name

    @property
    def log(self):
        return self.handle.logs().decode(errors="replace")

    @property
    def state(self):
        self.handle.reload()
        return self.handle.attrs["State"]

    @property
    def started_at(self):
        return self.state["StartedAt"]

    def exec(self, *command):
        code, output = self.handle.exec_run(list(command))
        assert code == 0, output.decode()
        return output.decode()

    def signal(self, name):
        """From inside: `docker kill` would cancel the restart policy."""
        self.exec("sh", "-c", f"kill -{name} 1")

    def park(self):
        self.signal("USR1")

    def pause(self):
        """On a busy machine the kernel's freezer may give up, and is then worth another try."""

        def paused():
            with suppress(docker.errors.APIError):
                self.handle.pause()
            return self.state["Paused"]

        eventually(paused)

    def touch(self, path):
        """Also while it is being stopped, when Podman runs no command in it."""
        folder, _, name = path.rpartition("/")
        assert self.handle.put_archive(folder, tarfile.TarInfo(name).tobuf() + bytes(1024))

    def sicken(self):
        self.exec("touch", "/tmp/sick")

    def logs(self, text, times=1):
        """Waits until the log has the text."""
        return eventually(lambda: self.log.count(text) >= times, every_s=0.2)

    def alerts(self):
        """Of a watchdog: (event, kind, text), but for those that a busy test machine brings."""
        alerts, starved = [], False
        for event, kind, text in _ALERT.findall(self.log):
            if (event, kind) == ("FIRING", BLIND):
                starved = STARVED in text
            if kind != "backlog" and not (kind == BLIND and starved):
                alerts.append((event.lower(), kind, text))
        return alerts

    def story(self, not_about=()):
        alerts = self.alerts()
        return [f"{event} {kind}" for event, kind, text in alerts if not text.startswith(not_about)]

    def status(self):
        return json.loads(self.exec("watchdog", "status", "--json"))


class Site(ExitStack):
    """Plain containers on a network of their own, labelled as one Compose project."""

    def __init__(self, engine, image):
        super().__init__()
        self.engine = engine
        self.image = image
        self.project = f"stalldog-test-{secrets.token_hex(3)}"
        self.containers = []
        self.network = engine.client.networks.create(self.project)
        self.callback(self.network.remove)

    @cached_property
    def redis(self):
        return self.run("redis", ["redis-server", "--protected-mode", "no"], image="redis:7")

    @property
    def redis_url(self):
        return f"redis://{self.redis.name}"

    def run(self, name, command, *, image=None, labels=None, **options):
        if "network_mode" not in options:
            options["network"] = self.project
        handle = self.engine.client.containers.create(
            image or self.image,
            command,
            name=f"{self.project}-{name}",
            labels={
                "com.docker.compose.project": self.project,
                "com.docker.compose.service": name.rstrip("-0123456789"),
                **(labels or {}),
            },
            **options,
        )
        return self.adopt(handle)

    def adopt(self, handle):
        self.callback(_remove, handle)
        handle.start()
        self.containers.append(Container(handle))
        return self.containers[-1]

    def join_service(self, container, service):
        """The service's name resolves to it too, as Compose would arrange."""
        self.network.disconnect(container.id)
        self.network.connect(container.id, aliases=[service])

    def worker(self, name="worker-1", app="drill_app:app", *, labels=None, environment=None, **how):
        how.setdefault("restart_policy", {"Name": "always"})
        return self.run(
            name,
            ["stalldog-worker", app],
            labels={"watchdog.enable": "true", **(labels or {})},
            environment={
                **FAST,
                "REDIS_URL": self.redis_url,
                "PYTHONPATH": "/apps",
                **(environment or {}),
            },
            volumes=[f"{APPS}:/apps:ro"],
            working_dir="/tmp",
            **how,
        )

    def checked(self, name, labels=BY_DOCKER, *, test="test ! -e /tmp/sick", **options):
        """A shell with a health check, which `sicken` makes fail until the next start."""
        check = {"test": test, "interval": 10**9, "timeout": 5 * 10**9, "retries": 1}
        options.setdefault("healthcheck", check)
        return self.run(name, ["sh", "-c", SICKLY], image=PLAIN_IMAGE, labels=labels, **options)

    def watchdog(self, mode, *flags, environment=None, socket=True, volumes=(), **options):
        mounts = [f"{self.engine.socket}:/var/run/docker.sock"] if socket else []
        return self.run(
            options.pop("name", "watchdog"),
            ["watchdog", "run", "--mode", mode, *(["--docker"] if socket else []), *flags],
            environment={**FAST, "WATCHDOG_REDIS": self.redis_url, **(environment or {})},
            volumes=[*mounts, *volumes],
            **{"user": "0:10001", **options},
        )

    def enqueue(self, name, data=None, queue="store"):
        program = (
            "import asyncio, json, sys, bullmq; _, url, queue, name, data = sys.argv;"
            "asyncio.run(bullmq.Queue(queue, {'connection': url}).add(name, json.loads(data)))"
        )
        command = ["python", "-c", program, self.redis_url, queue, name, json.dumps(data or {})]
        producer = self.run(f"producer-{len(self.containers)}", command)
        assert producer.handle.wait()["StatusCode"] == 0, producer.log


def _remove(handle):
    with suppress(docker.errors.APIError):
        handle.kill()  # Podman's removal would wait for the stop grace.
    with suppress(docker.errors.NotFound):
        handle.remove(force=True, v=True)


class Compose(ExitStack):
    """The stack in compose/, under a project name of its own."""

    def __init__(self, engine, image, folder, file=ROOT / "compose/compose.yaml"):
        super().__init__()
        self.engine = engine
        self.project = f"stalldog-test-{secrets.token_hex(3)}"
        self._variables = {"STALLDOG_IMAGE": image, "DOCKER_SOCKET": engine.socket, "PAGE_PORT": ""}
        self._files = [file]
        self._overlay = folder / "overlay.json"

    def up(self, *, socket, timings=FAST, overlay=None, **variables):
        services = {name: {"environment": dict(timings)} for name in ("worker", "watchdog")}
        for name, settings in (overlay or {}).items():
            services[name] = services.get(name, {}) | settings
        self._overlay.write_text(json.dumps({"services": services}))
        self._files[1:] = [ROOT / "compose/socket.yaml"] * socket + [self._overlay]
        self._variables |= variables
        self.start()
        (self.watchdog,) = self.service("watchdog")

    def start(self):
        self.callback(self, "down", "--volumes", "--remove-orphans", "--timeout", "0")
        self("up", "--detach", "--no-build")

    def __call__(self, *arguments):
        return self.run(*arguments).stdout

    def run(self, *arguments, **options):
        files = [word for path in self._files for word in ("--file", path)]
        command = [*self.engine.compose, "--project-name", self.project, *files, *arguments]
        return self.engine.run(*command, env=self._variables, **options)

    def service(self, name=None):
        labels = [f"com.docker.compose.project={self.project}"]
        labels += [f"com.docker.compose.service={name}"] if name else []
        listing = self.engine.client.containers.list
        found = listing(all=True, filters={"label": labels}, ignore_removed=True)
        return sorted(map(Container, found), key=lambda it: it.name)

    @property
    def containers(self):
        return self.service()

    def all_edits_arrive(self):
        self("stop", "producer")
        (producer,), (postgres,) = self.service("producer"), self.service("postgres")
        enqueued = re.search(r"enqueued (\d+)", producer.log)[1]
        query = ("psql", "-U", "postgres", "-tAc", "SELECT count(*) FROM edits")
        return int(enqueued) and eventually(
            lambda: postgres.exec(*query).strip() == enqueued, every_s=0.5
        )


class Attached(Compose):
    """The project in a folder, run by the very command that `watchdog init` prints for it."""

    def __init__(self, engine, folder, **variables):
        super().__init__(engine, None, folder)
        self.folder = folder
        self._variables = {"COMPOSE_PROJECT_NAME": self.project, **variables}

    def init(self, *options):
        command = (BIN / "watchdog", "init", *options)
        said = self.engine.run(*command, env=self._variables, cwd=self.folder).stdout
        self._command = shlex.split(re.search(r"(.*) up -d", said)[1])
        self.callback(self, "down", "--volumes", "--remove-orphans", "--timeout", "0")
        return said

    def __call__(self, *arguments):
        command = [*self._command, *arguments]
        return self.engine.run(*command, env=self._variables, cwd=self.folder).stdout

    def one(self, name):
        (container,) = self.service(name)
        return container
