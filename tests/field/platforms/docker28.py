"""Docker Engine 28, from Debian's testing release, in a box."""

from contextlib import contextmanager

from field.platforms.box import Box
from field.platforms.packages import from_debian
from support.engine import PATH, PrivateEngine
from support.waiting import eventually


@contextmanager
def docker28():
    """It uses the machine's runc, because the one of that release needs a newer glibc."""
    programs = from_debian("docker28", "forky", "docker.io", "containerd") / "usr"
    with Box("docker28", {"PATH": f"{programs}/sbin:{programs}/bin:{PATH}"}) as box:
        engine = PrivateEngine(box.folder)
        # It then refuses old clients, as Engine 29 does.
        box.serve("dockerd", "dockerd", "-H", engine.host, env={"DOCKER_MIN_API_VERSION": "1.44"})
        try:
            eventually(lambda: engine.up, every_s=0.5)
            yield engine
        finally:
            print(box.log("dockerd")[-3000:])
