"""The stock worker, with the same hiredis and uvloop that ours has."""

import asyncio

import uvloop
from bullmq import Worker

from . import REDIS_URL, tick


async def noop(job: object, token: str) -> None:
    tick()


async def main() -> None:
    Worker("bench", noop, {"connection": REDIS_URL, "concurrency": 10})
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())
