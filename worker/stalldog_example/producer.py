"""Enqueues edits for the example app, with nothing but BullMQ's own `Queue`.

python -m stalldog_example.producer [--rate 5] [--count N]
"""

import argparse
import asyncio
import contextlib
import logging
import os
import secrets
import signal

from bullmq import Queue
from redis import RedisError
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from stalldog_agent.text import describe, log_to_stderr
from stalldog_agent.urls import as_redis_url
from stalldog_agent.values import ConfigError, setting, variable
from stalldog_worker.connect import async_client

log = logging.getLogger("producer")


async def produce(redis_url: str, rate: float, count: int | None) -> int:
    """Enqueue until `count` or a signal, and return how many."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    queue = Queue("store", {"connection": async_client(redis_url, timeout_s=3)})
    document, sent = f"document-{secrets.token_hex(4)}", 0
    retrying = AsyncRetrying(
        retry=retry_if_exception_type(RedisError),
        wait=wait_fixed(0.5),
        stop=lambda _: stop.is_set(),
        reraise=True,
    )
    while not stop.is_set() and sent != count:
        edit = {"document": document, "revision": sent + 1, "text": f"edit {sent + 1}"}
        # With an id of its own, a job that is sent again after a lost reply is still one job.
        options = {"jobId": f"{document}-{sent + 1}", "removeOnComplete": 1000}
        try:
            await retrying(queue.add, "save", edit, options)
        except RedisError as error:
            log.warning("stopped while Redis was down: %s", describe(error))
            break
        sent += 1
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 1 / rate)
    await queue.close()
    return sent


def main() -> None:
    parser = argparse.ArgumentParser(prog="producer", description="Enqueue edits at REDIS_URL.")
    parser.add_argument("--rate", type=float, default=5, help="jobs a second (default: 5)")
    parser.add_argument("--count", type=int, help="stop after this many (default: never)")
    arguments = parser.parse_args()
    if not arguments.rate > 0 or (arguments.count or 0) < 0:
        parser.exit(2, "producer: --rate must be more than zero, and --count zero or more\n")
    try:
        redis_url = setting("REDIS_URL", as_redis_url, variable(os.environ, "REDIS_URL") or "")
    except ConfigError as error:
        parser.exit(2, f"producer: {error}\n")
    log_to_stderr()
    print(f"enqueued {asyncio.run(produce(redis_url, arguments.rate, arguments.count))}")


if __name__ == "__main__":
    main()
