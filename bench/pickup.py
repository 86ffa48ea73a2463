"""From the producer's `add` call to the handler, on a queue that has long been idle.

A percentile needs many samples, so each worker has many queues, and each queue gets one job a run.
"""

import asyncio
import random
import re
import sys
import time
from contextlib import ExitStack
from typing import Any

from bullmq import Queue

from stalldog_worker.connect import async_client
from support.waiting import eventually

from .common import ROOT, local_stack, p99
from .figures import AtMost, Row
from .plan import Plan

QUEUES = 40
IDLE_S = 12
"""Longer than any blocking fetch of these workers."""
STOCK = {"stock BullMQ": "", "stock BullMQ, 30 s timeout": "?socket_timeout=30"}
"""redis-py's default socket timeout races the stock worker's blocking fetch, so it runs twice."""


async def send(redis_url: str, pauses: random.Random) -> None:
    client = async_client(redis_url, 30)
    queues = [Queue(f"idle-{number}", {"connection": client}) for number in range(QUEUES)]
    await Queue("warm-up", {"connection": client}).add("connect", {})
    for queue in queues:
        await asyncio.sleep(pauses.uniform(0.02, 0.08))
        await queue.add("arrive", {"sent_at": time.monotonic()})
    await client.aclose()


def p99_of_each_run_ms(worker: Any, runs: int) -> list[float]:
    eventually(lambda: worker.log.count("bench ") >= runs * QUEUES, every_s=0.2)
    delays_ms = [1000 * float(it) for it in re.findall(r"^bench (\S+)$", worker.log, re.MULTILINE)]
    return [p99(delays_ms[run * QUEUES :][:QUEUES]) for run in range(runs)]


def measure(plan: Plan) -> list[Row]:
    with ExitStack() as cleanup:
        stack = cleanup.enter_context(local_stack())
        shared = {"PYTHONPATH": ROOT, "QUEUES": QUEUES}
        ours = stack.worker(app="bench.apps.idlers:app", **shared)
        workers = {"Stalldog": (ours, stack.redis_server.url)}
        for name, query in STOCK.items():
            stack = cleanup.enter_context(local_stack())
            url, command = stack.redis_server.url, [sys.executable, "-m", "bench.apps.idlers"]
            workers[name] = stack.start("stock", command, REDIS_URL=url + query, **shared), url

        pauses = random.Random(1)
        for _ in range(plan.runs):
            time.sleep(6 if plan.smoke else IDLE_S)
            for _, url in workers.values():
                asyncio.run(send(url, pauses))
        p99s_ms = {name: p99_of_each_run_ms(it, plan.runs) for name, (it, _) in workers.items()}
    return [
        Row(
            what="Pickup after a long idle, p99",
            unit="ms",
            ours=p99s_ms.pop("Stalldog"),
            peers=p99s_ms,
            targets=(AtMost(10),),
        )
    ]
