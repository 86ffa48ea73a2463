"""Threads, locks and sleeps that are the system's own, even where gevent or eventlet has patched.

A greenlet runs only when the app yields, so it could neither watch the app nor speak for it.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import contextlib
import os
import select
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any


def unpatched(module: str, name: str) -> Any:
    if gevent := sys.modules.get("gevent.monkey"):
        return gevent.get_original(module, name)
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.already_patched:
        return getattr(eventlet.original(module), name)
    return getattr(import_module(module), name)


lock: Callable[[], _thread.LockType] = unpatched("_thread", "allocate_lock")
reentrant_lock: Callable[[], _thread.RLock] = unpatched("_thread", "RLock")
poll: Callable[[], select.poll] = unpatched("select", "poll")
_start: Callable[[Callable[[], None], tuple[()]], int] = unpatched("_thread", "start_new_thread")
_get_ident: Callable[[], int] = unpatched("_thread", "get_ident")

# Those of `signal` make an enum of each result, which costs every fork a tenth of a millisecond.
mask_signals: Callable[[int, Iterable[int]], object] = _signal.pthread_sigmask
handler_of: Callable[[int], object] = _signal.getsignal

_FIRST_TURN_S = 3.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_main = _get_ident() if getattr(_thread, "get_native_id", int)() == os.getpid() else None
_spares: deque[Callable[[Callable[[], None]], None]] = deque()


def sleep(seconds: float) -> None:
    """Unlike `time.sleep`, it also works under libfaketime."""
    poll().poll(seconds * 1000)


def are_green() -> bool:
    """Does the app run on greenlets, whose locks and sockets no other thread should touch?"""
    return _thread.start_new_thread is not _start


def main_thread() -> int | None:
    threading = sys.modules.get("threading")
    return _main or (threading.main_thread().ident if threading else None)


def native_ids() -> dict[int, int]:
    """The kernel's id for each of the app's threads, by Python's."""
    known = getattr(sys.modules.get("threading"), "_active", {}).copy()
    found = {ident: it._native_id for ident, it in known.items() if getattr(it, "_native_id", None)}
    return {**found, main: os.getpid()} if (main := main_thread()) else found


def is_ours(outermost_file: str) -> bool:
    return outermost_file.endswith("/stalldog_agent/threads.py")


class Signal:
    """Wakes one thread. `send` never blocks, so a signal handler may call it."""

    def __init__(self) -> None:
        self._unsent = lock()
        self._unsent.acquire()

    def send(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has been sent already.
            self._unsent.release()

    def wait(self, timeout_s: float = -1) -> bool:
        if timeout_s <= 0 or sys.version_info >= (3, 11):
            return self._unsent.acquire(timeout=timeout_s)
        # An older lock goes by the wall clock, and would sleep for as long as that is set back.
        deadline = time.monotonic() + timeout_s
        while not (sent := self._unsent.acquire(blocking=False)) and time.monotonic() < deadline:
            sleep(0.05)
        return sent


def start(name: str, call: Callable[[], object]) -> None:
    """The process's exit does not wait for it. `name` is for the error, if it cannot start."""

    def run() -> None:
        # A stop signal that the kernel gave to this thread would not wake the app's main thread.
        mask_signals(signal.SIG_BLOCK, _STOP_SIGNALS)
        call()

    try:
        _start(run, ())
    except RuntimeError as error:
        if not _spares:
            raise RuntimeError(f"{name}: {error}") from None
        _spares.pop()(run)


def repeat(name: str, turn: Callable[[], object], rest: Callable[[], object]) -> None:
    """For ever. An app on greenlets waits for the first turn, which imports gevent's resolver.

    gevent would raise `LoopExit` in an app that began the same import with nothing else to do.
    """
    turned = Signal()

    def run() -> None:
        while True:
            turn()
            turned.send()
            rest()

    start(name, run)
    if are_green():
        turned.wait(_FIRST_TURN_S)


def briefly(name: str, call: Callable[[], object], limit_s: float) -> None:
    """Wait for the call, but not long. It may go on afterwards."""
    ended = Signal()

    def run() -> None:
        try:
            call()
        finally:
            ended.send()

    with contextlib.suppress(RuntimeError):
        start(name, run)
        ended.wait(limit_s)


def keep_spares(count: int) -> None:
    """For the way out, when no thread may start: at a limit of the container's, or at exit."""
    while len(_spares) < count:
        _add_spare()


def _add_spare() -> None:
    wanted, calls = Signal(), []

    def take(call: Callable[[], None]) -> None:
        calls.append(call)
        wanted.send()

    def serve() -> None:
        mask_signals(signal.SIG_BLOCK, _STOP_SIGNALS)
        while wanted.wait():
            calls.pop()()
            _spares.append(take)

    _start(serve, ())
    _spares.append(take)


def _after_fork() -> None:
    global _main
    _main = _get_ident()
    _spares.clear()


os.register_at_fork(after_in_child=_after_fork)
