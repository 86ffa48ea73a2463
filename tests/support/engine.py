"""A Docker Engine for the tests: a private one where that is possible, else the machine's own."""

import contextlib
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import docker

from stalldog.cli.demo.servers import find_postgres, find_redis
from support.stack import outside_environment
from support.waiting import eventually

ROOT = Path(__file__).parent.parent.parent
PATH = f"{os.environ['PATH']}:{ROOT}/.tools/bin:/usr/sbin:/sbin"


class NoEngine(Exception):
    pass


def run(*command, check=True, env=None, **options):
    done = subprocess.run(
        [str(word) for word in command],
        env={**outside_environment(), "PATH": PATH, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    assert done.returncode == 0 or not check, f"{command}:\n{done.stdout}"
    return done


class Engine:
    def __init__(self, host):
        self.host = host
        self.socket = host.removeprefix("unix://")

    @cached_property
    def client(self):
        return docker.DockerClient(self.host, version="auto", timeout=120)

    @cached_property
    def program(self):
        """What the watchdog's advice must begin with."""
        podman = "Podman" in self.client.version()["Components"][0]["Name"]
        return "podman" if podman else "docker"

    @property
    def up(self):
        try:
            with contextlib.closing(docker.DockerClient(self.host, version="auto")) as client:
                return client.ping()
        except (docker.errors.DockerException, OSError):
            return False

    def run(self, *command, env=None, **options):
        variables = {"DOCKER_HOST": self.host, "DOCKER_BUILDKIT": "0", **(env or {})}
        return run(*command, env=variables, **options)

    @cached_property
    def compose(self):
        if run("docker", "compose", "version", check=False).returncode == 0:
            return ["docker", "compose"]
        if shutil.which("docker-compose", path=PATH):
            return ["docker-compose"]
        raise NoEngine("Docker Compose is not installed")

    def build_image(self, tag):
        """From a copy of the clone, with the wheels beside it, so that it needs no network."""
        with tempfile.TemporaryDirectory() as folder:
            skip = shutil.ignore_patterns(".git", ".venv", ".tools", ".*_cache", "node_modules")
            context = shutil.copytree(ROOT, Path(folder, "clone"), ignore=skip)
            self.add_wheels(context / "compose/wheels")
            build = ("docker", "build", "--file", "compose/Dockerfile", ".")
            self.run(*build, "--tag", f"{tag}-autoheal", "--target", "autoheal", cwd=context)
            self.run(*build, "--tag", tag, cwd=context)

    def add_wheels(self, folder):
        """The machine's own engine reaches the package index by itself."""

    def add_base_images(self):
        for image in ("redis:7", "postgres:15"):
            if not self.client.images.list(image):
                self.run("docker", "pull", image)


class PrivateEngine(Engine):
    """In a network namespace of its own, so that it touches no firewall, network or container."""

    def __init__(self, folder):
        super().__init__(f"unix://{folder}/docker.sock")
        self.folder = Path(folder)
        self.namespace = f"stalldog-{hashlib.sha256(bytes(self.folder)).hexdigest()[:8]}"
        self.enter = ["nsenter", f"--net=/run/netns/{self.namespace}"]

    @staticmethod
    def possible():
        programs = ("dockerd", "docker", "ip", "nsenter", "busybox")
        return os.geteuid() == 0 and all(shutil.which(it, path=PATH) for it in programs)

    def start(self, *options):
        self.folder.mkdir(parents=True, exist_ok=True)
        if not Path("/run/netns", self.namespace).exists():
            if (made := run("ip", "netns", "add", self.namespace, check=False)).returncode:
                raise NoEngine(f"cannot make a network namespace: {made.stdout}")
            run("ip", "-n", self.namespace, "link", "set", "lo", "up")
        (self.folder / "daemon.json").write_text("{}")
        places = {"data-root": "data", "exec-root": "exec", "pidfile": "pid"}
        places |= {"config-file": "daemon.json"}
        flags = [f"--{flag}={self.folder / name}" for flag, name in places.items()]
        with (self.folder / "log").open("ab") as log:
            daemon = subprocess.Popen(
                [*self.enter, "dockerd", "-H", self.host, *flags, *options],
                env={**outside_environment(), "PATH": PATH},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        eventually(lambda: self.up or daemon.poll() is not None, every_s=0.2)
        if not self.up:
            raise NoEngine(f"dockerd did not start: {(self.folder / 'log').read_text()[-500:]}")

    def stop(self):
        pid_file = self.folder / "pid"
        if pid_file.exists():
            os.kill(int(pid_file.read_text()), signal.SIGTERM)
            eventually(lambda: not pid_file.exists())

    def remove(self):
        if self.up:
            for container in self.client.containers.list(all=True, ignore_removed=True):
                container.remove(force=True)
        self.stop()
        run("ip", "netns", "del", self.namespace, check=False)
        for mount in ("exec/netns/default", "data"):
            run("umount", self.folder / mount, check=False)
        shutil.rmtree(self.folder, ignore_errors=True)

    def add_base_images(self):
        if not self.client.images.list("postgres:15"):
            script = Path(__file__).with_name("standin-images")
            self.run(script, sys.executable, find_redis(), find_postgres())

    def add_wheels(self, folder):
        lock = ROOT / "requirements.lock"
        digest = hashlib.sha256(lock.read_bytes() + sys.version.encode()).hexdigest()[:12]
        cache = ROOT / ".tools" / f"wheels-{digest}"
        if not cache.exists():
            partial = cache.with_suffix(".partial")
            run(sys.executable, "-m", "pip", "wheel", "-w", partial, "-r", lock, "hatchling")
            partial.rename(cache)
        shutil.copytree(cache, folder, dirs_exist_ok=True)


def find_engine(private_folder):
    """Start the private engine if it is not up. Raises `NoEngine` if there is none to be had."""
    problem = "a private engine needs root, dockerd, iproute2 and BusyBox"
    if PrivateEngine.possible():
        engine = PrivateEngine(private_folder)
        try:
            if not engine.up:
                engine.start()
            return engine
        except NoEngine as error:
            problem = str(error)
    engine = Engine(os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock")
    if engine.host.startswith("unix://") and shutil.which("docker") and engine.up:
        return engine
    raise NoEngine(f"{problem}; and none runs at {engine.host}")
