"""Puts one process's facts together, judges them, and serves them."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from .. import contract
from ..clients.connect import run_script, sync_client
from ..local_fault import Fault, excess_silence_s, local_fault
from ..serve import NOT_FOUND, Server, listen
from ..settings import Settings
from ..values import ConfigError
from .database import DatabaseProbe
from .departure import Departure
from .event_loops import EventLoops
from .gil import GilGuard
from .heartbeat import BEAT_S, Heartbeat
from .meter import Meter, held_jobs
from .orders import StandingOrders
from .ports import Ports
from .probe import TIMEOUT_S, Probe
from .problems import Problems
from .routes import routes
from .wait_lists import as_wait_list

log = logging.getLogger("stalldog")

_TICK_S = 0.25
_SUSPENDED_AFTER_S = 3.0
_JOBS_SHOWN = 100


class Monitor:
    """Health reporting and self-exit for one process. It knows no queue library: feed it meters.

    `drain` is called when the process must leave. It should stop fetching, let the jobs in flight
    finish and call `departure.end()`. If it hangs, the process leaves without it.
    """

    def __init__(
        self, settings: Settings | None = None, *, drain: Callable[[], object] = lambda: None
    ) -> None:
        self.settings = settings = settings or Settings.from_environment()
        self.boot_id = secrets.token_hex(6)
        self.meters: list[Meter] = []
        self.probes: dict[str, Probe] = {}
        self.problems = Problems()
        self.orders = StandingOrders(settings, self.boot_id)
        self.heartbeat = Heartbeat(settings, self.boot_id)
        self.departure = Departure(
            settings, self.heartbeat, self.meters, lambda: self.orders.timings.stall_after_s
        )
        self.started = False
        """Set this when start-up is over and the consumers begin to fetch."""
        self.app_deadline: float | None = None
        """Set while the app shuts down by itself. It is reported, and never enforced."""
        self.before_tick: Callable[[], object] = lambda: None
        self.more_wait_lists: Callable[[], Iterable[contract.WaitList]] = tuple
        self._server: Server | None = None
        self._drain = drain
        self._gil = GilGuard()
        self._event_loops = EventLoops()
        self._ports = Ports()
        self._wait_lists: tuple[contract.WaitList, ...] = ()
        self._born_at = self._ticked_at = self._watching_since = time.monotonic()
        self._failing_since = 0.0
        self._failed_checks = 0
        if settings.redis_url:
            self._redis = sync_client(settings.redis_url, TIMEOUT_S)
            self.probes["redis"] = Probe("redis", self._talk_to_redis, BEAT_S, self.problems)
        if settings.database_url:
            database = DatabaseProbe(settings.database_url, self._probe_every_s, self.problems)
            self.probes[database.name] = database

    @property
    def uptime_s(self) -> float:
        return time.monotonic() - self._born_at

    @property
    def _probe_every_s(self) -> float:
        return min(1.0, self.orders.timings.interval_s)

    def depends_on(self, name: str, check: Callable[[], object]) -> None:
        """Add a shared dependency. `check` raises while it is down."""
        self.probes[name] = Probe(name, check, self._probe_every_s, self.problems)
        if self._server:
            self.probes[name].start()

    def consumer(
        self,
        queue: str,
        *,
        concurrency: int,
        fetch_every_s: float | None,
        needs: Iterable[str] | None = None,
    ) -> Meter:
        meter = Meter(queue, concurrency=concurrency, fetch_every_s=fetch_every_s, needs=needs)
        self.meters.append(meter)
        return meter

    def start(self) -> None:
        host, port = self.settings.health_host, self.settings.health_port
        # Our threads inherit this mask. A stop signal that the kernel gave to one of them would not
        # wake the app's main thread from a blocking call.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
        try:
            try:
                self._listener, known = listen(host, port), routes(self)
            except OSError as error:
                raise ConfigError(f"HEALTH_PORT: {error}; choose another port") from None
            self._server = Server(
                self._listener, lambda it: known.get(it.path, lambda: NOT_FOUND)()
            )
            os.register_at_fork(after_in_child=self._disown)
            for probe in self.probes.values():
                probe.start()
            threading.Thread(target=self._run, name="stalldog-judge", daemon=True).start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def leave(self, exit_code: int = 0, stop_grace_s: float | None = None) -> None:
        """Begin to drain. Safe to call twice, from any thread or from a signal handler."""
        # Nothing outside waits for a self-exit, so only a grace that somebody stated hurries it.
        own_s = self.settings.stated_grace_s if exit_code else self.settings.stop_grace_s
        self.departure.begin(exit_code, stop_grace_s or own_s, self._drain)

    def health(self) -> contract.Health:
        health = self._assess()[0]
        local = replace(
            health.local,
            jobs=held_jobs(self.meters.copy(), _JOBS_SHOWN),
            problems=self.problems.read(),
            ports=self._ports.latest if self._may_wait_for_lock(health) else (),
        )
        return replace(health, local=local)

    def _may_wait_for_lock(self, health: contract.Health) -> bool:
        """If so, and it cannot look for itself, the watchdog needs its ports."""
        postgres, timings = health.shared.dependencies.get("postgres"), self.orders.timings
        slow_start = not self.started and self.uptime_s > timings.start_grace_s / 2
        silent = (excess_silence_s(it) > timings.stall_after_s / 2 for it in health.local.consumers)
        near_fault = slow_start or not health.local.ok or any(silent)
        return near_fault and not (postgres and postgres.sees_locks)

    def _disown(self) -> None:
        """A forked child has none of our threads, and must not keep the port from our successor."""
        assert self._server
        self._listener.close()
        self._gil.release_signal()

    def _assess(self) -> tuple[contract.Health, Fault | None]:
        now, timings = time.monotonic(), self.orders.timings
        deadline = self.departure.deadline or self.app_deadline
        phase: contract.Phase = (
            "draining" if deadline is not None else "running" if self.started else "starting"
        )
        readings = {
            name: it.read() for name, it in self.probes.copy().items() if not it.misconfigured
        }
        dependencies = {name: reading for name, reading in readings.items() if reading}
        wait_lists = (*self._wait_lists, *self.more_wait_lists())
        paused = {wait_list.queue for wait_list in wait_lists if wait_list.paused}
        consumers = tuple(
            meter.read(timings.stall_after_s, queue_paused=meter.queue in paused)
            for meter in self.meters.copy()
        )

        just_thawed = now - self._ticked_at > _SUSPENDED_AFTER_S
        fault = local_fault(
            consumers if phase == "running" else (),
            stall_after_s=timings.stall_after_s,
            calm_s={
                name: age_s - timings.settle_s
                for name, dependency in dependencies.items()
                if (age_s := _last_excuse_age_s(dependency)) is not None
            },
            watched_s=0.0 if just_thawed else now - self._watching_since,
        )
        health = contract.Health(
            contract=1,
            status="unhealthy" if fault else "healthy",
            replica=contract.Identity(
                id=self.settings.replica_id,
                service=self.settings.service,
                boot_id=self.boot_id,
                uptime_s=round(self.uptime_s, 3),
                phase=phase,
                mode=self.orders.mode.value,
                drain_left_s=None if deadline is None else round(max(0.0, deadline - now), 3),
            ),
            local=contract.Local(
                ok=fault is None, reason=fault.reason if fault else None, consumers=consumers
            ),
            shared=contract.Shared(
                ok=all(reading and reading.ok for reading in readings.values()),
                dependencies=dependencies,
                wait_lists=wait_lists,
            ),
        )
        return health, fault

    def _talk_to_redis(self) -> None:
        if self.departure.signed_off:
            return
        redis, heartbeat, step = self._redis, self.heartbeat, self.problems.of_step
        try:
            with step("reading the watchdog's orders", redis):
                self.orders.refresh(redis)
            if self.settings.heartbeat_lease_s is None:
                heartbeat.lease_s = min(10.0, max(3.0, self.orders.timings.frozen_after_s / 2))
            with step("the heartbeat", redis):
                heartbeat.beat(redis)
            with step("rescuing jobs", redis):
                heartbeat.rescue(redis)
            with step("reading the wait lists", redis):
                self._wait_lists = tuple(self._read_wait_lists())
        except Exception:
            self.orders.lost_contact()
            self._wait_lists = ()
            raise

    def _read_wait_lists(self) -> Iterator[contract.WaitList]:
        queues = self.heartbeat.queues.copy()
        replies = run_script(self._redis, "wait_lists", [], *queues.values())
        for queue, reply in zip(queues, replies, strict=True):
            with self.problems.of(f"reading the wait list of {queue}"):
                yield as_wait_list(queue, reply)

    def _run(self) -> None:
        while True:
            with self.problems.of("the local check"):
                self._tick()
            time.sleep(_TICK_S)

    def _tick(self) -> None:
        now, orders = time.monotonic(), self.orders
        if now - self._ticked_at > _SUSPENDED_AFTER_S:
            self._watching_since = now
        self._ticked_at = now

        if orders.may_exit:
            self._gil.reset(
                max(orders.timings.frozen_after_s, self.settings.heartbeat_lease_s or 0)
            )
        else:
            self._gil.disarm()

        self.before_tick()
        self._event_loops.excuse_blocked(self.meters.copy(), orders.timings.stall_after_s)
        health, fault = self._assess()
        if self._may_wait_for_lock(health):
            self._ports.refresh()
        if fault is None:
            self._failed_checks = 0
            return
        if self._failed_checks == 0:
            self._failing_since = now
            log.warning("unhealthy (%s): %s", fault.reason, fault.text)
        self._failed_checks += 1
        confirmed = orders.timings.confirms(self._failed_checks, now - self._failing_since)
        grant = orders.grant
        if confirmed and orders.may_exit and (grant or orders.alone):
            authority = "on the watchdog's grant" if grant else "with no watchdog to ask"
            log.error("exiting %s (%s): %s", authority, fault.reason, fault.text)
            self.leave(contract.SELF_EXIT_CODE, grant.stop_grace_s if grant else None)


def _last_excuse_age_s(dependency: contract.Dependency) -> float | None:
    ages_s = (dependency.last_down_age_s, dependency.lock.age_s if dependency.lock else None)
    return min((age_s for age_s in ages_s if age_s is not None), default=None)
