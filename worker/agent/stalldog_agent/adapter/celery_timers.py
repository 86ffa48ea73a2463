"""The tasks that wait on Celery's timer, for their ETA or for a rate limit."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from celery.worker.request import Request
from kombu.utils.limits import TokenBucket

_STUCK_AFTER_S = 5.0


class _Eta:
    __slots__ = ("at", "entry")

    def __init__(self, at: float) -> None:
        self.at = at
        self.entry: Any = None


class Timers:
    """It costs nothing for a task with no ETA. Any thread may read it."""

    def __init__(self, timer: Any) -> None:
        self._queue = getattr(timer, "schedule", timer)._queue
        self._head: Any = None
        self._moved_at = self._behind_at = -math.inf
        self.etas: dict[Any, _Eta] = {}
        """By request, until the timer fires. So it also has those that the timer has lost."""
        call_at = timer.call_at

        def note(eta: Any, call: Any, args: Any = (), *more: object, **options: object) -> object:
            if not (args and isinstance(args[0], Request) and isinstance(eta, float)):
                return call_at(eta, call, args, *more, **options)
            record = self.etas[args[0]] = _Eta(max(eta, time.monotonic()))
            record.entry = call_at(eta, self._forgetting(call), args, *more, **options)
            return record.entry

        timer.call_at = note

    @property
    def is_stuck(self) -> bool:
        """As of the last call of `due`."""
        head = self._head
        return bool(head) and time.monotonic() - max(head.eta, self._moved_at) > _STUCK_AFTER_S

    def due(self) -> dict[Any, float]:
        """Since when each has had nothing before it. Kombu may fire only ten timers a second."""
        now, due = time.monotonic(), {}
        for request, eta in self.etas.copy().items():
            if eta.at <= now:
                if request.acknowledged or getattr(eta.entry, "canceled", False):
                    self.etas.pop(request, None)
                else:
                    due[request] = eta.at
        head = next(iter(self._queue[:1]), None) if isinstance(self._queue, list) else None
        if head is not self._head:
            self._head, self._moved_at = head, now
            if head and head.eta <= min(due.values(), default=-math.inf):
                self._behind_at = now
        return {request: max(at, self._behind_at) for request, at in due.items()}

    def rate_limited(self) -> Iterator[Any]:
        """Only those that a timer will let go. It also has the buckets of a limit since changed."""
        seen = set()
        for scheduled in list(self._queue):
            bucket = next(iter(scheduled.entry.args), None)
            if isinstance(bucket, TokenBucket) and bucket not in seen:
                seen.add(bucket)
                yield from (request for request, _ in list(bucket.contents))

    def _forgetting(self, call: Callable[..., object]) -> Callable[..., object]:
        def fall_due(request: Any, *arguments: object, **options: object) -> object:
            self.etas.pop(request, None)
            return call(request, *arguments, **options)

        return fall_due
