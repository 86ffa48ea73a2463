"""The orders in force: a replica's mode, its timings, and its leave to exit. It does no I/O."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

from .. import wire
from ..contract import Listens
from ..local_fault import Timings
from ..settings import Settings
from ..urls import redis_place
from ..values import Mode

Via = Literal["url", "redis"]

_FIRST_WAIT_S = 10.0
"""A watchdog that restarts closes its port for a moment, but leaves its orders in Redis."""
_LONGEST_READ_S = 4.0


class Reply(NamedTuple):
    """As decoded from JSON, and not yet checked."""

    age_s: float
    orders: object
    grant: object


class _Channel:
    def __init__(self) -> None:
        self.orders: wire.Orders | None = None
        self.grant: wire.Grant | None = None
        self.written_at = self.asked_at = self.answered_at = -math.inf
        self.listening_since: float | None = None
        self.has_been_live = False

    def is_live(self, now: float) -> bool:
        return self.orders is not None and now - self.written_at <= self.orders.watchdog_alive_s


class StandingOrders:
    """Keeps the last orders that it read, through an outage or a Redis that lost its keys."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings = settings
        self._clock = clock
        self._channels: dict[Via, _Channel] = {}
        if settings.watchdog_url or settings.watchdog_problem:
            self._channels["url"] = _Channel()
        if settings.redis_url:
            self._channels["redis"] = _Channel()
        self._in_force: Via | None = None
        self.timings = Timings(**settings.own_timings)
        self.listens = Listens(
            settings.namespace,
            url="(not usable)" if settings.watchdog_problem else settings.watchdog_url,
            redis=redis_place(settings.redis_url) if settings.redis_url else None,
        )

    @property
    def known(self) -> bool:
        """Has any watchdog given orders, however long ago?"""
        return self._in_force is not None

    @property
    def mode(self) -> Mode:
        channel = self._channel()
        if channel.orders is None:
            return self._settings.mode
        return channel.orders.mode_after(self._clock() - channel.written_at)

    @property
    def may_exit(self) -> bool:
        orders = self._channel().orders
        return self.mode.exits and (orders is None or orders.may_exit)

    @property
    def in_place(self) -> bool:
        orders = self._channel().orders
        return orders is not None and orders.in_place

    @property
    def job_timeouts(self) -> dict[str, float]:
        orders = self._channel().orders
        return orders.job_timeouts if orders else {}

    @property
    def grant(self) -> wire.Grant | None:
        channel = self._channel()
        grant = channel.grant
        return grant if grant and self._clock() - channel.written_at < grant.for_s else None

    @property
    def via(self) -> Via | None:
        """How it hears a watchdog that is alive, if it does."""
        return self._in_force if self._channel().is_live(self._clock()) else None

    @property
    def watchdog_id(self) -> str | None:
        orders = self._channel().orders
        return orders.watchdog_id if orders and self.via else None

    @property
    def redis_is_foreign(self) -> bool:
        """It hears a watchdog by URL, and nothing shows that its Redis is that watchdog's too."""
        url, redis = self._channels.get("url"), self._channels.get("redis")
        return bool(url and url.orders and redis and not redis.has_been_live)

    @property
    def alone(self) -> bool:
        """Is there no watchdog to ask? Only after listening for as long as one may be quiet."""
        return all(self._is_quiet(via, channel) for via, channel in self._channels.items())

    def heard(self, via: Via, asked_at: float, reply: Reply | None) -> None:
        """With no `reply`, nobody is there: Redis has no orders, or nothing answers at the URL."""
        channel, now = self._channels[via], self._clock()
        suspended = asked_at - channel.answered_at > self.timings.stall_after_s
        if channel.listening_since is None or suspended:
            channel.listening_since = asked_at
        grant = None
        if reply:
            try:
                orders = wire.as_orders(reply.orders)
                grant = None if reply.grant is None else wire.as_grant(reply.grant)
            except ValueError:
                # Someone is in charge, in words we do not know. Stay, and call nothing down.
                orders = wire.Orders(modes=(), timings=self.timings, watchdog_alive_s=60)
            channel.grant = None  # Or the last one would live on from the new time.
            channel.written_at, channel.orders = asked_at - max(0.0, reply.age_s), orders
            channel.has_been_live |= channel.is_live(now)
        channel.grant = grant
        channel.asked_at, channel.answered_at = asked_at, min(now, asked_at + _LONGEST_READ_S)
        self._choose()

    def cannot_tell(self, via: Via) -> None:
        """Redis is away, or what answers at the URL gives no orders. A watchdog may be there."""
        channel = self._channels[via]
        channel.listening_since = channel.grant = None
        self._choose()

    def _channel(self) -> _Channel:
        return self._channels[self._in_force] if self._in_force else _Channel()

    def _choose(self) -> None:
        """The URL names one watchdog, while anybody's may write to a Redis."""
        heard = {via: channel for via, channel in self._channels.items() if channel.orders}
        if "url" in heard and heard["url"].is_live(self._clock()):
            self._in_force = "url"
        elif heard:
            self._in_force = max(heard, key=lambda via: heard[via].written_at)
        if orders := self._channel().orders:
            self.timings = replace(orders.timings, **self._settings.own_timings)

    def _is_quiet(self, via: Via, channel: _Channel) -> bool:
        if (since := channel.listening_since) is None:
            return False
        first_s = _FIRST_WAIT_S if via == "url" else 2 * self.timings.interval_s
        quiet_s = channel.asked_at - max(since, channel.written_at)
        return quiet_s > (channel.orders.watchdog_alive_s if channel.orders else first_s)
