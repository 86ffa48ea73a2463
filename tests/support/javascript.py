"""Replicas on Node and Bun, which run tests/node/app.mjs, and the two ways to park one."""

import contextlib
import shutil
import socket
from pathlib import Path

from support.net import Proxy, reserve_port
from support.waiting import eventually

ROOT = Path(__file__).parent.parent.parent
PACKAGE = ROOT / "worker/js"
MODULES = ROOT / "tests/node/node_modules"
APP = ROOT / "tests/node/app.mjs"
LOOP_APP = APP.with_name("loop.mjs")


def program(runtime):
    if runtime == "node":
        return Path(shutil.which("node")).resolve()
    # Where npm may not run install scripts, the binary stays in its platform's package.
    return next(iter([*sorted(MODULES.glob("@oven/*/bin/bun")), MODULES / "bun/bin/bun.exe"]))


def replica(stack, runtime="node", name="worker-1", **variables):
    return stack.worker(name, command=[program(runtime), APP], **variables)


def loop_replica(stack, runtime="node", name="worker-1", **variables):
    """One that runs tests/node/loop.mjs. It has a Redis only if it is given one."""
    variables = {"REDIS_URL": None, **variables}
    return stack.worker(name, command=[program(runtime), LOOP_APP], **variables)


def problems(worker):
    return {problem["task"]: problem["error"] for problem in worker.health["local"]["problems"]}


def fleet(stack, mode, runtime="node", replicas=2, **variables):
    """A watchdog that runs its own replicas, once it has seen them all well."""
    ports = [reserve_port() for _ in range(replicas)]
    while ports[-1] - ports[-replicas] != replicas - 1:
        ports.append(reserve_port())
    spawn = ["--spawn", f"{program(runtime)} {APP}", "--replicas", replicas, "--mode", mode]
    watchdog = stack.watchdog(*spawn, HEALTH_PORT=ports[-replicas], **variables)
    eventually(lambda: watchdog.sees_well(replicas))
    return watchdog


class Parking(Proxy):
    """Stands between worker-1's BullMQ and Redis. Give the fleet its `variables`."""

    WAYS = ("never-reconnect", "black-hole")

    def __init__(self, stack, way):
        self._way = way
        self._blocking, self._doomed = set(), set()
        super().__init__(stack.redis_server.port)
        stack.closing(self)
        self.variables = {"FLAGS": way, "FIRST_QUEUE_URL": f"redis://127.0.0.1:{self.port}"}

    def wait_for_fetch(self):
        """Until a live connection has asked for a job, found none, and begun to block."""
        eventually(lambda: self._blocking & self._sockets)

    def park(self):
        """Close every connection, or swallow the main one's packets. New connections work."""
        self.wait_for_fetch()
        if self._way == "never-reconnect":
            self.cut()
        else:
            self._doomed = self._sockets - self._blocking

    def _pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if b"\r\nbzpopmin\r\n" in data:
                    self._blocking.update((source, sink))
                if source not in self._doomed:
                    sink.sendall(data)
        self._sockets.discard(source)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)  # Which ends the other direction's pump.
        source.close()


def in_container(runtime, app=APP.name):
    """The command and the mounts that give any Debian-like image this machine's Node or Bun."""
    mounts = [
        "/usr:/usr:ro",
        f"{program(runtime).parent.parent}:/opt/{runtime}:ro",  # Its libraries may lie beside it.
        f"{ROOT / 'worker'}:/clone/worker:ro",
        f"{APP.parent}:/clone/tests/node:ro",
    ]
    return [f"/opt/{runtime}/bin/{program(runtime).name}", f"/clone/tests/node/{app}"], mounts
