"""Keeps the helper process running, and gives it the health port, a pulse and health documents."""

from __future__ import annotations

import json
import math
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from .. import log, threads
from ..contract import Health
from ..frames import own_code
from ..frames.listing import encode
from ..helper import routes
from ..helper.shared_memory import PULSE_S, SharedMemory
from ..helper.surroundings import Surroundings
from ..serve import Server
from ..settings import Settings
from ..stacks import Stack, Stacks
from ..text import describe
from .files import OwnFile
from .health_port import HealthPort
from .heartbeat import Heartbeat
from .helper_process import HelperProcess
from .problems import Problems
from .stack_reader import FAMILY
from .stack_server import serve_stacks

_REPORT_EVERY_S = 2.0
_SHORT_LIFE_S = 5.0
_MOST_SHORT_LIVES = 3


class HelperLink:
    def __init__(
        self,
        port: HealthPort,
        memory: SharedMemory,
        problems: Problems,
        health: Callable[[], Health],
        stacks: Callable[[], tuple[Stack, ...]],
        on_pulse: Callable[[float | None], object],
    ) -> None:
        """If a pulse is late, `on_pulse` is told the time of the one before."""
        self._port = port
        self._memory = memory
        self._problems = problems
        self._health = health
        self._stacks = stacks
        self._notes: object = None
        self._on_pulse = on_pulse
        self._helper = HelperProcess()

    def start(self, settings: Settings, heartbeat: Heartbeat, place: dict[str, Any]) -> None:
        """`place` is what `Surroundings` takes."""
        self._greeting: dict[str, Any] = {
            "path": [os.path.abspath(it) for it in sys.path],
            "settings": settings,
            "place": place,
            "boot_id": heartbeat.boot_id,
            "beat": heartbeat.stand_in(),
            "family": FAMILY,
        }
        serve_stacks(self._stacks)
        os.register_at_fork(after_in_child=self._disown)
        try:
            self._memory_file = OwnFile(self._memory.share())
            self._spawn()  # Before a first job can hold the GIL.
        except OSError as error:
            threads.start("stalldog-pulse", partial(self._do_without, describe(error)))
        else:
            threads.start("stalldog-pulse", self._run)

    def _run(self) -> None:
        short_lives, why = 0, ""
        while short_lives < _MOST_SHORT_LIVES:
            started_at = time.monotonic()
            try:
                if not self._helper.pid:
                    self._spawn()
                self._serve_helper()
            except Exception as error:
                why = describe(error)
            self._helper.end()
            short_lives = short_lives + 1 if time.monotonic() - started_at < _SHORT_LIFE_S else 0
            threads.sleep(PULSE_S)
        self._do_without(why)

    def _spawn(self) -> None:
        self._helper.spawn([self._memory_file, *self._port.listeners])
        self._helper.send(self._greeting)
        self._notes = None
        self._report()

    def _serve_helper(self) -> NoReturn:
        reported_at = -math.inf
        while True:
            asked = self._helper.wait_for_question(PULSE_S)
            self._pulse()
            if asked:
                self._helper.take_question()
            if asked or time.monotonic() - reported_at > _REPORT_EVERY_S:
                reported_at = self._pulse()
                self._report()
                self._pulse()

    def _report(self) -> None:
        health = None
        with self._problems.of("the health report"):
            health = self._health()
        if health:
            self._helper.send(health)
        # The helper needs these to read the stacks while the GIL is held, and cannot ask then.
        notes = {"threads": threads.native_ids(), "packages": sorted(own_code.declared)}
        if notes != self._notes:
            self._notes = notes
            self._helper.send({"notes": notes})

    def _pulse(self) -> float:
        """After each call that lets go of the GIL, since to get it back may take a whole hold."""
        memory, now, before = self._memory, time.monotonic(), self._memory.pulse_at
        if late := now - before > 2 * PULSE_S:
            memory.starved_at = now
        memory.pulse_at = now
        with self._problems.of("the watch on the GIL"):
            self._on_pulse(before if late else None)
        return now

    def _do_without(self, why: str) -> None:
        advice = "so a job that holds the GIL will silence this process"
        log.warning("stalldog: cannot run its helper process (%s), %s", why, advice)
        self._helper.end()
        with self._problems.of("serving the health port"):
            if not all(file.is_open for file in self._port.listeners):
                self._port.open()
            surroundings = Surroundings(**self._greeting["place"])
            answer = partial(routes.answer, self._document, self._encoded_stacks, surroundings)
            for file in self._port.listeners:
                listener = threads.unpatched("socket", "socket")(fileno=os.dup(file.number))
                os.register_at_fork(after_in_child=listener.close)
                Server(listener, answer)
        while True:
            self._pulse()
            threads.sleep(PULSE_S)

    def _document(self) -> routes.Document:
        document: routes.Document = json.loads(json.dumps(self._health(), default=vars))
        return document

    def _encoded_stacks(self) -> bytes:
        return encode(Stacks(self._greeting["boot_id"], self._stacks()))

    def _disown(self) -> None:
        """A forked child has none of our threads."""
        self._helper.close_pipes()
        self._memory.leave()
