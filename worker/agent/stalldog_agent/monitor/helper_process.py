"""One run of the helper process, and the pipes to it."""

from __future__ import annotations

import contextlib
import json
import os
import posix  # Neither gevent nor eventlet patches it, as they do `os` and `subprocess`.
import select
import signal
import sys
from pathlib import Path

from .. import threads
from .files import OwnFile, fill_standard_streams

_PROGRAM = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from stalldog_agent.helper.main import main; main()"
)
_IGNORED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class HelperProcess:
    def __init__(self) -> None:
        self._pipes: list[OwnFile] = []
        self.pid = 0

    def spawn(self, shared: list[OwnFile]) -> None:
        fill_standard_streams()
        self._pipes += map(OwnFile, posix.pipe())
        self._pipes += map(OwnFile, posix.pipe())
        self._asks, asking, incoming, self._outgoing = self._pipes
        files = [file.number for file in (incoming, asking, *shared)]
        copies = {file: max(files) + 3 + n for n, file in enumerate(files)}
        python, flags = _interpreter(), "-ISB" if sys.dont_write_bytecode else "-IS"
        arguments = [Path(__file__).parents[2], os.getpid(), *copies.values()]
        self.pid = posix.posix_spawn(
            python,
            [python, flags, "-c", _PROGRAM, *map(str, arguments)],
            os.environ,
            file_actions=[
                *((os.POSIX_SPAWN_DUP2, *pair) for pair in copies.items()),
                *((os.POSIX_SPAWN_OPEN, it, os.devnull, os.O_RDWR, 0) for it in (0, 1)),
            ],
            setsigmask=_IGNORED,
        )
        incoming.close()
        asking.close()

    def wait_for_question(self, timeout_s: float) -> bool:
        poll = threads.poll()
        poll.register(self._asks.number, select.POLLIN)
        return bool(poll.poll(timeout_s * 1000))

    def take_question(self) -> None:
        if not posix.read(self._asks.number, 65536):
            raise BrokenPipeError("it keeps ending")

    def send(self, value: object) -> None:
        line = memoryview(json.dumps(value, default=vars).encode() + b"\n")
        while line:
            line = line[posix.write(self._outgoing.number, line) :]

    def close_pipes(self) -> None:
        """It ends when no process has them open any more."""
        while self._pipes:
            self._pipes.pop().close()

    def end(self) -> None:
        self.close_pipes()
        if self.pid:
            with contextlib.suppress(ChildProcessError):  # The app has reaped it.
                posix.waitpid(self.pid, 0)
        self.pid = 0


def _interpreter() -> str:
    """Under uWSGI, or in a bundled app, `sys.executable` is the app itself."""
    if Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        return sys.executable
    return f"{sys.base_exec_prefix}/bin/python{sys.version_info[0]}.{sys.version_info[1]}"
