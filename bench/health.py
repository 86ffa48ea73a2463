"""How fast `/health` answers while its process runs no-op jobs as fast as it can."""

import statistics
import time
from functools import partial
from typing import Any

from support.net import get

from . import backlog
from .common import ROOT, local_stack, p99
from .figures import AtMost, Row
from .plan import Plan

SMALL = 100_000
"""Enough that the worker does not run dry within a run."""


def latencies_ms(stack: Any, waiting: int, requests: int) -> list[float]:
    backlog.fill(stack, waiting - backlog.waiting(stack))
    worker = stack.worker(app="bench.peers.stalldog:app", PYTHONPATH=ROOT)
    found_ms = []
    for _ in range(requests):
        time.sleep(0.005)
        began = time.perf_counter()
        status, _ = get(worker.url)
        found_ms.append(1000 * (time.perf_counter() - began))
        assert status == 200, worker.log
    assert backlog.waiting(stack), "the worker ran dry, so it was not under load throughout"
    worker.stop()
    return found_ms


def measure(plan: Plan) -> list[Row]:
    large, requests = (200_000, 50) if plan.smoke else (1_000_000, 200)
    with local_stack() as first, local_stack() as second:
        second.redis.config_set("save", "")
        runs = plan.in_turn(
            {
                f"{waiting:,}": partial(latencies_ms, stack, waiting, requests)
                for stack, waiting in [(first, SMALL), (second, large)]
            }
        )
    rows = [
        Row(
            what=f"`/health` under full load, {waiting} jobs waiting, p99",
            unit="ms",
            ours=list(map(p99, found_ms)),
            targets=(AtMost(20),),
        )
        for waiting, found_ms in runs.items()
    ]
    ratios = [
        statistics.median(b) / statistics.median(a) for a, b in zip(*runs.values(), strict=True)
    ]
    what = f"`/health`: the median with {large:,} waiting over that with {SMALL:,}"
    return [*rows, Row(what=what, unit="times", digits=2, ours=ratios, targets=(AtMost(1.25),))]
