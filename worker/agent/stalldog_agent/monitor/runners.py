"""What runs a job or a fetch loop, so that its stack can be found once something looks wrong.

A runner is a thread's id as `sys._current_frames` has it, an `asyncio.Task`, a greenlet, a `Child`,
or None if it is not known. For one that is gone, it is a phrase for `Stack.waits_on`.
"""

from __future__ import annotations

import _thread
import sys
from typing import NamedTuple

from .. import threads

_thread_id = threads.unpatched("_thread", "get_ident")
_start_thread = threads.unpatched("_thread", "start_new_thread")
_modules = sys.modules


class Child(NamedTuple):
    """The main thread of a child process."""

    pid: int


def current_runner() -> object:
    """Each job asks, so the usual answer needs no further call in Python."""
    get_loop = getattr(_modules.get("asyncio"), "_get_running_loop", None)
    if get_loop and (loop := get_loop()) and (task := _modules["asyncio"].current_task(loop)):
        return task
    if _thread.start_new_thread is not _start_thread:  # As `threads.are_green` has it.
        return _modules["greenlet"].getcurrent()
    return _thread_id()
