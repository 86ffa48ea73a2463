"""The local ports of this process's TCP connections, and of its children's."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from .. import threads

_ESTABLISHED = "01"
_MOST_SHOWN = 2000
_REST_S = 1.0


class Ports:
    """On a busy host they take a second to read, which no answer and no tick may wait for."""

    def __init__(self) -> None:
        self.latest: tuple[int, ...] = ()
        self._wanted: threads.Signal | None = None

    def refresh(self) -> None:
        if self._wanted is None:
            wanted = threads.Signal()
            threads.start("stalldog-ports", lambda: self._keep_reading(wanted))
            self._wanted = wanted
        self._wanted.send()

    def _keep_reading(self, wanted: threads.Signal) -> None:
        while wanted.wait():
            self.latest = tuple(own_ports()[:_MOST_SHOWN])
            threads.sleep(_REST_S)


def own_ports() -> list[int]:
    sockets = set(_open_files(str(os.getpid())))
    rows = [line.split() for path in glob("/proc/self/net/tcp*") for line in _lines(path)]
    return [
        int(row[1].rpartition(":")[2], 16)
        for row in rows
        if row[3] == _ESTABLISHED and f"socket:[{row[9]}]" in sockets
    ]


def _open_files(pid: str) -> Iterator[str]:
    for link in glob(f"/proc/{pid}/fd/*"):
        with contextlib.suppress(OSError):  # It has just been closed.
            yield os.readlink(link)
    for path in glob(f"/proc/{pid}/task/*/children"):
        for child in " ".join(_lines(path)).split():
            yield from _open_files(child)


def _lines(path: str) -> list[str]:
    try:
        return Path(path).read_text().splitlines()
    except OSError:
        return []
