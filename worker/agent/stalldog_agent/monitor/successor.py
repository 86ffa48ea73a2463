"""Starts the worker's command anew in this same process, where nothing else would start it."""

from __future__ import annotations

import contextlib
import os
import posix  # Neither gevent nor eventlet patches it, as they do `os`.
import signal
import sys
from pathlib import Path

from ..helper.surroundings import all_processes, entry_of, is_detached, line_of


class Origin:
    """How the process began. Only an attached agent was there to see it."""

    folder = ""
    children: frozenset[int] = frozenset()
    """Those that a shell left to it, as in `web & exec worker`."""


class Successor:
    def __init__(self) -> None:
        self._command = _command()
        self._folder = Origin.folder or (os.readlink("/proc/self/cwd") if self._command else "")
        self.possible = bool(self._command) and all(
            Path(self._folder, name).exists() for name in _paths_in(self._command)
        )
        self.detached = self.possible and is_detached()

    def start(self) -> None:
        """Returns only if it cannot."""
        own, processes = os.getpid(), all_processes()
        lines = {pid: line_of(pid, processes) for pid in processes.keys() - {own}}
        below = [
            pid for pid, line in lines.items() if own in line and Origin.children.isdisjoint(line)
        ]
        for end in (lambda pid: os.kill(pid, signal.SIGKILL), lambda pid: posix.waitpid(pid, 0)):
            for pid in below:
                with contextlib.suppress(OSError):
                    end(pid)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # The new program inherits this thread's.
        with contextlib.suppress(OSError):
            _remove_pid_files(self._command)
            os.chdir(self._folder)
            os.execv(sys.executable, self._command)


def _remove_pid_files(command: list[str]) -> None:
    """The successor has the same id, and would take such a file to show that it runs already."""
    for name in _values_of("--pid", command):
        with contextlib.suppress(OSError, ValueError):
            if int(Path(name).read_text()) == os.getpid():
                os.unlink(name)


def _paths_in(command: list[str]) -> list[str]:
    """Which the command no longer finds, if the app has changed to another folder."""
    script = [] if command[1].startswith("-") else command[1:2]
    return script + _values_of("--workdir", command)


def _values_of(option: str, command: list[str]) -> list[str]:
    words = [part for word in command for part in word.split("=", 1)]
    return [value for name, value in zip(words, words[1:]) if name.startswith(option)]


def _command() -> list[str]:
    """Empty in a fork or a child of a pool, whose command would start its parent again."""
    multiprocessing, own = sys.modules.get("multiprocessing"), entry_of(os.getpid())
    if own is None or own.is_fork or (multiprocessing and multiprocessing.parent_process()):
        return []
    if sys.version_info >= (3, 10):
        return [sys.executable, *sys.orig_argv[1:]] if sys.orig_argv[1:] else []
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    program = ["-m", spec.name] if spec else sys.argv[:1]
    return [sys.executable, *program, *sys.argv[1:]] if spec or os.path.isfile(program[0]) else []
