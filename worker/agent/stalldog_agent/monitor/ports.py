"""The local ports of this process's TCP connections, and of its children's."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from glob import glob
from pathlib import Path

_ESTABLISHED = "01"
_MOST_SHOWN = 2000
_REST_S = 1.0


class Ports:
    """On a busy host they take a second to read, which no answer and no tick may wait for."""

    def __init__(self) -> None:
        self.latest: tuple[int, ...] = ()
        self._reader: threading.Thread | None = None

    def refresh(self) -> None:
        if self._reader is None or not self._reader.is_alive():
            self._reader = threading.Thread(target=self._read, name="stalldog-ports", daemon=True)
            self._reader.start()

    def _read(self) -> None:
        self.latest = tuple(own_ports()[:_MOST_SHOWN])
        time.sleep(_REST_S)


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
