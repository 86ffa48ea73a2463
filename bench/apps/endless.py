"""Jobs that note their start and never end: our app, or as a program, a stock BullMQ worker."""

import asyncio
import json
import os
import time
from typing import Any

from stalldog_worker import App


async def run(job: Any, _token: object = None) -> None:
    with open(os.environ["JOURNAL"], "a") as journal:
        entry = {"event": "start", "job": job.id, "pid": os.getpid(), "at": time.monotonic()}
        journal.write(json.dumps(entry) + "\n")
    await asyncio.Event().wait()


app = App()
for timeout in ("1m", "5m", "30m", "1h", "6h", None):
    app.task(queue="store", name=timeout or "none", timeout=timeout)(run)


async def stock() -> None:
    from bullmq import Worker

    # redis-py's own socket timeout would race the blocking fetch, and slow this peer unfairly.
    url = os.environ["REDIS_URL"] + "?socket_timeout=30"
    await Worker("store", run, {"connection": url, "autorun": False}).run()


if __name__ == "__main__":
    asyncio.run(stock())
