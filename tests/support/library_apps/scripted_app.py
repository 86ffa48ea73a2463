"""A worker of the library that is named, for `scripted_jobs`. It knows nothing of the agent.

`SET_UP` is code that runs once the worker has been made, and may make another.
"""

import os
import signal
import sys
import threading  # noqa: F401 (for SET_UP)
import time  # noqa: F401

import scripted_jobs

QUEUE, URL = os.environ["QUEUE"], os.environ["APP_BROKER"]
TASKS = {name: getattr(scripted_jobs, name) for name in ("run", "export", "audit_trail")}


def set_up(**names):
    names = {**globals(), **names}
    exec(compile(os.environ.get("SET_UP", ""), "set_up.py", "exec"), names)
    return names


def work_rq():
    import redis
    import rq

    connection = redis.Redis.from_url(URL)
    names = set_up(rq=rq, connection=connection, Worker=rq.Worker, options={}, work={})
    worker = names["Worker"]([QUEUE], connection=connection, **names["options"])
    worker.work(**{"with_scheduler": True, **names["work"]})


def work_dramatiq():
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker
    from dramatiq.middleware import Retries, TimeLimit

    broker = RedisBroker(url=URL, middleware=[TimeLimit(), Retries(min_backoff=3_600_000)])
    for name, task in TASKS.items():
        dramatiq.actor(task, actor_name=f"scripted_jobs.{name}", queue_name=QUEUE, broker=broker)
    worker = dramatiq.Worker(broker, worker_threads=2)
    set_up(dramatiq=dramatiq, broker=broker, worker=worker)
    scripted_jobs.worker = worker
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    broker.emit_after("process_boot")
    worker.start()
    try:
        signal.pause()
    finally:
        worker.stop()


async def work_bullmq():
    import bullmq

    async def audit_trail(code):
        if code == "hang":
            await asyncio.Event().wait()  # The line that an alert must name.

    async def process(job, token):
        name, code = job.name.rpartition(".")[2], job.data["code"]
        if name == "audit_trail":
            return await audit_trail(code)
        if name == "evaluate":
            result = eval(code, {"asyncio": asyncio, "job": job, "token": token, **names})
            return await result if hasattr(result, "__await__") else result
        return await asyncio.to_thread(TASKS[name], code)

    options = {"connection": URL, "concurrency": 2, "drainDelay": 1}
    worker, stop = bullmq.Worker(QUEUE, process, options), asyncio.Event()
    names = set_up(bullmq=bullmq, worker=worker, process=process, options=options)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    await stop.wait()
    await worker.close()


if sys.argv[1] == "bullmq":
    import asyncio

    asyncio.run(work_bullmq())
else:
    {"rq": work_rq, "dramatiq": work_dramatiq}[sys.argv[1]]()
