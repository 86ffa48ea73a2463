import asyncio
import sys

import redis.asyncio
from bullmq import Queue, Worker
from shared import QUEUE, SENTINELS, URL, job, to_send


async def main():
    connection = URL
    if SENTINELS:
        sentinels = redis.asyncio.Sentinel(SENTINELS, sentinel_kwargs={"password": "sentinel"})
        connection = sentinels.master_for("main", password="secret", db=1, decode_responses=True)
    if sys.argv[1] == "work":
        options = {"connection": connection, "concurrency": 2, "runRetryDelay": 2000}
        Worker(QUEUE, lambda *_: asyncio.to_thread(job), options)
        await asyncio.Event().wait()
    queue = Queue(QUEUE, {"connection": connection})
    for _ in to_send():
        await queue.add("job", {})


asyncio.run(main())
