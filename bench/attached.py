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
_MAPPING = re.compile(
    r"^\S+ \S+ (\S+) \S+ (\d+) .*\n(?:.*\n)*?Rss: +(\d+) kB\n(?:.*\n)*?Anonymous: +(\d+)", re.M
)


class Idle(NamedTuple):
    memory_mib: float
    resident_mib: float
    calls: float
    """A second, as is the next."""
    commands_in_scripts: float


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
        runs = [watch_idle(variables, 10 if plan.smoke else 40) for _ in range(plan.runs)]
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


def _added(pairs: list[tuple[Idle, Idle]], figure: str) -> list[float]:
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


def watch_idle(variables: dict[str, str], window_s: float) -> dict[str, tuple[Idle, Idle]]:
    """Each library's worker, plain and attached, all in one window and each on its own Redis."""
    with ExitStack() as cleanup:
        ports = {name: reserve_port() for name in WORKERS}
        urls = [f"http://127.0.0.1:{port}/health" for port in ports.values()]
        targets = [word for url in urls for word in ("--target", f"worker={url}")]
        stack = cleanup.enter_context(local_stack())
        watchdog = stack.watchdog(*targets, "--mode", "self-exit", WATCHDOG_REDIS=None)
        eventually(lambda: watchdog.role)
        workers = []
        for name, command in WORKERS.items():
            ours = variables | {"WATCHDOG_URL": watchdog.url, "WATCHDOG_HEALTH_PORT": ports[name]}
            for given in ({}, ours):
                stack = cleanup.enter_context(local_stack())
                workers.append((stack.redis_server.port, start(stack, "worker", command, **given)))
        eventually(lambda: all(get(f"{url}/ready")[0] == 200 for url in urls))
        time.sleep(6)  # Bull's first fetch is followed by more of its start-up.
        listeners = [cleanup.enter_context(Listener(port)) for port, _ in workers]
        time.sleep(window_s)
        rates = [listener.rates() for listener in listeners]
        if not watchdog.sees_well(len(WORKERS)) or not all(it.alive for _, it in workers):
            raise RuntimeError(f"not every worker is well: {watchdog.verdicts}")
        found = [Idle(*memory_mib(it.pid), *rates[n]) for n, (_, it) in enumerate(workers)]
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
