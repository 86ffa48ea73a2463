"""What the attached agent costs a process that is no worker, and a worker that has no jobs."""

import re
import socket
import statistics
import subprocess
import time
import venv
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from support.net import get, reserve_port
from support.processes import children
from support.stack import outside_environment
from support.waiting import eventually

from .common import local_stack, scratch
from .figures import AtMost, Row
from .plan import Plan
from .stock_workers import BULL, BULLMQ_ON_NODE, PYTHON, attaching, start

WORKERS = {
    "Celery": [*PYTHON, "celery-prefork"],
    "RQ": [*PYTHON, "rq"],
    "Dramatiq": [*PYTHON, "dramatiq"],
    "BullMQ for Python": [*PYTHON, "bullmq"],
    "BullMQ for Python, 30 s socket timeout": [*PYTHON, "bullmq-patient"],
    "BullMQ for Node": BULLMQ_ON_NODE,
    "Bull": BULL,
}
WINDOW_S = 120
"""An idle Node gives back 12 MiB of its start-up at some time in its first 110 s."""
_MAPPING = re.compile(
    r"^\S+ \S+ (\S+) \S+ (\d+) .*\n(?:.*\n)*?Rss: +(\d+) kB\n(?:.*\n)*?Anonymous: +(\d+)", re.M
)


class Idle(NamedTuple):
    memory_mib: float
    resident_mib: float
    calls: float
    """A second, as is the next."""
    commands_in_scripts: float


Pair = tuple[Idle, Idle]
"""Plain, and attached."""


def measure(plan: Plan) -> list[Row]:
    with scratch() as folder:
        variables = attaching(folder / "agent")
        venv.create(folder / "venv", symlinks=True)  # Ours has .pth files, which slow every start.
        (folder / "empty.py").touch()
        (folder / "empty.js").touch()
        programs: dict[str, list[Any]] = {
            "Python": [folder / "venv/bin/python", folder / "empty.py"],
            "Node": ["node", folder / "empty.js"],
        }
        rows = [start_row(plan, name, command, variables) for name, command in programs.items()]
        runs = watch_idle(variables, plan.runs, 10 if plan.smoke else WINDOW_S)
    for what, unit, digits, limit, figure, also in [
        ("more memory", "MiB", 1, 15, "memory_mib", "resident_mib"),
        ("more calls to Redis", "a second", 2, 1, "calls", "commands_in_scripts"),
    ]:
        for name in WORKERS:
            pairs = [run[name] for run in runs]
            rows.append(
                Row(
                    what=f"Attached and idle, {name}: {what}",
                    unit=unit,
                    digits=digits,
                    ours=_added(pairs, figure),
                    peers={"all of it, unattached": [getattr(it, figure) for it, _ in pairs]},
                    also={f"more {also}": _added(pairs, also)},
                    targets=(AtMost(limit),),
                )
            )
    return rows


def _added(pairs: list[Pair], figure: str) -> list[float]:
    return [getattr(attached, figure) - getattr(plain, figure) for plain, attached in pairs]


def start_row(plan: Plan, name: str, command: list[Any], variables: dict[str, str]) -> Row:
    bare = {**outside_environment(), "PYTHONDONTWRITEBYTECODE": "1"}
    attached = bare | variables | {"PYTHONPATH": variables["PYTHONPATH"].partition(":")[0]}

    def time_ms(environment: dict[str, str]) -> float:
        began = time.perf_counter()
        subprocess.run(command, env=environment, check=True)
        return (time.perf_counter() - began) * 1000

    def run() -> list[float]:
        turns = [(time_ms(bare), time_ms(attached)) for _ in range(20 if plan.smoke else 60)]
        return [statistics.median(times) for times in zip(*turns, strict=True)]

    bare_ms, attached_ms = zip(*(run() for _ in range(plan.runs)), strict=True)
    return Row(
        what=f"Start of an attached process that is no worker: {name}",
        unit="times the bare interpreter's",
        digits=2,
        ours=[ours / theirs for ours, theirs in zip(attached_ms, bare_ms, strict=True)],
        also={"bare_ms": list(bare_ms), "attached_ms": list(attached_ms)},
        targets=(AtMost(1.25),),
    )


