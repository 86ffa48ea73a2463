"""A fault for drills: SIGUSR1 parks the fetch loop, and SIGUSR2 lets it go on.

A parked loop waits for a reply that never comes, while its process, its heartbeat and its health
server live on. Do not copy this into a real app.
"""

import asyncio
import signal
from typing import Any

from stalldog_worker.jobs.bull import BullQueue, Empty, Taken

parked_queues: set[str] = set()
"""Queue names, or "*" for all of them."""


def is_parked(queue: BullQueue) -> bool:
    return not parked_queues.isdisjoint(("*", queue.name))


def install() -> None:
    real_fetch, real_complete = BullQueue.fetch, BullQueue.complete

    async def fetch(self: BullQueue, token: str) -> Taken | Empty:
        while is_parked(self):
            await asyncio.sleep(0.1)
        return await real_fetch(self, token)

    async def complete(
        self: BullQueue, taken: Taken, result: Any, *, fetch: bool
    ) -> Taken | Empty | None:
        return await real_complete(self, taken, result, fetch=fetch and not is_parked(self))

    BullQueue.fetch = fetch  # type: ignore[method-assign]
    BullQueue.complete = complete  # type: ignore[method-assign]
    signal.signal(signal.SIGUSR1, lambda *_: parked_queues.add("*"))
    signal.signal(signal.SIGUSR2, lambda *_: parked_queues.clear())
