"""What each Python adapter costs: CPU time for a no-op job, with and without it, in turn.

python -m bench.adapters [--turns 7] [KIND ...]

Two workers share one full queue, and one is suspended while the other has its turn. The time is
that of the worker and its children, with the adapter's own threads, in `self-exit` mode.
"""

import argparse
import json
import os
import signal
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from support.adapters import children
from support.net import reserve_port
from support.waiting import eventually

from .common import local_stack, summary

QUEUE = "bench"
TURN_S = 1.0
_WORKERS = Path(__file__).with_name("adapter_workers.py")


class Kind(NamedTuple):
    key: str
    """The Redis list of waiting jobs."""
    fill: Callable[[Any, int], object]
    backlog: int
    """More than one turn can take."""


def fill_bullmq(stack: Any, count: int) -> None:
    jobs = [{"name": "noop", "data": {}} for _ in range(count)]
    stack.with_queue(lambda queue: queue.addBulk(jobs), QUEUE)


def fill_celery(stack: Any, count: int) -> None:
    """Copies of one real message, since the producer is slower than the worker."""
    from celery import Celery

    with Celery(broker=stack.redis_server.url) as app:
        task_id = app.send_task("noop", queue=QUEUE).id
    message = stack.redis.lindex(QUEUE, 0)
    tag = json.loads(message)["properties"]["delivery_tag"]
    ids = (str(uuid.uuid4()) for _ in range(count))
    stack.redis.lpush(QUEUE, *(message.replace(task_id, it).replace(tag, it) for it in ids))


def fill_rq(stack: Any, count: int) -> None:
    import redis
    import rq

    with redis.Redis.from_url(stack.redis_server.url) as client:
        jobs = [rq.Queue.prepare_data("os.getpid") for _ in range(count)]
        rq.Queue(QUEUE, connection=client).enqueue_many(jobs)


KINDS = {
    "bullmq": Kind(f"bull:{QUEUE}:wait", fill_bullmq, 4000),
    "celery-prefork": Kind(QUEUE, fill_celery, 4000),
    "celery-threads": Kind(QUEUE, fill_celery, 4000),
    "rq": Kind(f"rq:queue:{QUEUE}", fill_rq, 400),
    "loop": Kind(QUEUE, lambda stack, count: stack.redis.lpush(QUEUE, *range(count)), 50_000),
}


def cpu_s(pid: int) -> float:
    """Of the process and its children, living or reaped."""
    try:
        own_s = time.clock_gettime(~pid << 3 | 2)  # What `clock_getcpuclockid` gives.
        reaped = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
        return own_s + sum(map(int, reaped)) / 100 + sum(map(cpu_s, children(pid)))
    except OSError:
        return 0.0


def take_turn(stack: Any, kind: Kind, pid: int) -> float:
    """CPU microseconds for each job."""
    if (missing := kind.backlog - stack.redis.llen(kind.key)) > 0:
        kind.fill(stack, missing)
    waiting, used_s = stack.redis.llen(kind.key), cpu_s(pid)
    os.killpg(pid, signal.SIGCONT)
    time.sleep(TURN_S)
    eventually(lambda: stack.redis.llen(kind.key) < waiting)
    os.killpg(pid, signal.SIGSTOP)
    time.sleep(0.02)
    return float((cpu_s(pid) - used_s) / (waiting - stack.redis.llen(kind.key)) * 1e6)


def measure(name: str, turns: int) -> tuple[list[float], list[float]]:
    """Without the adapter, and with it."""
    times_us: tuple[list[float], list[float]] = [], []
    with local_stack() as stack:
        variables = {"REDIS_URL": stack.redis_server.url, "WATCHDOG_MODE": "self-exit"}
        pids = []
        for how in ("plain", "watched"):
            command = [sys.executable, "-P", _WORKERS, name, how]
            pids.append(stack.start(how, command, HEALTH_PORT=reserve_port(), **variables).pid)
            take_turn(stack, KINDS[name], pids[-1])  # To warm up.
        for turn in range(turns):
            for which in (turn % 2, 1 - turn % 2):
                times_us[which].append(take_turn(stack, KINDS[name], pids[which]))
    return times_us


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    arguments = parser.parse_args()
    if unknown := set(arguments.kinds) - set(KINDS):
        parser.error(f"no kind is named {unknown.pop()}; choose from {', '.join(KINDS)}")
    for name in arguments.kinds or KINDS:
        plain, watched = measure(name, arguments.turns)
        costs = [(b / a - 1) * 100 for a, b in zip(plain, watched, strict=True)]
        print(
            f"{name}: without {summary(plain, 'µs', 0)}, with {summary(watched, 'µs', 0)}, "
            f"cost {summary(costs, '%')}",
            flush=True,
        )


if __name__ == "__main__":
    main()
