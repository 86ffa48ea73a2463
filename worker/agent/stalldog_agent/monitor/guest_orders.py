"""The orders of an agent that writes nothing to Redis. They come with the probe of its broker."""

from __future__ import annotations

from contextlib import suppress
from typing import cast

from redis import Redis
from redis.exceptions import NoPermissionError

from ..clients.batch import Batch
from ..orders.by_redis import read_orders
from ..orders.standing import StandingOrders
from .heartbeat import Heartbeat
from .problems import Problems


class GuestOrders:
    def __init__(self, heartbeat: Heartbeat, orders: StandingOrders, problems: Problems) -> None:
        self._heartbeat = heartbeat
        self._orders = orders
        self._problems = problems

    def read(self, batch: Batch) -> None:
        heartbeat, step = self._heartbeat, self._problems.of_step
        # The app's Redis user may have no right to our keys, which a guest can do without.
        with step("reading the watchdog's orders", batch.client), suppress(NoPermissionError):
            read_orders(cast(Redis, batch), heartbeat.settings, heartbeat.boot_id, self._orders)

    def cannot_tell(self) -> None:
        self._orders.cannot_tell("redis")
