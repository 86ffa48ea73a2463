"""What each adapter costs: CPU time for a no-op job, with and without it, in turn.

python -m bench.adapters [--rounds 7] [KIND ...]

Two workers share one full queue, in `self-exit` mode, and one is suspended while the other has its
turn. The time is that of a worker and its children. The adapter's own threads and its helper
process go by the clock, not by the job, so they are counted apart, as a share of a core.
On Node the thread is not told apart, so its time counts towards the jobs.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from support.net import get, reserve_port
from support.processes import children, helper_of
from support.waiting import eventually

from . import backlog
from .backlog import QUEUE
from .common import local_stack, summary
from .stock_workers import BULL, BULLMQ_ON_NODE, PYTHON, attaching, start

TURN_S = 0.025
TURNS = 30
"""For each worker in a round."""


class Kind(NamedTuple):
    command: list[Any]
    key: str
    """The Redis list of waiting jobs."""
    fill: Callable[[Any, int], object]
    backlog: int
    """More than one round can take."""
    own_call: list[Any] | None = None
    """The command of a worker that calls the agent. The others are attached to."""


class Round(NamedTuple):
    plain_us: float
    watched_us: float
    threads_percent: float

    @property
    def cost_us(self) -> float:
        return self.watched_us - self.plain_us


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


def fill_dramatiq(stack: Any, count: int) -> None:
    from dramatiq import Message

    messages = {}
    for id in (str(uuid.uuid4()) for _ in range(count)):
        messages[id] = Message(QUEUE, "noop", (), {}, {"redis_message_id": id}).encode()
    stack.redis.hset(f"dramatiq:{QUEUE}.msgs", mapping=messages)
    stack.redis.rpush(f"dramatiq:{QUEUE}", *messages)


def fill_bull(stack: Any, count: int) -> None:
    last = stack.redis.incrby(f"bull:{QUEUE}:id", count)
    ids, pipeline = range(last - count + 1, last + 1), stack.redis.pipeline(transaction=False)
    job = {"name": "__default__", "data": "{}", "opts": '{"removeOnComplete":true}', "delay": 0}
    for id in ids:
        pipeline.hset(f"bull:{QUEUE}:{id}", mapping=job | {"timestamp": int(time.time() * 1000)})
    pipeline.lpush(_BULL, *ids).execute()


def fill_loop(stack: Any, count: int) -> None:
    stack.redis.lpush(QUEUE, *range(count))


_BULL, _RQ = f"bull:{QUEUE}:wait", f"rq:queue:{QUEUE}"
KINDS = {
    "bullmq": Kind([*PYTHON, "bullmq"], _BULL, fill_bullmq, 8000),
    "celery-prefork": Kind([*PYTHON, "celery-prefork"], QUEUE, fill_celery, 8000),
    "celery-threads": Kind([*PYTHON, "celery-threads"], QUEUE, fill_celery, 8000),
    "dramatiq": Kind([*PYTHON, "dramatiq"], f"dramatiq:{QUEUE}", fill_dramatiq, 20_000),
    "rq": Kind([*PYTHON, "rq"], _RQ, fill_rq, 500),
    "rq-simple": Kind([*PYTHON, "rq-simple"], _RQ, fill_rq, 2500),
    "loop": Kind([*PYTHON, "loop"], QUEUE, fill_loop, 100_000, [*PYTHON, "loop-watched"]),
    "node": Kind(BULLMQ_ON_NODE, _BULL, backlog.fill, 40_000),
    "node-rescue": Kind(BULLMQ_ON_NODE, _BULL, backlog.fill, 40_000, [*BULLMQ_ON_NODE, "watched"]),
    "bull": Kind(BULL, _BULL, fill_bull, 30_000),
}


def cpu_s(pid: int) -> float:
    """Of the process and its children, living or reaped."""
    try:
        own_s = time.clock_gettime(~pid << 3 | 2)  # What `clock_getcpuclockid` gives.
        reaped = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
        return own_s + sum(map(int, reaped)) / 100 + sum(map(cpu_s, children(pid)))
    except OSError:
        return 0.0


def threads_cpu_s(pid: int, ids: list[int]) -> float:
    helper = helper_of(pid)
    stats = [Path(f"/proc/{pid}/task/{id}/schedstat").read_text() for id in ids]
    return sum(int(stat.split()[0]) for stat in stats) / 1e9 + (cpu_s(helper) if helper else 0)


def take_turn(stack: Any, kind: Kind, pid: int, until: Callable[[int], object]) -> int:
    """Let one worker run, and return how many jobs it took."""
    waiting = stack.redis.llen(kind.key)
    for child in children(pid):  # An RQ work horse may be stopped just as it leaves the group.
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGCONT)
    os.killpg(pid, signal.SIGCONT)
    until(waiting)
    os.killpg(pid, signal.SIGSTOP)
    time.sleep(0.002)
    return int(waiting - stack.redis.llen(kind.key))


def top_up(stack: Any, kind: Kind) -> None:
    kind.fill(stack, max(1, kind.backlog - stack.redis.llen(kind.key)))


def play_round(stack: Any, kind: Kind, pids: list[int], threads: list[int]) -> Round:
    """Short turns give both workers the same machine."""
    top_up(stack, kind)
    before_s, jobs = [cpu_s(pid) for pid in pids], [0, 0]
    threads_before_s, began = threads_cpu_s(pids[1], threads), time.monotonic()
    for which in (0, 1, 1, 0) * (TURNS // 2):
        jobs[which] += take_turn(stack, kind, pids[which], lambda _: time.sleep(TURN_S))
    threads_s = threads_cpu_s(pids[1], threads) - threads_before_s
    return Round(
        plain_us=(cpu_s(pids[0]) - before_s[0]) / max(1, jobs[0]) * 1e6,
        watched_us=(cpu_s(pids[1]) - before_s[1] - threads_s) / max(1, jobs[1]) * 1e6,
        threads_percent=threads_s / (time.monotonic() - began) * 100,
    )


def our_threads(pid: int) -> list[int]:
    """Only the Python agent's leave the stop signals to the others."""

    def blocked(task: Path) -> int:
        return int(re.findall(r"SigBlk:\s*(\w+)", (task / "status").read_text())[0], 16)

    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(it.name) for it in tasks if blocked(it) >> (signal.SIGTERM - 1) & 1]


