"""No-op jobs a second, for one worker process that drains a backlog."""

import re
import sys
from functools import partial
from typing import Any

from support.net import reserve_port
from support.waiting import eventually

from . import backlog
from .common import ROOT, local_stack
from .figures import Ahead, Row
from .plan import Plan

STOCK, NODE = "stock BullMQ", "BullMQ for Node"
ARQ_PYTHON = ROOT / ".tools/arq/bin/python"


def peer(module: str, python: object = sys.executable) -> list[object]:
    return [python, "-m", f"bench.peers.{module}"]


# The command, and enough jobs for a few seconds.
CONTENDERS = {
    "Stalldog": (peer("stalldog"), 25_000),
    STOCK: (peer("bullmq"), 7500),
    "Dramatiq": (peer("dramatiq"), 8000),
    "Celery": (peer("celery"), 3000),
    "RQ": (peer("rq"), 1000),
    "arq": (peer("arq", ARQ_PYTHON), 3000),
    NODE: (["node", ROOT / "bench/peers/bullmq.cjs"], 25_000),
}
ON_BULLMQ = ("Stalldog", STOCK, NODE)


def jobs_a_second(stack: Any, name: str, smoke: bool) -> float:
    command, jobs = CONTENDERS[name]
    jobs //= 10 if smoke else 1
    stack.redis.flushall()
    if name in ON_BULLMQ:
        backlog.fill(stack, jobs)
    variables = {"JOBS": jobs, "REDIS_URL": stack.redis_server.url, "HEALTH_PORT": reserve_port()}
    paths = {"PYTHONPATH": ROOT, "NODE_PATH": ROOT / "tests/node/node_modules"}
    worker = stack.start("worker", command, **variables, **paths)
    eventually(lambda: f"bench {jobs} " in worker.log or not worker.alive, every_s=0.2)
    worker.kill()
    marks = re.findall(r"^bench (\d+) (\S+)$", worker.log, re.MULTILINE)
    if len(marks) != 2:
        raise RuntimeError(f"{name} did not run its jobs:\n{worker.log}")
    (warm_up, began), (_, ended) = marks
    return (jobs - int(warm_up)) / (float(ended) - float(began))


def measure(plan: Plan) -> list[Row]:
    with local_stack() as stack:
        rates = plan.in_turn(
            {it: partial(jobs_a_second, stack, it, plan.smoke) for it in CONTENDERS}
        )
    ours = rates.pop("Stalldog")
    others = tuple(name for name in rates if name not in ON_BULLMQ)
    return [
        Row(
            what="No-op jobs, one process",
            unit="a second",
            digits=0,
            ours=ours,
            peers=rates,
            more_is_better=True,
            targets=(Ahead((STOCK,), 2), Ahead(others), Ahead((NODE,))),
        )
    ]
