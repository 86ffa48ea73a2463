"""A stand-in for one host: namespaces of its own, with no route out and the kernel's settings
read-only. Whatever runs in it ends with it. It needs root."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from support.engine import PATH, run
from support.stack import outside_environment
from support.waiting import eventually

_NAMESPACES = ("--mount", "--pid", "--net", "--ipc", "--uts", "--cgroup")
_JOIN = 'for cgroup in $CGROUPS; do echo $$ > $cgroup/cgroup.procs; done; exec "$@"'


class Box:
    """`folder` has the same path inside and outside, and is short enough to hold sockets. The
    box's /var/lib, /var/log, /var/cache and /opt are kept under it."""

    def __init__(self, name, variables=None):
        self.name = name
        self.folder = Path(tempfile.mkdtemp(prefix=f"box-{name}-", dir="/tmp"))
        self.variables = {"PATH": PATH, "HOME": str(self.folder), **(variables or {})}
        """Of every command that runs in it."""
        mounts = run("findmnt", "-lnt", "cgroup,cgroup2", "-o", "TARGET").stdout.split()
        self._cgroups = [Path(mount, self.folder.name) for mount in mounts]
        self._outer = None

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._outer:
            with contextlib.suppress(ValueError, OSError):  # It has ended already.
                os.kill(self.pid, signal.SIGKILL)
            self._outer.wait()
        for cgroup in self._cgroups:
            eventually(lambda cgroup=cgroup: _remove_cgroup(cgroup))
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def pid(self):
        """Of its first process, as the machine numbers it."""
        return int(Path(f"/proc/{self._outer.pid}/task/{self._outer.pid}/children").read_text())

    @property
    def enter(self):
        """The words before a command that is to run inside."""
        inner = [cgroup / "init" for cgroup in self._cgroups]
        return [*_in_cgroups(inner), "nsenter", "--target", str(self.pid), *_NAMESPACES]

    def run(self, *command, env=None, cwd="/", **options):
        variables = {**self.variables, **(env or {})}
        return run(*self.enter, f"--wdns={cwd}", *command, env=variables, **options)

    def serve(self, name, *command, env=None):
        """Starts a program that runs until the box ends. `log(name)` has its output."""
        to_log = f'exec "$@" </dev/null >>/var/log/{name}.log 2>&1'
        self.run("sh", "-c", to_log, "sh", "setsid", "--fork", *command, env=env)

    def log(self, name):
        return (self.folder / f"var/log/{name}.log").read_text(errors="replace")

    def _start(self):
        for cgroup in self._cgroups:
            for level in (cgroup, cgroup / "init"):
                level.mkdir()
                if level.is_relative_to("/sys/fs/cgroup/cpuset"):  # It starts with no CPU at all.
                    for setting in ("cpuset.cpus", "cpuset.mems"):
                        (level / setting).write_text((level.parent / setting).read_text())
        unshare = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        first = [Path(__file__).with_name("box.sh"), self.name, self.folder]
        log = self.folder / "log"
        with log.open("wb") as output:
            self._outer = subprocess.Popen(
                # It ends with the thread that starts it, so it cannot outlive a run that is killed.
                ["setpriv", "--pdeathsig", "KILL", *_in_cgroups(self._cgroups), *unshare, *first],
                env={**outside_environment(), "PATH": PATH},
                stdin=subprocess.DEVNULL,
                stderr=output,
            )
        eventually(lambda: (self.folder / "ready").exists() or self._outer.poll() is not None)
        assert self._outer.poll() is None, log.read_text()
        self.run("ip", "link", "set", "lo", "up")


def connect(addresses):
    """Joins two boxes by a cable, as eth0 in each: {box: "10.0.0.1/24", other: "10.0.0.2/24"}."""
    one, other = (("name", "eth0", "netns", box.pid) for box in addresses)
    run("ip", "link", "add", *one, "type", "veth", "peer", *other)
    for box, address in addresses.items():
        box.run("ip", "address", "add", address, "dev", "eth0")
        box.run("ip", "link", "set", "eth0", "up")


def _in_cgroups(cgroups):
    return ["env", f"CGROUPS={' '.join(map(str, cgroups))}", "sh", "-ec", _JOIN, "sh"]


def _remove_cgroup(cgroup):
    with contextlib.suppress(OSError):  # Its last processes are still ending.
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
    return not cgroup.exists()
