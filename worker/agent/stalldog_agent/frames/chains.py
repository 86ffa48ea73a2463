"""Follows a thread, a task or a greenlet through all that it waits for, to the innermost frame."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

_MOST_STEPS = 30
_DEEPEST = 1000
_IDLE_LOOP = ("/selectors.py", "/asyncio/base_events.py", "/asyncio/runners.py", "/gevent/hub.py")
_WRAPPERS = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper")
_AWAITED_AS = {
    ("/asyncio/tasks.py", "wait_for"): "fut",
    ("/asyncio/tasks.py", "_cancel_and_wait"): "fut",
    ("/asyncio/tasks.py", "_wait"): "fs",
    ("/asyncio/taskgroups.py", "__aexit__"): "self",
    ("/asyncio/taskgroups.py", "_aexit"): "self",
    ("/asyncio/base_events.py", "run_until_complete"): "future",
    ("/asyncio/runners.py", "run"): "task",
    ("/concurrent/futures/_base.py", "result"): "self",
    ("/concurrent/futures/_base.py", "wait"): "fs",
    ("/concurrent/futures/_base.py", "as_completed"): "pending",
    ("/threading.py", "join"): "self",
}
"""The variable in which each of these functions has what it waits for."""
_FUNCTIONS = {function for _, function in _AWAITED_AS}

Place = tuple[FrameType, int]
"""With its line at the time of the look."""


class Chain(NamedTuple):
    places: list[Place]
    """The innermost first."""
    last: list[FrameType]
    """Those of the thread, task or greenlet at its end."""
    thread: int | None
    """The one that is in the innermost frame. None if that frame is suspended."""
    future: Any
    """What it ends on, if that cannot be followed."""


class Chains:
    """One look at this process."""

    def __init__(self, main_thread: int | None) -> None:
        tops = sys._current_frames()
        self.threads = {ident: list(_outwards(top)) for ident, top in tops.items()}
        self.reached: set[int] = set()
        """The ids of the threads, and the `id` of the other runners, that are in some chain."""
        self._main_thread = main_thread
        self._work: dict[int, int] | None = None

    def follow(self, runner: Any) -> Chain:
        chain = Chain([], [], None, None)
        seen: set[int] = set()
        while runner is not None and len(seen) < _MOST_STEPS:
            key = runner if isinstance(runner, int) else id(runner)
            if key in seen:
                break
            seen.add(key)
            places, thread, awaited = self._step(runner)
            if places:
                chain = Chain(places + chain.places, [it for it, _ in places], thread, None)
                seen.update([thread] if thread else [])
            elif _is_future(runner):
                chain = chain._replace(future=runner)
            runner = awaited
        self.reached |= seen
        return chain

    def thread_of(self, runner: Any) -> int | None:
        """The one that runs a task's event loop, or a greenlet's hub."""
        if hasattr(runner, "gr_frame"):
            return self._main_thread
        if not hasattr(runner, "get_coro"):
            return None
        loop = runner.get_loop()
        if thread := getattr(loop, "_thread_id", None):
            return int(thread)
        running = sys.modules["asyncio"].current_task(loop)  # uvloop does not tell its thread.
        return self._step_of_task(running)[1] if running else None

    def is_idle(self, thread: int) -> bool:
        """Is its event loop between two callbacks?"""
        places = self.threads.get(thread)
        return not places or places[0][0].f_code.co_filename.endswith(_IDLE_LOOP)

    def _step(self, runner: Any) -> tuple[list[Place], int | None, Any]:
        if isinstance(runner, int):
            places = self.threads.get(runner, [])
            return places, runner, _awaited_in(places)
        if hasattr(runner, "gr_frame"):
            if runner.gr_frame is None and runner:  # It has begun, and is the one that runs.
                return [], None, self._main_thread
            places = list(_outwards(runner.gr_frame))
            return places, None, _awaited_in(places)
        if hasattr(runner, "get_coro"):
            return self._step_of_task(runner)
        return [], None, self._worker_of(runner) or _behind(runner)

    def _step_of_task(self, task: Any) -> tuple[list[Place], int | None, Any]:
        frames = list(_inwards(task.get_coro()))
        if (waiter := getattr(task, "_fut_waiter", None)) is None and frames:
            for thread, places in self.threads.items():
                if at := [n for n, (frame, _) in enumerate(places) if frame is frames[0]]:
                    return places[: at[0] + 1], thread, _awaited_in(places[: at[0]])
        places = [(frame, frame.f_lineno or 0) for frame in reversed(frames)]
        return places, None, _awaited_in(places[:1]) or waiter

    def _worker_of(self, future: object) -> int | None:
        """The thread of an executor that works on it."""
        if self._work is None:
            self._work = {}
            for thread, places in self.threads.items():
                for frame, _ in places:
                    file, function = frame.f_code.co_filename, frame.f_code.co_name
                    if function == "run" and file.endswith(("/futures/thread.py", "/_asyncio.py")):
                        variables = frame.f_locals  # The second is anyio's.
                        held = getattr(variables.get("self"), "future", variables.get("future"))
                        self._work[id(held)] = thread
        return self._work.get(id(future))


def _outwards(frame: FrameType | None) -> Iterator[Place]:
    for _ in range(_DEEPEST):
        if frame is None:
            return
        yield frame, frame.f_lineno or 0
        frame = frame.f_back


def _inwards(awaitable: Any) -> Iterator[FrameType]:
    for _ in range(_DEEPEST):
        if type(awaitable).__name__ in _WRAPPERS:  # They have no attribute for what they wrap.
            awaitable = next(iter(gc.get_referents(awaitable)), None)
        kind = next((it for it in ("cr", "ag", "gi") if hasattr(awaitable, f"{it}_frame")), None)
        if not kind:
            return
        if frame := getattr(awaitable, f"{kind}_frame"):
            yield frame
        awaitable = getattr(awaitable, "gi_yieldfrom" if kind == "gi" else f"{kind}_await", None)


def _awaited_in(places: list[Place]) -> Any:
    """Only while the standard library's frames are the innermost, so that it is waiting there."""
    for frame, _ in places[:6]:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if not file.endswith(("/selectors.py", "/threading.py", "/_base.py")) and (
            "/asyncio/" not in file
        ):
            return None
        for (end, name), variable in _AWAITED_AS.items() if function in _FUNCTIONS else ():
            if name == function and file.endswith(end):
                held = frame.f_locals.get(variable)
                if function == "join":
                    return getattr(held, "_ident", None)
                return _first_pending(getattr(held, "_tasks", held))
    return None


