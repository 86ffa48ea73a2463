"""What differs between Dramatiq's brokers: where they are, and how their queues are read."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from ..clients.rabbitmq import RabbitLink
from ..contract import WaitList
from ..monitor.probe import TIMEOUT_S
from .broker import Address, rabbit_wait_lists
from .dramatiq_consumers import HeardOnRabbit, HeardOnRedis
from .redis_address import address_of_client


class OnRedis:
    heard = HeardOnRedis

    def __init__(self, broker: Any) -> None:
        self._broker = broker
        self.address = address_of_client(broker.client)

    def wait_lists(self, redis: Any, queues: Sequence[str]) -> Iterator[WaitList]:
        pipeline = redis.pipeline(transaction=False)
        for queue in queues:
            pipeline.llen(f"{self._broker.namespace}:{queue}")
        for queue, waiting in zip(queues, pipeline.execute()):
            yield WaitList(queue=queue[:256], waiting=waiting)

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

    def __init__(self, broker: Any) -> None:
        from ..clients.rabbitmq_pika import PikaSession

        given = broker.parameters
        servers = given if isinstance(given, (list, tuple)) else [given]
        links = [partial(RabbitLink, partial(PikaSession, it, TIMEOUT_S)) for it in servers]
        self.address: Address | None = Address(repr(servers), links)

    def wait_lists(self, link: Any, queues: Sequence[str]) -> Iterable[WaitList]:
        return rabbit_wait_lists(link, queues)

    def put_back(self, messages: Mapping[str, Sequence[Any]]) -> None:
        """RabbitMQ does, as the connection ends."""


def known_broker(broker: Any) -> OnRedis | OnRabbit | None:
    """By what is loaded, since each module imports a client that the app may not have."""
    for module, name, kind in (
        ("dramatiq.brokers.redis", "RedisBroker", OnRedis),
        ("dramatiq.brokers.rabbitmq", "RabbitmqBroker", OnRabbit),
    ):
        if isinstance(broker, getattr(sys.modules.get(module), name, ())):
            return kind(broker)
    return None
