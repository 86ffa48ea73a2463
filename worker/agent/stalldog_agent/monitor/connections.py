"""The monitor's connections: to the watchdog, and to the dependencies that all replicas share.

Each has a thread of its own. A client library is imported only if a setting calls for it, and on
the app's thread: of two threads that import one package at once, either may see it half made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import log, threads
from ..contract import Shared, WaitList
from ..helper.shared_memory import SharedMemory
from ..orders.standing import StandingOrders
from ..settings import Settings
from ..values import ConfigError
from .heartbeat import BEAT_S, Heartbeat
from .probe import Probe
from .problems import Problems

if TYPE_CHECKING:
    from ..clients.connect import Scripts
    from .guest_orders import GuestOrders
    from .redis_tasks import RedisTasks

_ASK_EVERY_S = 1.5


class Connections:
    def __init__(
        self, settings: Settings, heartbeat: Heartbeat, memory: SharedMemory, problems: Problems
    ) -> None:
        self._heartbeat = heartbeat
        self._memory = memory
        self._problems = problems
        self._redis: RedisTasks | None = None
        self._orders_wanted = threads.Signal()
        self._started = False
        self.probes: dict[str, Probe] = {}
        for warning in settings.ignored:
            log.warning("stalldog: %s", warning)
        if settings.redis_url and not self._connect_to_redis(settings):
            settings = replace(settings, redis_url=None)
        self.settings = settings
        self.orders = StandingOrders(settings)
        if settings.database_url:
            self._probe_postgres(settings.database_url)

    @property
    def scripts(self) -> Callable[[float], Scripts] | None:
        """Makes a new connection to Redis, with that timeout."""
        return self._redis.scripts if self._redis else None

    def guest_orders(self) -> GuestOrders:
        from .guest_orders import GuestOrders

        return GuestOrders(self._heartbeat, self.orders, self._problems)

    def depends_on(self, name: str, check: Callable[[], object]) -> None:
        self.probes[name] = probe = Probe(name, check, self._probe_every_s, self._problems)
        if self._started:
            probe.start(self._memory)

    def start(self) -> None:
        self._started = True
        for probe in self.probes.values():
            probe.start(self._memory)
        if self.settings.watchdog_url or self.settings.watchdog_problem:
            from ..orders.by_url import ask_for_orders

            def ask() -> None:
                if not self._heartbeat.has_ended:  # Its goodbye is its last word.
                    ask_for_orders(self.settings, self._heartbeat.boot_id, self.orders)

            as_task = self._problems.of("asking the watchdog for orders")
            threads.repeat("stalldog-orders", as_task(ask), self._rest)

    def ask_for_orders_now(self) -> None:
        self._orders_wanted.send()

    def read(self, more_wait_lists: Iterable[WaitList]) -> Shared:
        readings = {
            name: probe.read()
            for name, probe in self.probes.copy().items()
            if not probe.misconfigured
        }
        if (
            self.settings.redis_url
            and (redis := readings.get("redis"))
            and self.orders.redis_is_foreign
        ):
            readings["redis"] = replace(redis, foreign=True)
        return Shared(
            ok=all(reading and reading.ok for reading in readings.values()),
            dependencies={name: reading for name, reading in readings.items() if reading},
            wait_lists=(*(self._redis.wait_lists if self._redis else ()), *more_wait_lists),
        )

    @property
    def _probe_every_s(self) -> float:
        return min(1.0, self.orders.timings.interval_s)

    def _connect_to_redis(self, settings: Settings) -> bool:
        try:
            from .redis_tasks import RedisTasks

            if (
                not settings.writes
            ):  # It has no heartbeat, and the probe of its broker does the rest.
                return True
            self._redis = tasks = RedisTasks(self._heartbeat, self._memory, self._problems)
        except ImportError:
            _do_without("Redis", "redis-py 4 or later is not installed")
        except ConfigError as error:
            if "REDIS_URL" in settings.required:
                raise
            _do_without("Redis", error)
        else:
            check = lambda: tasks.run_once(self.orders)  # noqa: E731
            self.probes["redis"] = Probe("redis", check, BEAT_S, self._problems)
        return self._redis is not None

    def _probe_postgres(self, url: str) -> None:
        from ..clients.drivers import find_driver
        from .database import DatabaseProbe

        try:
            find_driver()
        except ConfigError as error:
            return _do_without("a probe of Postgres", error)
        self.probes["postgres"] = DatabaseProbe(url, self._probe_every_s, self._problems)

    def _rest(self) -> None:
        self._orders_wanted.wait(min(_ASK_EVERY_S, self.orders.timings.interval_s))


def _do_without(what: str, why: object) -> None:
    log.warning("stalldog: going on without %s: %s", what, why)
