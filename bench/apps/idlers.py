"""A worker on QUEUES queues that says how long each job took to reach its handler.

`stalldog-worker` runs ours. Run as a module, it is the stock BullMQ worker.
"""

import asyncio
import os
import time
from typing import Any

import uvloop
from bullmq import Worker
from redis.asyncio.connection import parse_url

from stalldog_worker import App

QUEUES = [f"idle-{number}" for number in range(int(os.environ["QUEUES"]))]


async def arrive(job: Any, _token: str = "") -> None:
    print(f"bench {time.monotonic() - job.data['sent_at']}", flush=True)


async def stock() -> None:
    connection = parse_url(os.environ["REDIS_URL"])
    for queue in QUEUES:
        Worker(queue, arrive, {"connection": connection})
    await asyncio.Event().wait()


app = App()
for name in QUEUES:
    app.task(queue=name)(arrive)

if __name__ == "__main__":
    uvloop.run(stock())