def watch_idle(variables: dict[str, str], runs: int, window_s: float) -> list[dict[str, Pair]]:
    """All runs share one window. They count pages and calls, so they do not disturb each other."""
    with ExitStack() as cleanup:
        fleets = [Fleet(cleanup, variables) for _ in range(runs)]
        time.sleep(6)  # Bull's first fetch is followed by more of its start-up.
        for fleet in fleets:
            fleet.listen()
        time.sleep(window_s)
        return [fleet.read() for fleet in fleets]


class Fleet:
    """A watchdog, and each library's worker, plain and attached. Each has its own Redis."""

    def __init__(self, cleanup: ExitStack, variables: dict[str, str]) -> None:
        self._cleanup = cleanup
        ports = {name: reserve_port() for name in WORKERS}
        urls = [f"http://127.0.0.1:{port}/health" for port in ports.values()]
        targets = [word for url in urls for word in ("--target", f"worker={url}")]
        stack = cleanup.enter_context(local_stack())
        self._watchdog = stack.watchdog(*targets, "--mode", "self-exit", WATCHDOG_REDIS=None)
        eventually(lambda: self._watchdog.role)
        self._workers, self._redis_ports = [], []
        for name, command in WORKERS.items():
            ours = {"WATCHDOG_URL": self._watchdog.url, "WATCHDOG_HEALTH_PORT": ports[name]}
            for given in ({}, variables | ours):
                stack = cleanup.enter_context(local_stack())
                self._workers.append(start(stack, "worker", command, **given))
                self._redis_ports.append(stack.redis_server.port)
        eventually(lambda: all(get(f"{url}/ready")[0] == 200 for url in urls))

    def listen(self) -> None:
        self._listeners = [self._cleanup.enter_context(Listener(it)) for it in self._redis_ports]

    def read(self) -> dict[str, Pair]:
        rates = [listener.rates() for listener in self._listeners]
        if not (self._watchdog.sees_well(len(WORKERS)) and all(it.alive for it in self._workers)):
            raise RuntimeError(f"not every worker is well: {self._watchdog.verdicts}")
        found = [Idle(*memory_mib(it.pid), *rates[n]) for n, it in enumerate(self._workers)]
        return dict(zip(WORKERS, zip(found[::2], found[1::2], strict=True), strict=True))


class Listener(socket.socket):
    """Hears each command that Redis runs."""

    def __init__(self, port: int) -> None:
        super().__init__()
        self.connect(("127.0.0.1", port))
        self.sendall(b"MONITOR\r\n")
        self.recv(len(b"+OK\r\n"))
        self._began = time.monotonic()

    def rates(self) -> tuple[float, float]:
        """Of the commands that clients have sent, and of those that their scripts have run."""
        self.sendall(b"QUIT\r\n")
        lasted_s = time.monotonic() - self._began
        with self.makefile("rb") as heard:
            callers = re.findall(rb'^\+[\d.]+ \[\d+ (\S+)\] "(?!QUIT)', heard.read(), re.M)
        in_scripts = callers.count(b"lua")
        return (len(callers) - in_scripts) / lasted_s, in_scripts / lasted_s


def memory_mib(pid: int) -> tuple[float, float]:
    """The PSS that a process and its children would have alone in a container, and their RSS.

    PSS as it stands would give away part of each file's pages to the other workers here.
    """
    family, anonymous_kib, resident_kib = [pid], 0, 0
    files_kib: dict[tuple[str, str], int] = defaultdict(int)
    for member in family:
        family += children(member)
        totals = Path(f"/proc/{member}/smaps_rollup").read_text()
        sizes = {name: int(kib) for name, kib in re.findall(r"(\w+): +(\d+) kB", totals)}
        anonymous_kib += sizes["Pss_Anon"]
        resident_kib += sizes["Rss"]
        mappings = _MAPPING.findall(Path(f"/proc/{member}/smaps").read_text())
        for offset, inode, all_kib, own_kib in mappings:
            files_kib[inode, offset] = max(files_kib[inode, offset], int(all_kib) - int(own_kib))
    return (anonymous_kib + sum(files_kib.values())) / 1024, resident_kib / 1024
