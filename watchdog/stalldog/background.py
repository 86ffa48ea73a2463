"""Work that must never hold up a round."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from . import log

T = TypeVar("T")
_Calls = SimpleQueue[Callable[[], None]]

_MOST_IDLE = 4
_idle: list[_Calls] = []


async def in_thread(call: Callable[[], T], *, new_thread: bool = False) -> T:
    """Like `asyncio.to_thread`, but a call that hangs fills no pool and does not block the exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    if _idle and not new_thread:
        calls = _idle.pop()
    else:
        calls = SimpleQueue()
        threading.Thread(target=_serve, args=[calls], daemon=True).start()
    calls.put(run)
    return await asyncio.wrap_future(future)


def _serve(calls: _Calls) -> None:
    """A few threads stay. To start one for each probe is a tenth of an idle watchdog's CPU time."""
    calls.get()()
    while len(_idle) < _MOST_IDLE:
        _idle.append(calls)
        calls.get()()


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
