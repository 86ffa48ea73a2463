"""Podman 5, from conda-forge, as root in a box, behind its Docker-compatible socket."""

import shutil
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import docker

from field.platforms.box import Box
from field.platforms.packages import from_conda_forge, from_debian
from support.engine import PATH, PrivateEngine
from support.waiting import eventually

# It uses the machine's runc: with conda-forge's, a container may start only one process.
_CONTAINERS = """
[containers]
default_ulimits = ["nofile=20000:20000", "nproc=90000:90000"]
log_driver = "k8s-file"
seccomp_profile = "{podman}/share/containers/seccomp.json"

[network]
firewall_driver = "iptables"
network_backend = "netavark"
network_config_dir = "/var/lib/containers/networks"

[engine]
cgroup_manager = "cgroupfs"
conmon_path = ["{podman}/bin/conmon"]
events_logger = "file"
helper_binaries_dir = ["{podman}/lib/podman", "{dns}/usr/lib/podman"]
runtime = "runc"
runtimes.runc = ["/usr/sbin/runc"]
"""
_STORAGE = """
[storage]
driver = "overlay"
graphroot = "/var/lib/containers/storage"
runroot = "/run/containers/storage"
"""


@contextmanager
def podman5():
    podman = from_conda_forge("podman", "podman=5.8")
    dns = from_debian("aardvark", "trixie", "aardvark-dns")
    with Box("podman", {"PATH": f"{PATH}:{podman}/bin"}) as box:
        files = {
            "CONTAINERS_CONF": _CONTAINERS.format(podman=podman, dns=dns),
            "CONTAINERS_STORAGE_CONF": _STORAGE,
        }
        for variable, text in files.items():
            box.variables[variable] = str(box.folder / variable)
            Path(box.variables[variable]).write_text(text)
        shutil.copytree(podman / "etc/containers", box.folder / ".config/containers")
        engine = PrivateEngine(box.folder)
        box.serve("podman", "podman", "system", "service", "--time", "0", engine.host)
        ended = threading.Event()
        try:
            eventually(lambda: engine.up, every_s=0.5)
            threading.Thread(target=_time_health_checks, args=[engine, ended], daemon=True).start()
            engine.add_base_images()
            yield engine
        finally:
            ended.set()
            print(box.log("podman")[-3000:])


def _time_health_checks(engine, ended):
    """Stands in for systemd, whose timers tell Podman when to run each container's check."""
    timers = {}
    with closing(docker.APIClient(engine.host, version="auto")) as api:
        while not ended.wait(0.5):
            with suppress(OSError):
                for key in {it["Id"] for it in api.containers()} - timers.keys():
                    timers[key] = threading.Thread(
                        target=_time_one, args=[engine, key], daemon=True
                    )
                    timers[key].start()


def _time_one(engine, key):
    """Until the container or the engine has gone. Podman checks only a container that runs."""
    with suppress(OSError), closing(docker.APIClient(engine.host, version="auto")) as api:
        check = api.inspect_container(key)["Config"].get("Healthcheck") or {}
        url = f"{api.base_url}/v5.0.0/libpod/containers/{key}/healthcheck"
        while check.get("Test", ["NONE"]) != ["NONE"] and api.get(url).status_code != 404:
            time.sleep(check.get("Interval", 30e9) / 1e9)
