"""Delayed messages that are due, and that no worker has moved to their queue."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from typing import Any

_SEARCH_EVERY_S = 3.0
_MOST_FOLLOWED = 200

Late = tuple[int, "float | None"]


class LateOnRedis:
    """One may lie behind a full prefetch window, or with a worker that has forgotten it."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._cursor = "0"
        self._searched_at = -math.inf
        self._due_ms: dict[str, int] = {}

    def read(self, redis: Any, delayed: int) -> Late:
        from ..clients.connect import run_script

        searches = time.monotonic() - self._searched_at >= _SEARCH_EVERY_S
        if not delayed:
            self._due_ms.clear()
        if not (self._due_ms or (delayed and searches)):
            return 0, None
        known = self._cursor if searches else "", round(time.time() * 1000), *self._due_ms
        cursor, now_ms, gone, due = run_script(redis, "dramatiq_late", [self._key], *known)
        if searches:
            self._cursor, self._searched_at = cursor, time.monotonic()
        found = {**self._due_ms, **dict(zip(due[::2], due[1::2]))}
        left = sorted((ms, id) for id, ms in found.items() if id not in gone)[:_MOST_FOLLOWED]
        self._due_ms = {id: ms for ms, id in left}
        return late_among(self._due_ms.values(), now_ms)


def late_among(due_ms: Iterable[float], now_ms: float) -> Late:
    late = [it for it in due_ms if it < now_ms]
    return len(late), round((now_ms - max(0, min(late))) / 1000, 3) if late else None
