"""What differs between Dramatiq's brokers: where they are, and how their queues are read."""

from __future__ import annotations

import copy
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..clients.rabbitmq import RabbitLink
from ..contract import WaitList
from ..monitor.probe import TIMEOUT_S
from .broker import Address, rabbit_wait_lists
from .dramatiq_consumers import HeardOnRabbit, HeardOnRedis
from .dramatiq_delays import LateOnRedis, late_among
from .redis_address import address_of_client


class OnRedis:
    heard = HeardOnRedis

    def __init__(self, worker: Any) -> None:
        self._broker = broker = worker.broker
        self._late: dict[str, LateOnRedis] = {}
        self._heads: dict[str, tuple[object, float]] = {}
        self.address = address_of_client(broker.client)

    def wait_lists(self, batch: Any, queues: Sequence[str]) -> Iterator[WaitList]:
        def ask(key: str) -> Any:
            return batch.ask_all([("LLEN", key), ("LINDEX", key, 0), ("HLEN", f"{key}.DQ.msgs")])

        asked = [(queue, ask(f"{self._broker.namespace}:{queue}")) for queue in queues]
        return (self._wait_list(batch.client, queue, *answer()) for queue, answer in asked)

    def _wait_list(
        self, redis: Any, queue: str, waiting: int, head: object, delayed: int
    ) -> WaitList:
        delays = f"{self._broker.namespace}:{queue}.DQ.msgs"
        late, late_s = self._late.setdefault(queue, LateOnRedis(delays)).read(redis, delayed)
        return WaitList(queue[:256], waiting, self._age_s(queue, head), late=late, late_s=late_s)

    def _age_s(self, queue: str, head: object) -> float | None:
        """Since it came to the head. A message's own time would count its delays and retries."""
        now, known = time.monotonic(), self._heads.get(queue)
        if not known or known[0] != head:
            known = self._heads[queue] = head, now
        return None if head is None else round(now - known[1], 3)

    def put_back(self, messages: Mapping[str, Sequence[Any]]) -> None:
        """With Dramatiq's own script, over a new connection."""
        if not (self.address and messages):
            return
        twin = copy.copy(self._broker)
        twin.client = client = self.address.servers[0]()
        twin.scripts = {
            name: client.register_script(it.script) for name, it in twin.scripts.items()
        }
        for queue, held in messages.items():
            twin.consume(queue).requeue(held)


class OnRabbit:
    heard = HeardOnRabbit

    def __init__(self, worker: Any) -> None:
        from ..clients.rabbitmq_pika import PikaSession

        self._consumers = worker.consumers
        given = worker.broker.parameters
        servers = given if isinstance(given, (list, tuple)) else [given]
        links = [partial(RabbitLink, partial(PikaSession, it, TIMEOUT_S)) for it in servers]
        self.address: Address | None = Address(repr(servers), links)

    def wait_lists(self, link: Any, queues: Sequence[str]) -> Iterator[WaitList]:
        """RabbitMQ shows no message, so only those that this worker holds can be late."""
        for wait_list in rabbit_wait_lists(link, queues):
            consumer = self._consumers.get(f"{wait_list.queue}.DQ")
            held = list(consumer.delay_queue.queue) if consumer else []
            due_ms = (it[0] if isinstance(it, tuple) else it.priority for it in held)
            late, late_s = late_among(due_ms, time.time() * 1000)
            yield replace(wait_list, late=late, late_s=late_s)

    def put_back(self, messages: Mapping[str, Sequence[Any]]) -> None:
        """RabbitMQ does, as the connection ends."""


def known_broker(worker: Any) -> OnRedis | OnRabbit | None:
    """By what is loaded, since each module imports a client that the app may not have."""
    for module, name, kind in (
        ("dramatiq.brokers.redis", "RedisBroker", OnRedis),
        ("dramatiq.brokers.rabbitmq", "RabbitmqBroker", OnRabbit),
    ):
        if isinstance(worker.broker, getattr(sys.modules.get(module), name, ())):
            return kind(worker)
    return None
