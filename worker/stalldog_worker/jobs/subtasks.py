"""Keeps `sys.exit` in a task that a handler has made from ending the event loop, and every job."""

import asyncio
from collections.abc import Coroutine
from contextvars import ContextVar
from typing import Any

from stalldog_agent.text import describe

in_handler = ContextVar("in_handler", default=False)
"""A task inherits it from the one that made it."""


class SubtaskExit(Exception):
    """In place of `SystemExit` or `KeyboardInterrupt`, which asyncio lets out of the loop."""


def contain_exits(loop: asyncio.AbstractEventLoop) -> None:
    """The loop may be a server's. Its own tasks, and its own task factory, work as before."""
    before: Any = loop.get_task_factory()

    def make(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        guarded = _guarded(work) if in_handler.get() else work
        if before:
            task = before(loop, guarded, **options)
        else:
            task = asyncio.Task(guarded, loop=loop, **options)
        if guarded is not work:  # If it is cancelled before it begins, nothing awaits `work`.
            task.add_done_callback(lambda _: work.close())
        return task

    loop.set_task_factory(make)


async def _guarded(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise SubtaskExit(describe(error)) from error
