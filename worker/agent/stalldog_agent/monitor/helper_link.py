"""Starts the helper process, keeps it running, and gives it a pulse and health documents."""

from __future__ import annotations

import contextlib
import json
import math
import os
import posix  # Neither gevent nor eventlet patches it, as they do `os` and `subprocess`.
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import log, threads
from ..contract import Health
from ..forks import no_fork
from ..helper import routes
from ..helper.shared_memory import PULSE_S, SharedMemory
from ..serve import Server, listen
from ..settings import Settings
from ..text import describe
from ..values import ConfigError
from .heartbeat import Heartbeat
from .problems import Problems

_REPORT_EVERY_S = 2.0
_SHORT_LIFE_S = 5.0
_MOST_SHORT_LIVES = 3
_PROGRAM = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from stalldog_agent.helper.main import main; main()"
)
_IGNORED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class HelperLink:
    def __init__(
        self,
        memory: SharedMemory,
        problems: Problems,
        health: Callable[[], Health],
        on_pulse: Callable[[bool], object],
    ) -> None:
        """`on_pulse` is told whether the pulse was late."""
        self._memory = memory
        self._problems = problems
        self._health = health
        self._on_pulse = on_pulse
        self._listener: socket.socket | None = None
        self._pipes: list[int] = []
        self._pid = 0

    def start(self, settings: Settings, heartbeat: Heartbeat) -> None:
        self._listener = _listen(settings)
        self._greeting = {
            "path": [os.path.abspath(it) for it in sys.path],
            "settings": settings,
            "boot_id": heartbeat.boot_id,
            "beat": heartbeat.stand_in(),
        }
        os.register_at_fork(after_in_child=self._disown)
        try:
            self._memory_file = self._memory.share()
            self._spawn()
            self._send(self._health())  # Before a first job can hold the GIL.
        except OSError as error:
            threads.start("stalldog-pulse", partial(self._do_without, describe(error)))
        else:
            threads.start("stalldog-pulse", self._run)

    def _run(self) -> None:
        short_lives = 0
        while short_lives < _MOST_SHORT_LIVES:
            started_at = time.monotonic()
            with contextlib.suppress(OSError):
                if not self._pipes:
                    self._spawn()
                self._serve_helper()
            self._bury()
            short_lives = short_lives + 1 if time.monotonic() - started_at < _SHORT_LIFE_S else 0
            threads.sleep(PULSE_S)
        self._do_without("it keeps ending")

    def _serve_helper(self) -> None:
        """Until it has gone."""
        asks, poll, reported_at = self._pipes[0], threads.poll(), -math.inf
        poll.register(asks, select.POLLIN)
        while True:
            asked = poll.poll(PULSE_S * 1000)
            self._pulse()
            if asked and not posix.read(asks, 65536):
                return
            if asked or time.monotonic() - reported_at > _REPORT_EVERY_S:
                health, reported_at = None, self._pulse()
                with self._problems.of("the health report"):
                    health = self._health()
                if health:
                    self._send(health)
                self._pulse()

    def _pulse(self) -> float:
        """After each call that lets go of the GIL, since to get it back may take a whole hold."""
        memory, now = self._memory, time.monotonic()
        if late := now - memory.pulse_at > 2 * PULSE_S:
            memory.starved_at = now
        memory.pulse_at = now
        self._on_pulse(late)
        return now

    def _do_without(self, why: str) -> None:
        advice = "so a job that holds the GIL will silence this process"
        log.warning("stalldog: cannot run its helper process (%s), %s", why, advice)
        if self._listener:
            document = lambda: json.loads(json.dumps(self._health(), default=vars))  # noqa: E731
            Server(self._listener, partial(routes.answer, document))
        while True:
            self._pulse()
            threads.sleep(PULSE_S)

    def _spawn(self) -> None:
        python = _interpreter()
        with no_fork:
            (asks, asking), (incoming, outgoing) = posix.pipe(), posix.pipe()
            self._pipes = [asks, outgoing]
            try:
                files = [incoming, asking, self._memory_file]
                files += [self._listener.fileno()] if self._listener else []
                copies = {file: max(files) + 3 + n for n, file in enumerate(files)}
                flags = "-ISB" if sys.dont_write_bytecode else "-IS"
                arguments = [Path(__file__).parents[2], os.getpid(), *copies.values()]
                self._pid = posix.posix_spawn(
                    python,
                    [python, flags, "-c", _PROGRAM, *map(str, arguments)],
                    os.environ,
                    file_actions=[
                        *((os.POSIX_SPAWN_DUP2, *pair) for pair in copies.items()),
                        *((os.POSIX_SPAWN_OPEN, it, os.devnull, os.O_RDWR, 0) for it in (0, 1)),
                    ],
                    setsigmask=_IGNORED,
                )
            finally:
                posix.close(incoming)
                posix.close(asking)
        self._send(self._greeting)

    def _send(self, value: object) -> None:
        line = memoryview(json.dumps(value, default=vars).encode() + b"\n")
        while line:
            line = line[posix.write(self._pipes[1], line) :]

    def _bury(self) -> None:
        self._close_pipes()
        if self._pid:
            with contextlib.suppress(ChildProcessError):  # The app has reaped it.
                posix.waitpid(self._pid, 0)
        self._pid = 0

    def _close_pipes(self) -> None:
        with no_fork:
            while self._pipes:
                with contextlib.suppress(OSError):
                    posix.close(self._pipes.pop())

    def _disown(self) -> None:
        """A forked child has none of our threads, and must not keep the port from our successor."""
        self._close_pipes()
        self._memory.leave()
        if self._listener:
            self._listener.close()


def _listen(settings: Settings) -> socket.socket | None:
    try:
        return listen(settings.health_host, settings.health_port)
    except OSError as error:
        if "HEALTH_PORT" in settings.required:
            raise ConfigError(f"HEALTH_PORT: {error}; choose another port") from None
        advice = "so no watchdog sees this process; set WATCHDOG_HEALTH_PORT to a free port"
        log.warning("stalldog: going on without a health port: %s, %s", error, advice)
        return None


def _interpreter() -> str:
    """Under uWSGI, or in a bundled app, `sys.executable` is the app itself."""
    if Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        return sys.executable
    return f"{sys.base_exec_prefix}/bin/python{sys.version_info[0]}.{sys.version_info[1]}"