def measure(name: str, rounds: int) -> list[Round]:
    kind, pids = KINDS[name], []
    on_node = kind.command[0] == "node"
    with local_stack() as stack:

        def warmed_up(waiting: int) -> None:
            left = 0.3 if on_node else 0.9  # Its compiler needs thousands of jobs.
            eventually(lambda: stack.redis.llen(kind.key) < waiting * left)

        ours = {} if kind.own_call else attaching(stack.folder / "agent")
        for command, variables in (kind.command, {}), (kind.own_call or kind.command, ours):
            top_up(stack, kind)
            port = reserve_port()
            pids.append(start(stack, "worker", command, WATCHDOG_HEALTH_PORT=port, **variables).pid)
            take_turn(stack, kind, pids[-1], warmed_up)
        url = f"http://127.0.0.1:{port}/health"
        take_turn(stack, kind, pids[1], lambda _: eventually(lambda: get(url)[0] == 200))
        threads = [] if on_node else our_threads(pids[1])
        return [play_round(stack, kind, pids, threads) for _ in range(rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    arguments = parser.parse_args()
    if unknown := set(arguments.kinds) - set(KINDS):
        parser.error(f"no kind is named {unknown.pop()}; choose from {', '.join(KINDS)}")
    for name in arguments.kinds or KINDS:
        rounds = measure(name, arguments.rounds)
        plain, watched, threads = zip(*rounds, strict=True)
        print(
            f"{name}: without {summary(plain, 'µs', 0)}, with {summary(watched, 'µs', 0)}, "
            f"threads {summary(threads, '%')}, "
            f"cost {summary([it.cost_us for it in rounds], 'µs')}",
            flush=True,
        )


if __name__ == "__main__":
    main()
