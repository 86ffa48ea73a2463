"""Makes Dramatiq's consumers tell of replies. Each is one thread's loop on one queue."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any, Protocol

_ASK_EVERY_S = 0.5


def is_for_delays(queue: str) -> bool:
    return queue.endswith(".DQ")


def is_undecodable(error: BaseException | None) -> bool:
    return type(error).__name__ == "DecodeError"


class Listener(Protocol):
    def heard(self, queue: str) -> None: ...

    def failed(self, queue: str, error: Exception) -> None: ...

    def hook(self) -> contextlib.AbstractContextManager[None]: ...

    def progress(self) -> object:
        """Differs from call to call while jobs run, start, or wait for a thread."""


class Heard:
    """Stands in for the consumer, which does all the work."""

    def __init__(self, consumer: Any, queue: str, listener: Listener) -> None:
        self._consumer = consumer
        self._queue = queue
        self._listener = listener
        self.ack = consumer.ack  # Each job needs it, and `__getattr__` is slow.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._consumer, name)

    def __iter__(self) -> Heard:
        return self

    def __next__(self) -> object:
        try:
            message = next(self._consumer)
        except Exception as error:
            self._listener.failed(self._queue, error)
            raise
        if message is not None:
            self._listener.heard(self._queue)
        else:
            with self._listener.hook():
                self._came_back_empty()
        return message

    def _came_back_empty(self) -> None:
        raise NotImplementedError


class HeardOnRedis(Heard):
    """It has asked Redis and got nothing, unless its prefetch window is full."""

    _progress: object = None

    def _came_back_empty(self) -> None:
        consumer, before = self._consumer, self._progress
        self._progress = self._listener.progress()
        asked = consumer.outstanding_message_count < consumer.prefetch
        # Delayed messages may fill the window for days. Others stay only if the threads are stuck.
        if asked or is_for_delays(self._queue) or self._progress != before:
            self._listener.heard(self._queue)


class HeardOnRabbit(Heard):
    """Coming back empty is only a timer, so it sends a `channel.flow` that changes nothing."""

    _asked_at: float | None = 0.0
    """None while the answer is awaited."""

    def __init__(self, consumer: Any, queue: str, listener: Listener) -> None:
        """It rejects a message that it cannot decode, and tells no middleware."""
        super().__init__(consumer, queue, listener)
        reject: Any = getattr(consumer, "_nack", None)

        def nack(*arguments: object, **options: object) -> object:
            if isinstance(error := sys.exc_info()[1], Exception) and is_undecodable(error):
                listener.failed(queue, error)
            return reject(*arguments, **options)

        if reject:
            consumer._nack = nack

    def _came_back_empty(self) -> None:
        channel, now = self._consumer.channel, time.monotonic()
        if self._asked_at is None or now - self._asked_at < _ASK_EVERY_S or not channel.is_open:
            return
        # The public `flow` would wait for the answer, and hold up acknowledgements meanwhile.
        flow: Callable[..., object] = channel._impl.flow
        self._asked_at = None
        flow(True, callback=lambda _: self._on_answer(now))

    def _on_answer(self, asked_at: float) -> None:
        self._asked_at = asked_at
        self._listener.heard(self._queue)
