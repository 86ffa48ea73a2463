"""How each of Kombu's transports shows that the consumer's own connection gets replies.

One of these serves one connection. It is made, and its `turn` is called, on the loop that fetches.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from queue import Empty
from typing import Any, Union

from ..contract import WaitList
from .broker import rabbit_wait_lists

TURN_S = 1.0

_FLOW, _FLOW_OK, _CHANNEL_CLOSE = (20, 20), (20, 21), (20, 40)
_CANCEL, _DELIVER = (60, 30), (60, 60)


class RedisReplies:
    """Each answer to a BRPOP, empty or not."""

    def __init__(self, task_consumer: Any, fetched: Callable[[], None]) -> None:
        self._channel = channel = task_consumer.channel
        self._keys: dict[str, list[str]] = {}
        read = channel.handlers["BRPOP"]
        fixed = inspect.signature(channel._brpop_start).parameters["timeout"].default
        self.every_s = float(getattr(channel, "brpop_timeout", fixed) or 0)  # Since Kombu 5.6.
        self.turn()

        def read_reply(**options: object) -> object:
            try:
                delivered = read(**options)
            except Empty:
                fetched()
                raise
            fetched()
            return delivered

        channel.handlers["BRPOP"] = read_reply

    @property
    def has_queues(self) -> bool:
        return bool(self._keys)

    @property
    def withheld(self) -> bool:
        """Does Kombu leave off fetching, for a full prefetch window?"""
        return not self._channel.qos.can_consume()

    def turn(self) -> None:
        channel, prefix = self._channel, self._channel.global_keyprefix
        self._keys = {
            queue: [prefix + channel._q_for_pri(queue, step) for step in channel.priority_steps]
            for queue in channel.active_queues
        }

    def wait_lists(self, redis: Any) -> Iterator[WaitList]:
        for queue, keys in self._keys.items():
            pipeline = redis.pipeline(transaction=False)
            for key in keys:
                pipeline.llen(key)
            yield WaitList(queue=queue[:256], waiting=sum(pipeline.execute()))


class RabbitReplies:
    """Each delivery, and the answer to a `channel.flow` that changes nothing.

    RabbitMQ answers that on the channel that consumes, whatever its heartbeat and its prefetch
    window. Celery never sends it, so no request of its own can take our answer for its own.
    """

    every_s = TURN_S
    withheld = False

    def __init__(self, task_consumer: Any, fetched: Callable[[], None]) -> None:
        self._consumer = task_consumer
        self._channel = task_consumer.channel
        self._send = self._channel.send_method
        self._fetched = fetched
        self._queues: list[Any] = []
        self._asked = self._cancelled = False
        listeners = self._channel._callbacks
        self._deliver = listeners[_DELIVER]
        for end in _CANCEL, _CHANNEL_CLOSE:
            listeners[end] = self._noting_the_end(listeners[end])
        listeners[_DELIVER], listeners[_FLOW_OK] = self._on_delivery, self._on_answer

    @property
    def has_queues(self) -> bool:
        return bool(self._queues)

    def turn(self) -> None:
        consumer = self._consumer
        self._queues = [it for it in consumer.queues if consumer.consuming_from(it)]
        if not (self._asked or self._cancelled):
            self._asked = True
            with contextlib.suppress(Exception):  # Celery's next read meets the same error.
                self._send(_FLOW, "b", (True,))

    def wait_lists(self, link: Any) -> Iterable[WaitList]:
        return rabbit_wait_lists(link, [it.name for it in self._queues if not it.exclusive])

    def _on_answer(self, active: bool) -> None:
        self._asked = False
        self._fetched()

    def _on_delivery(self, *arguments: object) -> None:
        """Our answer may be far behind these."""
        self._fetched()
        self._deliver(*arguments)

    def _noting_the_end(self, listener: Callable[..., object]) -> Callable[..., None]:
        """py-amqp raises, and Celery should reconnect. If the error is swallowed, it is deaf."""

        def listen(*arguments: object) -> None:
            try:
                listener(*arguments)
            except Exception:
                self._cancelled = True
                raise

        return listen


Replies = Union[RedisReplies, RabbitReplies]
