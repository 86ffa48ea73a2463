"""What the helper does over the network in the monitor's place, importing each part on need."""

from __future__ import annotations

import contextlib
import sys
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import threads
from .parent import Parent

if TYPE_CHECKING:
    from redis import Redis

_BEAT_S = 0.5
_TIMEOUT_S = 2.0


class StandIn:
    def __init__(
        self,
        parent: Parent,
        *,
        path: list[str],
        settings: dict[str, Any],
        boot_id: str,
        beat: tuple[str, list[str], list[str]] | None,
    ) -> None:
        """`path` is where the app finds redis-py. `beat` is as `Heartbeat.stand_in` gives it."""
        self._parent = parent
        self._path = path
        self._settings = settings
        self._boot_id = boot_id
        self._beat = beat

    def start(self) -> None:
        if self._beat:
            threads.start("stalldog-heartbeat", self._keep_beating)

    def still_may_exit(self) -> bool:
        """By the watchdog's orders of this moment. With none to be had, the last ones stand."""
        from ..orders.standing import StandingOrders
        from ..settings import Settings
        from ..values import Mode

        settings = Settings(**{**self._settings, "mode": Mode(self._settings["mode"])})
        orders = StandingOrders(settings)
        with contextlib.suppress(Exception):
            if settings.watchdog_url:
                from ..orders.by_url import ask_for_orders

                ask_for_orders(settings, self._boot_id, orders)
        with contextlib.suppress(Exception):
            if settings.redis_url and (redis := self._redis):
                from ..orders.by_redis import read_orders

                read_orders(redis, settings, self._boot_id, orders)
        return (orders.may_exit and not orders.in_place) or not orders.known

    @cached_property
    def _redis(self) -> Redis:
        sys.path += self._path
        from ..clients.connect import sync_client

        return sync_client(self._settings["redis_url"], _TIMEOUT_S)

    def _keep_beating(self) -> None:
        """Only for a process that shows life: a late pulse has just come, or a job excuses it."""
        assert self._beat
        (source, keys, arguments), memory, starved_at = self._beat, self._parent.memory, 0.0
        while True:
            threads.sleep(_BEAT_S)
            pulsed_late, starved_at = memory.starved_at > starved_at, memory.starved_at
            overdue = time.monotonic() - memory.beat_at > 2 * _BEAT_S
            with contextlib.suppress(Exception):  # An outage ends no lease.
                if overdue and (pulsed_late or self._parent.is_excused()):
                    redis = self._redis
                    from ..clients.connect import run_source

                    run_source(redis, source, keys, *arguments)
                elif "_redis" not in vars(self) and memory.jobs_within_limit():
                    self._redis  # noqa: B018  On a busy host its import takes seconds.
