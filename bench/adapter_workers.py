"""The no-op workers that `bench.adapters` runs: `adapter_workers.py KIND plain|watched`.

A plain one imports nothing of Stalldog's.
"""

import asyncio
import os
import sys
import threading
import time
import traceback
from importlib import import_module
from types import FrameType
from typing import Any


def is_the_judge(frame: FrameType) -> bool:
    files = ((it.f_code.co_filename, it.f_code.co_name) for it, _ in traceback.walk_stack(frame))
    return any(file.endswith("monitor/monitor.py") and name == "_run" for file, name in files)


def name_our_threads() -> None:
    """The agent's are the threads that `threading` has not started."""
    while not any(map(is_the_judge, sys._current_frames().values())):
        time.sleep(0.05)
    time.sleep(0.3)
    apps = {it.native_id for it in threading.enumerate() if not it.name.startswith("Dummy")}
    ids = [id for id in map(int, os.listdir("/proc/self/task")) if id not in apps]
    os.write(1, f"our threads: {ids}\n".encode())


def watch(adapter: str, *arguments: object, **options: object) -> Any:
    import_module("stalldog_agent.threads")
    threading.Thread(target=name_our_threads).start()
    return import_module(f"stalldog_agent.{adapter}").watch(*arguments, **options)


async def run_bullmq(url: str, watched: bool) -> None:
    from bullmq import Worker

    async def noop(job: object, token: str) -> None:
        pass

    worker = Worker("bench", noop, {"connection": url, "concurrency": 10})
    if watched:
        watch("bullmq", worker)
    await asyncio.Event().wait()


def run_celery(url: str, watched: bool, pool: str) -> None:
    from celery import Celery

    def noop() -> None:
        pass

    app = Celery(broker=url)
    app.task(name="noop")(noop)
    if watched:
        watch("celery", app)
    flags = ["--without-mingle", "--without-gossip", f"--hostname={os.getpid()}"]
    app.worker_main(["worker", "--queues=bench", "--concurrency=2", f"--pool={pool}", *flags])


def run_rq(url: str, watched: bool) -> None:
    from redis import Redis
    from rq import Worker

    worker = Worker(["bench"], connection=Redis.from_url(url))
    if watched:
        watch("rq", worker)
    worker.work(logging_level="WARNING")


def run_loop(url: str, watched: bool) -> None:
    """One round trip on loopback for each job: as little as a loop can do."""
    from redis import Redis

    redis = Redis.from_url(url)
    while not watched:
        redis.rpop("bench")
    loop = watch("loop", "bench", fetch_every="1s")
    while loop.running:
        job = redis.rpop("bench")
        loop.fetched()
        with loop.job(job):
            pass


def main() -> None:
    library, _, pool = sys.argv[1].partition("-")
    url, watched = os.environ["REDIS_URL"], sys.argv[2] == "watched"
    if library == "bullmq":
        asyncio.run(run_bullmq(url, watched))
    elif library == "celery":
        run_celery(url, watched, pool)
    else:
        {"rq": run_rq, "loop": run_loop}[library](url, watched)


if __name__ == "__main__":
    main()
