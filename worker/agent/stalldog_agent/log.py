"""The agent's lines for the logger `stalldog`. No call here waits for a stream or a handler's lock.

A thread of its own writes them. If nobody reads the app's output, only that thread stands still.
"""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import select
import sys
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial

from . import threads
from .text import redact

_MOST_WAITING = 1000
_FLUSH_S = 0.5
_logger = logging.getLogger("stalldog")


class _Writer:
    def __init__(self) -> None:
        self._waiting: deque[Callable[[], object]] = deque(maxlen=_MOST_WAITING)
        self._news = threads.Signal()
        self._started = threads.lock()

    def add(self, write: Callable[[], object]) -> None:
        self._waiting.append(write)
        self._news.send()
        if self._started.acquire(blocking=False):
            try:
                threads.start("stalldog-log", self._run)
            except RuntimeError:
                self._started.release()

    def flush(self) -> None:
        if self._started.locked():
            written = threads.Signal()
            self.add(written.send)
            written.wait(_FLUSH_S)

    def _run(self) -> None:
        while self._news.wait():
            while self._waiting:
                with contextlib.suppress(Exception):  # There is nowhere left to report it.
                    _wait_for_room()
                    self._waiting.popleft()()


def _wait_for_room() -> None:
    """Here, and not under a handler's lock, which Python's exit would wait for."""
    poll = threads.poll()
    poll.register(2, select.POLLOUT)
    poll.poll()


_writer = _Writer()


def _log(level: int, message: str, *values: object, error: BaseException | None = None) -> None:
    if not threads.are_green():
        _writer.add(partial(_logger.log, level, message, *values, exc_info=error))
    elif level >= _logger.getEffectiveLevel():  # The app's handlers are for its greenlets alone.
        trace = traceback.format_exception(None, error, error.__traceback__) if error else []
        line = (message % values).removeprefix("stalldog: ")
        write(redact("".join([f"stalldog: {line}\n", *trace])))


info = partial(_log, logging.INFO)
warning = partial(_log, logging.WARNING)
error = partial(_log, logging.ERROR)


def write(text: str) -> None:
    """To standard error, as it is."""
    _writer.add(partial(threads.unpatched("os", "write"), 2, text.encode(errors="replace")))


@atexit.register
def flush() -> None:
    """Wait for our lines to be written, but not long."""
    _writer.flush()


def flush_all() -> None:
    """The app's standard streams too, before an exit that would not."""

    def flush_streams() -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()

    threads.briefly("stalldog-flush", flush_streams, 0.2)
    flush()


def _forget() -> None:
    global _writer
    _writer = _Writer()


os.register_at_fork(after_in_child=_forget)
