"""The way out for a process in which a C call holds the GIL, so that no Python code can run."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import signal
import subprocess
import sys
from pathlib import Path

from ..threads import no_fork

_SENTRY = Path(__file__).with_name("gil_sentry.py")
_LIBC = ctypes.CDLL(None)


class GilGuard:
    """Call `reset` at each tick. If the calls stop, the process dumps its stacks and exits."""

    def __init__(self) -> None:
        self._sentry: subprocess.Popen[bytes] | None = None
        self._signal: int | None = None

    def reset(self, limit_s: float) -> None:
        if self._sentry is None or self._sentry.poll() is not None:
            with no_fork:
                self._sentry = subprocess.Popen(
                    [sys.executable, "-I", "-S", _SENTRY, str(os.getpid())],
                    stdin=subprocess.PIPE,
                    bufsize=0,
                    start_new_session=True,
                )
        assert self._sentry.stdin
        os.set_blocking(self._sentry.stdin.fileno(), False)
        with contextlib.suppress(BrokenPipeError):
            self._sentry.stdin.write(f"{limit_s} {self._exit_signal()}\n".encode())

    def disarm(self) -> None:
        if self._sentry:
            self._sentry.kill()
            self._sentry.communicate()
            self._sentry = None
        self.release_signal()

    def release_signal(self) -> None:
        """All that a forked child needs: the sentry is the parent's, and watches only that."""
        if self._signal and signal.getsignal(self._signal) == signal.SIG_DFL:
            faulthandler.unregister(self._signal)
            _set_c_handler(self._signal, None)
        self._signal = None

    def _exit_signal(self) -> int:
        # PID 1 gets only the signals that it has a handler for, and a Python handler needs the
        # GIL. So the handler is C's `_exit`, whose argument is then the signal's number: code 1.
        # An app that has its own use for SIGHUP keeps it, and exits with another code.
        free = signal.getsignal(signal.SIGHUP) == signal.SIG_DFL
        number = int(signal.SIGHUP if free else getattr(signal, "SIGRTMAX", signal.SIGXCPU))
        if number != self._signal:
            _set_c_handler(number, _LIBC._exit)
            faulthandler.register(number, file=2, all_threads=True, chain=True)
            self._signal = number
        return number


def _set_c_handler(number: int, handler: object) -> None:
    _LIBC.signal(number, handler)
