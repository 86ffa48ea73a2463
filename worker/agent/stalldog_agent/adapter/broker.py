"""The broker that a library fetches from, reached over a connection of our own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ..clients.outages import may_pass, sorting_errors
from ..clients.rabbitmq import RabbitLink
from ..contract import WaitList
from ..monitor.probe import Probe
from ..monitor.problems import Problems
from ..urls import is_sentinel_url
from ..wire import DEFAULT_NAMESPACE, Keys

_CHECK_EVERY_S = 1.0


@dataclass(frozen=True)
class Address:
    key: str = field(repr=False)
    """The same for loops that can share a probe."""
    servers: Sequence[Callable[[], Any]]
    """Each makes a Redis client or a `RabbitLink`, with no I/O. Any one of them will do."""
    redis_url: str | None = field(default=None, repr=False)
    """Of a Redis that a URL can stand for, which may then carry the watchdog's orders."""


class Broker:
    def __init__(self, name: str, address: Address, problems: Problems) -> None:
        self.probe = Probe(name, self._check, _CHECK_EVERY_S, problems)
        self.readers: list[tuple[str, Callable[[Any], Iterable[WaitList]]]] = []
        self.wait_lists: tuple[WaitList, ...] = ()
        self._problems = problems
        self._clients = [make() for make in address.servers]
        self._connected = False

    def _check(self) -> None:
        # What has killed the worker's connection may have killed ours. That is no outage.
        tries_left = len(self._clients) + self._connected
        while True:
            tries_left -= 1
            was_connected, self._connected = self._connected, False
            try:
                self._read(self._clients[0])
            except Exception as error:
                if not was_connected:
                    self._clients.append(self._clients.pop(0))
                if not (tries_left and may_pass(error)):
                    self.wait_lists = ()
                    raise
            else:
                self._connected = True
                return

    def _read(self, client: Any) -> None:
        found: dict[str, WaitList] = {}
        if isinstance(client, RabbitLink):
            client.ping()
        else:
            _ping_redis(client)
        for queue, read in self.readers:
            with self._step(f"reading the wait list of {queue}", client):
                found.update((it.queue, it) for it in read(client))
        self.wait_lists = tuple(found.values())

    def _step(self, task: str, client: Any) -> AbstractContextManager[None]:
        if isinstance(client, RabbitLink):
            return nullcontext()
        return self._problems.of_step(task, client)


def _ping_redis(redis: Any) -> None:
    from redis.exceptions import NoPermissionError

    with sorting_errors(redis):
        redis.ping()
        with suppress(NoPermissionError):  # It writes nothing, and a full Redis still refuses it.
            redis.set(Keys(DEFAULT_NAMESPACE).nothing, "", xx=True)


def rabbit_wait_lists(link: RabbitLink, queues: Iterable[str]) -> Iterable[WaitList]:
    counts = ((queue, link.waiting(queue)) for queue in queues)
    return [WaitList(queue[:256], waiting) for queue, waiting in counts if waiting is not None]


def same_server(url: str, other: str) -> bool:
    def address(text: str) -> object:
        parts = urlsplit(text)
        if is_sentinel_url(text):
            return text
        return parts.path if parts.scheme == "unix" else (parts.hostname, parts.port or 6379)

    return address(url) == address(other)
