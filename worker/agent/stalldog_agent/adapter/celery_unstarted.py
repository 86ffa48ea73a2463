"""The tasks that Celery has fetched, that are due, and that have not begun."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from celery.worker import state
from celery.worker.request import Request

from .celery_timers import Timers

_REST_FOR_EACH_S = 2e-5
"""A worker with no prefetch limit may hold a whole queue, which is then read less often."""


class Pool(Protocol):
    @property
    def slots(self) -> int: ...

    def look(self) -> None:
        """Bring the meter's jobs up to date."""

    def has_begun(self, request: Any) -> bool: ...

    def startable_since(self, waiting: Mapping[Any, float]) -> float | None:
        """Given when each request began to wait, since when one of them has had a free slot."""

    def runners(self) -> Iterable[object]: ...

    def wake_children(self) -> None: ...

    def end_children(self) -> None: ...


class Unstarted:
    def __init__(self, pool: Pool, timers: Timers) -> None:
        self.count = 0
        self.since: float | None = None
        self._pool = pool
        self._timers = timers
        self._seen_at: dict[weakref.ref[Any], float] = {}
        self._next_at = -math.inf

    def look(self) -> None:
        now, seen_at = time.monotonic(), self._seen_at
        if now < self._next_at:
            return
        reserved = (it for it in members(state.reserved_requests) if not self._pool.has_begun(it))
        waiting = {it: seen_at.get(weakref.ref(it), now) for it in reserved}
        self._seen_at = {weakref.ref(it): at for it, at in waiting.items()}
        self._next_at = now + (len(waiting) + len(self._timers.etas)) * _REST_FOR_EACH_S
        waiting.update(self._timers.due())
        self.count, self.since = len(waiting), self._pool.startable_since(waiting)


def members(requests: Any) -> list[Any]:
    """Of one of Celery's weak sets, in a single step, since its loop may be changing it."""
    return [request for reference in requests.data.copy() if (request := reference())]


def request_of(callback: object) -> Any:
    """None for a job that another package gives to the pool, such as a batch."""
    request = getattr(callback, "__self__", None)
    return request if isinstance(request, Request) else None
