"""No-op workers that know nothing of Stalldog: `adapter_workers.py KIND`.

Only a hand-written loop cannot be attached to, so `loop-watched` calls the agent itself.
"""

import os
import sys
import threading

URL = os.environ["REDIS_URL"]


def noop() -> None:
    pass


def run_bullmq(variant: str) -> None:
    """At the defaults each idle fetch runs into redis-py's timeout, unless it is `patient`."""
    import asyncio

    from bullmq import Worker

    async def processor(job: object, token: str) -> None:
        pass

    async def work() -> None:
        url = f"{URL}?socket_timeout=30" if variant == "patient" else URL
        Worker("bench", processor, {"connection": url, "concurrency": 10})
        await asyncio.Event().wait()

    asyncio.run(work())


def run_celery(pool: str) -> None:
    from celery import Celery

    app = Celery(broker=URL)
    app.task(name="noop")(noop)
    flags = ["--without-mingle", "--without-gossip", f"--hostname={os.getpid()}"]
    app.worker_main(["worker", "--queues=bench", "--concurrency=2", f"--pool={pool}", *flags])


def run_dramatiq(_: str) -> None:
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker

    broker = RedisBroker(url=URL)
    dramatiq.actor(noop, broker=broker, queue_name="bench")
    broker.emit_after("process_boot")
    dramatiq.Worker(broker).start()
    threading.Event().wait()


def run_rq(variant: str) -> None:
    from redis import Redis
    from rq import SimpleWorker, Worker

    kind = SimpleWorker if variant == "simple" else Worker
    kind(["bench"], connection=Redis.from_url(URL)).work(logging_level="WARNING")


def run_loop(variant: str) -> None:
    """One round trip on loopback for each job: as little as a loop can do."""
    from redis import Redis

    redis = Redis.from_url(URL)
    while variant != "watched":
        redis.rpop("bench")

    from stalldog_agent.loop import watch

    loop = watch("bench", fetch_every="1s")
    while loop.running:
        job = redis.rpop("bench")
        loop.fetched()
        with loop.job(job):
            pass


if __name__ == "__main__":
    library, _, variant = sys.argv[1].partition("-")
    globals()[f"run_{library}"](variant)
