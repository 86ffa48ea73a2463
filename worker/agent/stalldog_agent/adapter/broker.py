"""The broker that a library fetches from, reached over a connection of our own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ..clients.outages import may_pass, sorting_errors
from ..clients.rabbitmq import RabbitLink
from ..contract import WaitList
from ..monitor.probe import Probe
from ..monitor.problems import Problems
from ..urls import is_sentinel_url
from ..values import ConfigError
from ..wire import DEFAULT_NAMESPACE, Keys

if TYPE_CHECKING:
    from ..monitor.guest_orders import GuestOrders

_CHECK_EVERY_S = 1.0
_IN_DOUBT_EVERY_S, _CALM_EVERY_S = 0.5, 1.25
"""For the probe that also reads the orders."""

Reader = Callable[[Any], Iterable[WaitList]]


@dataclass(frozen=True)
class Address:
    key: str = field(repr=False)
    """The same for loops that can share a probe."""
    servers: Sequence[Callable[[], Any]]
    """Each makes a Redis client or a `RabbitLink`, with no I/O. Any one of them will do."""
    redis_url: str | None = field(default=None, repr=False)
    """Of a Redis that a URL can stand for, which may then carry the watchdog's orders."""


class Broker:
    def __init__(
        self, name: str, address: Address, problems: Problems, orders: GuestOrders | None = None
    ) -> None:
        self.probe = Probe(name, self._check, _CHECK_EVERY_S, problems)
        self.readers: list[tuple[str, Reader]] = []
        self.wait_lists: tuple[WaitList, ...] = ()
        self._problems = problems
        self._orders = orders
        self._clients = [make() for make in address.servers]
        self._connected = False
        self._read = self._read_rabbit
        if not isinstance(self._clients[0], RabbitLink):
            from ..clients.batch import Batch  # Here, since this is the app's thread.

            self._batch, self._read = Batch, self._read_redis

    def keep_pace(self, interval_s: float, *, in_doubt: bool) -> None:
        """While the worker gets its replies, those show the broker to be up."""
        if self._orders:
            calm_s = max(_IN_DOUBT_EVERY_S, min(_CALM_EVERY_S, interval_s))
            self.probe.set_pace(_IN_DOUBT_EVERY_S if in_doubt else calm_s)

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
                    if self._orders and not isinstance(error, ConfigError):
                        self._orders.cannot_tell()
                    raise
            else:
                self._connected = True
                return

    def _read_rabbit(self, client: Any) -> None:
        client.ping()
        found = {it.queue: it for _, read in self.readers for it in read(client)}
        self.wait_lists = tuple(found.values())

    def _read_redis(self, client: Any) -> None:
        from redis.exceptions import NoPermissionError

        batch, found = self._batch(client), {}
        ping = batch.ask("PING")
        # It writes nothing, and a Redis that is full or read-only still refuses it.
        write = batch.ask("SET", Keys(DEFAULT_NAMESPACE).nothing, "", "XX")
        asked = [(queue, _asked(read, batch)) for queue, read in self.readers]
        if self._orders:
            self._orders.read(batch)
        with sorting_errors(client):
            ping()
            with suppress(NoPermissionError):
                write()
        for queue, wait_lists in asked:
            with self._problems.of_step(f"reading the wait list of {queue}", client):
                found.update({it.queue: it for it in wait_lists()})
        self.wait_lists = tuple(found.values())


def _asked(read: Reader, batch: object) -> Callable[[], Iterable[WaitList]]:
    """An error in asking is raised with the answers, where it spoils only this queue's."""
    try:
        wait_lists = read(batch)
    except Exception:
        return partial(read, batch)
    return lambda: wait_lists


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
