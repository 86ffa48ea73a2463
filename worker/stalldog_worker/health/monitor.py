"""Puts one process's facts together, judges them, and serves them."""

import logging
import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterable

from .. import contract
from ..connect import sync_client
from ..postgres import PostgresProbe
from ..rule import Fault, local_fault
from ..serve import Server
from ..settings import Settings
from .departure import Departure
from .gil import GilGuard
from .heartbeat import BEAT_S, Heartbeat
from .meter import Meter
from .orders import StandingOrders
from .probe import TIMEOUT_S, Probe
from .routes import routes

log = logging.getLogger("stalldog")

_TICK_S = 0.25
_SUSPENDED_AFTER_S = 3.0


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
        self._born_at = self._ticked_at = self._watching_since = time.monotonic()
        self._failing_since = 0.0
        self._failed_checks = 0
        if settings.redis_url:
            self._redis = sync_client(settings.redis_url, TIMEOUT_S)
            self.probes["redis"] = Probe("redis", self._talk_to_redis, BEAT_S)
        if settings.database_url:
            self.depends_on("postgres", PostgresProbe(settings.database_url, TIMEOUT_S))

    def depends_on(self, name: str, check: Callable[[], object]) -> None:
        """Add a shared dependency. `check` raises while it is down."""
        self.probes[name] = Probe(name, check, every_s=min(1.0, self.orders.timings.interval_s))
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
            self._server = Server(host, port, routes(self), setting="HEALTH_PORT")
            os.register_at_fork(after_in_child=self._disown)
            for probe in self.probes.values():
                probe.start()
            threading.Thread(target=self._run, name="stalldog-judge", daemon=True).start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def leave(self, exit_code: int = 0, stop_grace_s: float | None = None) -> None:
        """Begin to drain. Safe to call twice, from any thread or from a signal handler."""
        self.departure.begin(exit_code, stop_grace_s or self.settings.stop_grace_s, self._drain)

    def health(self) -> contract.Health:
        return self._assess()[0]

    def _disown(self) -> None:
        """A forked child has none of our threads, and must not keep the port from our successor."""
        assert self._server
        self._server.socket.close()
        self._gil.release_signal()

    def _assess(self) -> tuple[contract.Health, Fault | None]:
        now, timings = time.monotonic(), self.orders.timings
        deadline = self.departure.deadline or self.app_deadline
        phase: contract.Phase = (
            "draining" if deadline is not None else "running" if self.started else "starting"
        )
        readings = {name: probe.read() for name, probe in self.probes.copy().items()}
        dependencies = {name: reading for name, reading in readings.items() if reading}
        wait_lists = (*self.heartbeat.wait_lists, *self.more_wait_lists())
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
                name: dependency.last_down_age_s - timings.settle_s
                for name, dependency in dependencies.items()
                if dependency.last_down_age_s is not None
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
                uptime_s=round(now - self._born_at, 3),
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
        try:
            self.orders.refresh(self._redis)
            if self.settings.heartbeat_lease_s is None:
                self.heartbeat.lease_s = min(10.0, max(3.0, self.orders.timings.frozen_after_s / 2))
            self.heartbeat.run_once(self._redis)
        except Exception:
            self.orders.lost_contact()
            self.heartbeat.wait_lists = ()
            raise

    def _run(self) -> None:
        while True:
            try:
                self._tick()
            except Exception:
                log.exception("the local check failed")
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
        fault = self._assess()[1]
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
