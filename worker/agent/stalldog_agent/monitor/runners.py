"""What runs a job or a fetch loop, so that its stack can be found once something looks wrong.

A runner is a thread's id as `sys._current_frames` has it, an `asyncio.Task`, a greenlet, a `Child`,
or None if it is not known. For one that is gone, it is a phrase for `Stack.waits_on`.
"""

from __future__ import annotations

import sys
from typing import NamedTuple

from .. import threads

_thread_id = threads.unpatched("_thread", "get_ident")


class Child(NamedTuple):
    """The main thread of a child process."""

    pid: int


def current_runner() -> object:
    asyncio = sys.modules.get("asyncio")
    get_loop = asyncio and getattr(asyncio, "_get_running_loop", None)
    if asyncio and get_loop and (loop := get_loop()) and (task := asyncio.current_task(loop)):
        return task
    if threads.are_green():
        return sys.modules["greenlet"].getcurrent()
    return _thread_id()
