"""One watchdog over many replicas, a tenth of which hang.

The replicas are stand-ins: servers in this process, each on a loopback address of its own, that
give a real worker's answer under their own names.
"""

import asyncio
import itertools
import json
import resource
import time
from collections import Counter
from typing import Any, NamedTuple

import uvloop

from support.net import reserve_port
from support.waiting import eventually

from .common import cpu_used_s, local_stack, resident_mib
from .figures import AtMost, Row
from .plan import Plan

ON_TIME_S = 2.5
"""A round comes every 2 s, and may wait 0.5 s for its list of replicas before it asks them."""


class StandIn:
    def __init__(self, number: int, health: dict[str, Any], port: int) -> None:
        self.address, self.port = f"127.1.{number // 250}.{number % 250 + 1}", port
        self.hangs = False
        self.asked_at: list[float] = []
        identity = health["replica"] | {"id": f"replica-{number}", "boot_id": f"boot-{number}"}
        body = json.dumps(health | {"replica": identity})
        self._answer = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await reader.readuntil(b"\r\n\r\n")
            self.asked_at.append(time.monotonic())
            if self.hangs:
                await reader.read()
            else:
                writer.write(self._answer)
        except (ConnectionError, asyncio.IncompleteReadError):
            pass
        finally:
            writer.close()


class Window(NamedTuple):
    longest_gap_s: float
    core_percent: float
    memory_mib: float


async def watch(pid: int, answering: list[StandIn], window_s: float) -> Window:
    began, used_s = time.monotonic(), cpu_used_s(pid)
    for it in answering:
        del it.asked_at[:-1]
    await asyncio.sleep(window_s)
    now = time.monotonic()
    gaps_s = (b - a for it in answering for a, b in itertools.pairwise([*it.asked_at, now]))
    return Window(max(gaps_s), 100 * (cpu_used_s(pid) - used_s) / (now - began), resident_mib(pid))


async def run(stack: Any, health: dict[str, Any], size: int, plan: Plan) -> list[Window]:
    port = reserve_port()
    fleet = [StandIn(number, health, port) for number in range(size)]
    servers = [await asyncio.start_server(it.serve, it.address, port) for it in fleet]
    flags = [f"--target=worker=http://{it.address}:{port}/health" for it in fleet]
    watchdog = stack.watchdog(*flags)
    await asyncio.to_thread(eventually, lambda: watchdog.sees_well(size), every_s=1)

    for it in fleet[::10]:
        it.hangs = True
    answering = [it for it in fleet if not it.hangs]
    # Together the windows cover the hang, its verdict and its alerts.
    window_s = 6 if plan.smoke else max(6, 30 / plan.runs)
    windows = [await watch(watchdog.pid, answering, window_s) for _ in range(plan.runs)]

    def has_found_them() -> bool:
        return Counter(watchdog.verdicts.values()) == {"idle": size * 0.9, "frozen": size * 0.1}

    await asyncio.to_thread(eventually, has_found_them, every_s=1)
    watchdog.kill()
    for server in servers:
        server.close()
    return windows


def measure(plan: Plan) -> list[Row]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows = []
    for size in (100, 1000):
        with local_stack() as stack:
            worker = stack.worker()
            health = worker.health
            worker.stop()
            windows = uvloop.run(run(stack, health, size, plan))
        gaps_s, core_percent, memory_mib = map(list, zip(*windows, strict=True))
        rows += [
            Row(
                what=f"{size:,} replicas, a tenth hanging: {what}",
                unit=unit,
                digits=digits,
                ours=values,
                targets=(target,),
            )
            for what, unit, digits, values, target in [
                ("longest time between checks", "s", 2, gaps_s, AtMost(ON_TIME_S, every_run=True)),
                ("share of a core", "%", 1, core_percent, AtMost(60)),
                ("resident memory", "MiB", 0, memory_mib, AtMost(150)),
            ]
        ]
    return rows
