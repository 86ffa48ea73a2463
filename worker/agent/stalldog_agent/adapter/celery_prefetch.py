"""The tasks that Celery has fetched from Redis and not begun. It costs nothing for each task."""

from __future__ import annotations

import contextlib
from typing import Any

from celery.worker import state

from .celery_timers import Timers
from .celery_unstarted import Pool, members


class Prefetch:
    """Of one connection. Any thread may call it, so it copies what it reads in single steps."""

    def __init__(self, consumer: Any, channel: Any, pool: Pool, timers: Timers) -> None:
        self._consumer = consumer
        self._qos = channel.qos
        self._pool = pool
        self._timers = timers
        self._remembered: list[Any] = []
        self._put_back: set[str] = set()

    def remember(self) -> None:
        """Celery forgets them as its shutdown begins, and restores them only if it ends."""
        self._remembered = list(self._requests().values())

    def names(self) -> list[tuple[str, str]]:
        return [(request.id, request.name) for request in self._requests().values()]

    def put_back(self) -> None:
        """Over a new connection, since the worker's own may be what is wrong with it."""
        if tags := list(self._requests()):
            qos = self._consumer.app.connection_for_read().default_channel.qos
            for tag in reversed(tags):  # So that the oldest is at the head.
                qos.restore_by_tag(tag)
                self._put_back.add(tag)

    def _requests(self) -> dict[str, Any]:
        """By delivery tag, oldest first."""
        with contextlib.suppress(AttributeError):  # A Celery that keeps them elsewhere.
            buckets = filter(None, list(self._consumer.task_buckets.values()))
            requests = [request for bucket in buckets for request, _ in list(bucket.contents)]
            requests += [*self._timers.etas.copy(), *self._timers.rate_limited()]
            waiting = {
                it.message.delivery_tag: it
                for it in (*self._remembered, *members(state.reserved_requests), *requests)
                if not (it.acknowledged or self._pool.has_begun(it))
            }
            held = waiting.keys() - self._qos._dirty - self._put_back
            return {tag: waiting[tag] for tag in list(self._qos._delivered) if tag in held}
        return {}
