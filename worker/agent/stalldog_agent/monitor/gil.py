"""Lets the helper end a process in which a C call holds the GIL, so that no Python code can run."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
from functools import cache

from .. import threads
from ..helper.shared_memory import SharedMemory

with contextlib.suppress(ImportError):  # Some builds of Python lack it. `arm` then fails.
    import ctypes


class GilExit:
    def __init__(self, memory: SharedMemory) -> None:
        self._memory = memory
        self._signal: int | None = None
        os.register_at_fork(after_in_child=self._release_signal)

    def arm(self, after_s: float) -> None:
        # PID 1 gets only the signals that it has a handler for, and a Python handler needs the
        # GIL. So the handler is C's `_exit`, whose argument is then the signal's number: code 1.
        # An app that has its own use for SIGHUP keeps it, and exits with another code. Python
        # does not know of gevent's handlers.
        free = signal.getsignal(signal.SIGHUP) == signal.SIG_DFL and not threads.are_green()
        number = int(signal.SIGHUP if free else getattr(signal, "SIGRTMAX", signal.SIGXCPU))
        if number != self._signal:
            _handle_in_c(number, exits=True)
            faulthandler.register(number, file=2, all_threads=True, chain=True)
            self._signal = self._memory.exit_signal = number
        self._memory.exit_after_s = after_s

    def disarm(self) -> None:
        self._memory.exit_after_s = 0
        self._release_signal()

    def _release_signal(self) -> None:
        if self._signal and threads.handler_of(self._signal) == signal.SIG_DFL:
            faulthandler.unregister(self._signal)
            _handle_in_c(self._signal, exits=False)
        self._signal = None


def _handle_in_c(number: int, *, exits: bool) -> None:
    libc = _libc()
    libc.signal(number, libc._exit if exits else None)


@cache
def _libc() -> ctypes.CDLL:
    """Or each work horse would load it anew."""
    return ctypes.CDLL(None)
