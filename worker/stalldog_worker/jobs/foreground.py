"""Back-pressure: background jobs get fewer slots while the process is busy with requests."""

import math
import threading
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from stalldog_agent.values import ConfigError, as_count, setting

Asgi = Callable[[MutableMapping[str, Any], Any, Any], Awaitable[None]]


class Foreground:
    """Counts foreground work: put each piece in `with foreground:`, on any thread.

    `pool` is how much of it the process can do at once. From `threshold` pieces on, each queue has
    `level` slots instead of all that it may have.
    """

    def __init__(
        self, pool: int, *, threshold: int | None = None, level: int | None = None
    ) -> None:
        pool = setting("pool", as_count, pool)
        threshold = math.ceil(2 * pool / 3) if threshold is None else threshold
        self._threshold = setting("threshold", as_count, threshold)
        if self._threshold > pool:
            raise ConfigError(f"threshold: cannot use {threshold}: the pool has only {pool}")
        self._level = level and setting("level", as_count, level)
        self._lock = threading.Lock()
        self._busy = 0
        self.on_change: Callable[[], object] = lambda: None

    def slots(self, ceiling: int) -> int:
        if self._busy < self._threshold:
            return ceiling
        level = ceiling // 2 if self._level is None else self._level
        return min(max(level, 2), ceiling)

    def middleware(self, app: Asgi) -> Asgi:
        """Wrap an ASGI app, so that each HTTP request is foreground work."""

        async def counted(scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
            if scope["type"] != "http":  # A WebSocket or the lifespan is open, and mostly idle.
                return await app(scope, receive, send)
            with self:
                await app(scope, receive, send)

        return counted

    def __enter__(self) -> None:
        self._count(+1)

    def __exit__(self, *_: object) -> None:
        self._count(-1)

    async def __aenter__(self) -> None:
        self._count(+1)

    async def __aexit__(self, *_: object) -> None:
        self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            was_pressed = self._busy >= self._threshold
            self._busy += change
            crossed = was_pressed != (self._busy >= self._threshold)
        if crossed:
            self.on_change()
