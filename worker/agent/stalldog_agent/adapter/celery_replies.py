"""How each of Kombu's transports shows that the consumer's own connection gets replies.

One of these serves one connection. It is made, and its `ask` is called, on the loop that fetches.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable
from queue import Empty
from typing import Any, Union

from ..contract import WaitList
from .broker import rabbit_wait_lists
from .celery_wait_lists import RedisWaitLists

TURN_S = 1.0

_FLOW, _FLOW_OK, _CHANNEL_CLOSE = (20, 20), (20, 21), (20, 40)
_CANCEL, _DELIVER = (60, 30), (60, 60)
_WIDEST_WINDOW = 0xFFFF
"""Celery lifts the limit beyond this."""


class RedisReplies:
    """Each answer to a BRPOP, empty or not."""

    silent_while_full = True
    """Kombu does not fetch while the prefetch window is full."""

    def __init__(self, consumer: Any, fetched: Callable[[], None]) -> None:
        task_consumer = consumer.task_consumer
        self._channel = channel = task_consumer.channel
        self._consumer = task_consumer
        self._wait_lists = RedisWaitLists()
        read = channel.handlers["BRPOP"]
        fixed = inspect.signature(channel._brpop_start).parameters["timeout"].default
        self.every_s = float(getattr(channel, "brpop_timeout", fixed) or 0)  # Since Kombu 5.6.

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
    def fetches(self) -> bool:
        """Has it a queue to ask? Broadcasts come with no asking."""
        return bool(self._consumer._active_tags.keys() - self._channel.active_fanout_queues)

    @property
    def window(self) -> int:
        return int(self._channel.qos.prefetch_count)

    @property
    def window_is_full(self) -> bool:
        return not self._channel.qos.can_consume()

    @property
    def shares_window(self) -> bool:
        """With a consumer of the app's own, or a rule such as `worker_disable_prefetch`."""
        has_rule = "can_consume" in vars(self._channel.qos)
        return has_rule or len(self._channel._consumers) > len(self._consumer._active_tags)

    def ask(self) -> None:
        """Kombu does."""

    def wait_lists(self, batch: Any, queues: Iterable[str]) -> Iterable[WaitList]:
        channel, prefix = self._channel, self._channel.global_keyprefix
        keys = {
            queue: [prefix + channel._q_for_pri(queue, step) for step in channel.priority_steps]
            for queue in queues
            if queue not in channel._fanout_queues
        }
        return self._wait_lists.read(batch, keys)


class RabbitReplies:
    """Each delivery, and the answer to a `channel.flow` that changes nothing.

    RabbitMQ answers that on the channel that consumes, whatever its heartbeat and its prefetch
    window. Celery never sends it, so no request of its own can take our answer for its own.
    """

    every_s = TURN_S
    silent_while_full = False

    def __init__(self, consumer: Any, fetched: Callable[[], None]) -> None:
        self._consumer = consumer.task_consumer
        self._channel = consumer.task_consumer.channel
        self._qos = consumer.qos
        self._send = self._channel.send_method
        self._fetched = fetched
        self._unacked: set[int] = set()
        self._asked = self._cancelled = False
        listeners = self._channel._callbacks
        self._deliver = listeners[_DELIVER]
        for end in _CANCEL, _CHANNEL_CLOSE:
            listeners[end] = self._noting_the_end(listeners[end])
        listeners[_DELIVER], listeners[_FLOW_OK] = self._on_delivery, self._on_answer
        self._note_acks()

    @property
    def fetches(self) -> bool:
        return bool(self._consumer._active_tags)

    @property
    def window(self) -> int:
        return int(self._qos.value)

    @property
    def window_is_full(self) -> bool:
        return 0 < self.window <= min(len(self._unacked), _WIDEST_WINDOW)

    @property
    def shares_window(self) -> bool:
        return len(self._channel.callbacks) > len(self._consumer._active_tags)

    def ask(self) -> None:
        if not (self._asked or self._cancelled):
            self._asked = True
            with contextlib.suppress(Exception):  # Celery's next read meets the same error.
                self._send(_FLOW, "b", (True,))

    def wait_lists(self, link: Any, queues: Iterable[str]) -> Iterable[WaitList]:
        return rabbit_wait_lists(link, queues)

    def _on_answer(self, active: bool) -> None:
        self._asked = False
        self._fetched()

    def _on_delivery(self, consumer_tag: str, tag: int, *arguments: object) -> None:
        """Our answer may be far behind these."""
        self._fetched()
        if consumer_tag not in self._channel.no_ack_consumers:
            self._unacked.add(tag)
        self._deliver(consumer_tag, tag, *arguments)

    def _note_acks(self) -> None:
        channel, unacked = self._channel, self._unacked
        ack, reject = channel.basic_ack, channel.basic_reject

        def basic_ack(delivery_tag: int, multiple: bool = False, *more: Any, **kw: Any) -> object:
            unacked.discard(delivery_tag)
            if multiple:
                unacked.difference_update([it for it in list(unacked) if it < delivery_tag])
            return ack(delivery_tag, multiple, *more, **kw)

        def basic_reject(delivery_tag: int, *more: object, **options: object) -> object:
            unacked.discard(delivery_tag)
            return reject(delivery_tag, *more, **options)

        channel.basic_ack, channel.basic_reject = basic_ack, basic_reject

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
