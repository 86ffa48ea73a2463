"""All that the monitor does in Redis twice a second. Together it is the probe of Redis."""

from __future__ import annotations

import time
from functools import partial

from ..clients.connect import Scripts, run_script, sync_client
from ..contract import WaitList
from ..helper.shared_memory import SharedMemory
from ..orders.by_redis import read_orders
from ..orders.standing import StandingOrders
from .heartbeat import Heartbeat
from .probe import TIMEOUT_S
from .problems import Problems


class RedisTasks:
    def __init__(self, heartbeat: Heartbeat, memory: SharedMemory, problems: Problems) -> None:
        self.wait_lists: tuple[WaitList, ...] = ()
        self._heartbeat = heartbeat
        self._memory = memory
        self._problems = problems
        self._url = heartbeat.settings.redis_url or ""
        self._redis = sync_client(self._url, TIMEOUT_S)

    def scripts(self, timeout_s: float) -> Scripts:
        """On a new connection."""
        return partial(run_script, sync_client(self._url, timeout_s))

    def run_once(self, orders: StandingOrders) -> None:
        redis, heartbeat, step = self._redis, self._heartbeat, self._problems.of_step
        settings, run = heartbeat.settings, partial(run_script, redis)
        if heartbeat.has_ended:
            return
        try:
            with step("reading the watchdog's orders", redis):
                read_orders(redis, settings, heartbeat.boot_id, orders)
            if settings.heartbeat_lease_s is None:
                heartbeat.lease_s = min(10.0, max(3.0, orders.timings.frozen_after_s / 2))
            with step("the heartbeat", redis):
                asked_at = time.monotonic()
                heartbeat.beat(run)
                self._memory.beat_at = asked_at
            with step("rescuing jobs", redis):
                heartbeat.rescue(run)
            with step("reading the wait lists", redis):
                self.wait_lists = tuple(heartbeat.wait_lists(self._problems, run))
        except Exception:
            orders.cannot_tell("redis")
            self.wait_lists = ()
            raise
