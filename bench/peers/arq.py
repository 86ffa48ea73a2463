"""With no delay between polls: the default half second would cap it at 200 jobs a second."""

import asyncio

from arq import create_pool
from arq.connections import RedisSettings
from arq.worker import Worker

from . import JOBS, REDIS_URL, tick


async def noop(context: object) -> None:
    tick()


async def main() -> None:
    pool = await create_pool(RedisSettings.from_dsn(REDIS_URL))
    for _ in range(JOBS):
        await pool.enqueue_job("noop")
    await Worker([noop], redis_pool=pool, max_jobs=10, keep_result=0, poll_delay=0).async_run()


if __name__ == "__main__":
    asyncio.run(main())
