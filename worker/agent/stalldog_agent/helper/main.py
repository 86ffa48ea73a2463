"""The helper process's start. The monitor writes it one line of JSON, and then health documents."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import time
from functools import partial
from typing import IO

from .. import threads
from ..serve import Server
from . import gil_watch, routes
from .parent import Parent
from .reports import Reports
from .shared_memory import SharedMemory
from .stand_in import StandIn
from .surroundings import Surroundings


def main() -> None:
    pid, *files = map(int, sys.argv[1:])
    incoming, asking, memory_file, *listening = files
    os.setsid()  # A signal for the app's whole group is not for us: we end when the app has.
    for file in map(int, os.listdir("/dev/fd")):
        if file > 2 and file not in files:
            with contextlib.suppress(OSError):
                os.close(file)
    memory = SharedMemory()
    memory.join(memory_file)
    parent, lines = Parent(pid, memory), os.fdopen(incoming, "rb")
    if not (greeting := lines.readline()):
        return
    told = json.loads(greeting)
    surroundings = Surroundings(**told.pop("place"))
    family = told.pop("family")
    stand_in, reports = StandIn(parent, **told), Reports(parent, asking)
    threads.start("stalldog-reports", partial(_receive, reports, lines))
    stacks = _Stacks(pid, family, told["boot_id"], reports)
    answer = partial(routes.answer, reports.document, stacks.read, surroundings)
    for file in listening:
        Server(socket.socket(fileno=file), answer)
    stand_in.start()
    gil_watch.watch(parent, stand_in.still_may_exit)
    os._exit(0)


class _Stacks:
    """Callers that come together share one look, so that the app pays for only one."""

    def __init__(self, pid: int, family: str, boot_id: str, reports: Reports) -> None:
        self._arguments = pid, family, boot_id, reports
        self._looking = threads.lock()
        self._latest, self._read_at = b"", 0.0

    def read(self) -> bytes:
        asked_at = time.monotonic()
        with self._looking:
            if self._read_at <= asked_at:
                from .app_stacks import read_stacks

                self._latest, self._read_at = read_stacks(*self._arguments), time.monotonic()
            return self._latest


def _receive(reports: Reports, lines: IO[bytes]) -> None:
    reports.receive(line for line in lines if line.endswith(b"\n"))
    os._exit(0)  # At once, since the next process wants the port.
