"""What the watchdog has told this process, through Redis: its mode, timings and leave to exit."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import replace

import msgspec
from redis import Redis

from .. import wire
from ..clients.connect import run_script
from ..local_fault import Timings
from ..settings import Settings
from ..values import Mode

log = logging.getLogger("stalldog")


class StandingOrders:
    """Keeps the last orders that it read, through an outage or a Redis that lost its keys."""

    def __init__(self, settings: Settings, boot_id: str) -> None:
        self._settings = settings
        self._key = wire.Keys(settings.namespace).orders
        self._fields = (
            wire.grant_field(boot_id),
            wire.replica_field(settings.replica_id),
            wire.service_field(settings.service),
            wire.DEFAULT_FIELD,
        )
        self._orders: wire.Orders | None = None
        self._written_at = -math.inf
        self._grant: wire.Grant | None = None
        self._reading_since: float | None = None
        self._read_at = -math.inf
        self.timings = Timings(**settings.own_timings)

    @property
    def mode(self) -> Mode:
        if self._orders is None:
            return self._settings.mode
        return self._orders.mode_after(time.monotonic() - self._written_at)

    @property
    def may_exit(self) -> bool:
        return self.mode.exits and (self._orders is None or self._orders.may_exit)

    @property
    def grant(self) -> wire.Grant | None:
        grant = self._grant
        return grant if grant and time.monotonic() - self._written_at < grant.for_s else None

    @property
    def alone(self) -> bool:
        """Is there no watchdog to ask? Only after listening for as long as one may be quiet."""
        if self._settings.redis_url is None:
            return True
        since, orders = self._reading_since, self._orders
        if since is None:
            return False
        quiet_s = self._read_at - max(since, self._written_at)
        return quiet_s > (orders.watchdog_alive_s if orders else 2 * self.timings.interval_s)

    def refresh(self, redis: Redis) -> None:
        asked_at, mode = time.monotonic(), self.mode
        try:
            age_ms, orders, grant = run_script(redis, "read_orders", [self._key], *self._fields)
        except Exception:
            self.lost_contact()
            raise
        if self._reading_since is None or asked_at - self._read_at > self.timings.stall_after_s:
            self._reading_since = asked_at
        self._grant = None
        if orders:
            self._written_at = asked_at - max(0, age_ms) / 1000
            try:
                self._orders = msgspec.json.decode(orders, type=wire.Orders)
                self._grant = msgspec.json.decode(grant, type=wire.Grant) if grant else None
            except msgspec.DecodeError:
                # Someone is in charge, in words we do not know. Stay, and do not call Redis down.
                self._orders = wire.Orders(modes=(), timings=self.timings, watchdog_alive_s=60)
            own = self._settings.own_timings
            self.timings = replace(self._orders.timings, **own)
        self._read_at = asked_at
        if self.mode != mode:
            log.info("mode is now %s", self.mode)

    def lost_contact(self) -> None:
        self._reading_since = None
        self._grant = None