def _behind(future: Any) -> Any:
    """What will settle a future of `gather`, `shield`, `wrap_future` or their like."""
    if children := getattr(future, "_children", None):
        return _first_pending(children)
    callbacks = getattr(future, "_callbacks", None) or getattr(future, "_done_callbacks", ())
    for callback in list(callbacks):
        function = callback[0] if isinstance(callback, tuple) else callback
        if str(getattr(function, "__module__", "")).startswith("asyncio."):
            cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
            for cell in filter(None, map(cells.get, ("source", "inner"))):
                with contextlib.suppress(ValueError):  # It is empty.
                    if cell.cell_contents is not future:
                        return cell.cell_contents
    return None


def _first_pending(held: Any) -> Any:
    if not isinstance(held, (set, list, tuple)):
        return held if _is_future(held) and _is_pending(held) else None
    pending = [it for it in list(held) if _is_future(it) and _is_pending(it)]
    # A plain future among tasks is most often a signal to stop, and leads to no frame.
    return min(pending, key=lambda it: not hasattr(it, "get_coro"), default=None)


def _is_future(it: object) -> bool:
    return hasattr(it, "add_done_callback")


def _is_pending(future: Any) -> bool:
    """`done` of a concurrent future takes a lock, which may be a greenlet's."""
    return getattr(future, "_state", None) in ("PENDING", "RUNNING")
