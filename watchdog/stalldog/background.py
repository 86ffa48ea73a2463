"""Work that must never hold up a round."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from . import log

T = TypeVar("T")


async def in_thread(call: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but a call that hangs fills no pool and does not block the exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def wait_for(event: asyncio.Event, timeout_s: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()


class KeyedTasks:
    """Background tasks, at most one for each key."""

    def __init__(self) -> None:
        self.running: dict[str, asyncio.Task[None]] = {}

    def start(
        self, key: str, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> asyncio.Task[None] | None:
        """Returns the new task, or None if the last one for this key is still running."""
        if key in self.running:
            return None
        self.running[key] = task = asyncio.create_task(self._run(key, work))
        return task

    def cancel(self) -> None:
        for task in self.running.values():
            task.cancel()

    async def _run(self, key: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            await work()
        except Exception:
            log.exception("background work for %s failed", key)
        finally:
            del self.running[key]


async def wait_briefly(tasks: Iterable[asyncio.Task[None] | None], patience_s: float) -> None:
    """Wait for the tasks, but not long. Those that are slower go on, for a later round."""
    if started := [task for task in tasks if task]:
        await asyncio.wait(started, timeout=patience_s)
