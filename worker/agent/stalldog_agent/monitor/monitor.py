"""Puts one process's facts together, judges them, and decides when it leaves."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from .. import contract, log, threads
from ..frames.listing import as_text
from ..helper.shared_memory import SharedMemory
from ..local_fault import Fault, excess_silence_s, local_fault
from ..settings import Settings
from ..stacks import Stack
from .connections import Connections
from .departure import Departure
from .event_loops import EventLoops
from .gil import GilExit
from .health_port import HealthPort
from .heartbeat import Heartbeat
from .helper_link import HelperLink
from .meter import Meter, held_jobs
from .outcomes import latest_tasks
from .ports import Ports
from .problems import Problems
from .stack_reader import read_stacks
from .starvation import Starvation
from .successor import Origin, Successor

_TICK_S = 0.25
_LATE_REPLY_S = 0.5
_SUSPENDED_AFTER_S = 3.0
_JUDGE_LOST_AFTER_S = 30.0
_JOBS_SHOWN = 100
_TASKS_SHOWN = 50
_THREADS_TO_LEAVE = 4


class Monitor:
    """Health reporting and self-exit for one process. It knows no queue library: feed it meters.

    `drain` is called when the process must leave. It should stop fetching, let the jobs in flight
    finish and call `departure.end()`. If it hangs, the process leaves without it.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        drain: Callable[[], object] = lambda: None,
        heartbeat: Heartbeat | None = None,
    ) -> None:
        settings = settings or Settings.from_environment()
        self.heartbeat = heartbeat or Heartbeat(settings)
        self.boot_id = self.heartbeat.boot_id
        self.meters: list[Meter] = []
        self.problems = Problems()
        self.memory = SharedMemory()
        self._connections = outside = Connections(
            settings, self.heartbeat, self.memory, self.problems
        )
        self.settings, self.orders, self.probes = outside.settings, outside.orders, outside.probes
        self.guest_orders = outside.guest_orders
        self.departure = Departure(
            self.heartbeat, outside.scripts, self.meters, lambda: self.orders.timings.stall_after_s
        )
        self.departure.on_sign_off = self._note_sign_off
        self._started = False
        self.is_in_doubt = False
        """It has a fault, or a reply from a queue is late."""
        self.app_deadline: float | None = None
        """Set while the app shuts down by itself. It is reported, and never enforced."""
        self.before_tick: Callable[[], object] = lambda: None
        self.is_told_to_stop: Callable[[], bool] = lambda: False
        self.more_wait_lists: Callable[[], Iterable[contract.WaitList]] = tuple
        self._drain = drain
        self._gil = GilExit(self.memory)
        self._event_loops = EventLoops()
        self._ports = Ports()
        self._health_port = HealthPort(self.settings)
        self._successor = Successor()
        self.departure.instead_of_exit = self._start_successor
        self.departure.log_stacks = self._log_stacks
        self._born_at = self._ticked_at = self._watching_since = time.monotonic()
        self._mode = self.orders.mode
        self._failing_since = 0.0
        self._failed_checks = 0
        self._leaves_for: Fault | None = None

    @property
    def uptime_s(self) -> float:
        return time.monotonic() - self._born_at

    @property
    def started(self) -> bool:
        """Set this when start-up is over and the consumers begin to fetch."""
        return self._started

    @started.setter
    def started(self, started: bool) -> None:
        self._started = started
        if started:
            self.memory.starting_until = 0

    def depends_on(self, name: str, check: Callable[[], object]) -> None:
        """Add a shared dependency. `check` raises while it is down."""
        self._connections.depends_on(name, check)

    def consumer(
        self,
        queue: str,
        *,
        concurrency: int,
        fetch_every_s: float | None,
        needs: Iterable[str] | None = None,
    ) -> Meter:
        meter = Meter(queue, concurrency=concurrency, fetch_every_s=fetch_every_s, needs=needs)
        meter.memory = self.memory
        meter.no_signal = "its fetch_every_s is None; the signal needs a number of seconds there"
        self.meters.append(meter)
        return meter

    def start(self, *, led_by_parent: bool = False) -> None:
        """With `led_by_parent`, this process and its siblings end when one of them does."""
        port, successor = self._health_port, self._successor
        port.open()
        if port.number != self.settings.health_port:
            for owner in (self, self._connections, self.heartbeat):
                own_id = f"{owner.settings.replica_id}:{port.number}"
                owner.settings = replace(owner.settings, replica_id=own_id)
        place = {
            "top": os.getppid() if led_by_parent else os.getpid(),
            "inherited": sorted(Origin.children),
            "first_port": port.first,
            "port": port.number,
            "detached": successor.detached,
            "replaceable": successor.possible,
        }
        on_pulse = Starvation(self.meters).on_pulse
        link = HelperLink(port, self.memory, self.problems, self.health, self.stacks, on_pulse)
        link.start(self.settings, self.heartbeat, place)
        self.memory.starting_until = 0 if self.started else math.inf
        self._tell_helper_the_limits()
        threads.keep_spares(_THREADS_TO_LEAVE)
        self._connections.start()
        threads.start("stalldog-judge", self._run)

    def leave(self, exit_code: int = 0, stop_grace_s: float | None = None) -> None:
        """Begin to drain. Safe to call twice, from any thread or from a signal handler."""
        # Nothing outside waits for a self-exit, so only a grace that somebody stated hurries it.
        own_s = self.settings.stated_grace_s if exit_code else self.settings.stop_grace_s
        self.departure.begin(exit_code, stop_grace_s or own_s, self._drain)

    def health(self) -> contract.Health:
        with self.problems.of("keeping up the local check"):
            ran_at = max(self._ticked_at, self.memory.last_starved_at())
            if time.monotonic() - ran_at > _JUDGE_LOST_AFTER_S:
                raise TimeoutError("its thread has stopped")
        health, meters = self._assess()[0], self.meters.copy()
        local = replace(
            health.local,
            jobs=held_jobs(meters, _JOBS_SHOWN),
            tasks=latest_tasks(((it.queue, it.outcomes) for it in meters), _TASKS_SHOWN),
            problems=self.problems.read(),
            ports=self._ports.latest if self._may_wait_for_lock(health) else (),
        )
        return replace(health, local=local)

    def stacks(self) -> tuple[Stack, ...]:
        return read_stacks(self.meters.copy())

    def _note_sign_off(self) -> None:
        self.memory.signed_off_at = time.monotonic()

    def _log_stacks(self) -> None:
        with self.problems.of("reading the stacks"):
            log.write(as_text(self.stacks()))

    def _may_wait_for_lock(self, health: contract.Health) -> bool:
        """If so, and it cannot look for itself, the watchdog needs its ports."""
        postgres, timings = health.shared.dependencies.get("postgres"), self.orders.timings
        slow_start = not self.started and self.uptime_s > timings.start_grace_s / 2
        silent = (excess_silence_s(it) > timings.stall_after_s / 2 for it in health.local.consumers)
        near_fault = slow_start or not health.local.ok or any(silent)
        return near_fault and not (postgres and postgres.sees_locks)

    def _assess(self) -> tuple[contract.Health, Fault | None]:
        now, timings = time.monotonic(), self.orders.timings
        deadline = self.departure.deadline or self.app_deadline
        phase: contract.Phase = (
            "draining" if deadline is not None else "running" if self.started else "starting"
        )
        stated = (it for meter in self.meters.copy() if (it := meter.wait_list()))
        shared = self._connections.read([*self.more_wait_lists(), *stated])
        paused = {wait_list.queue for wait_list in shared.wait_lists if wait_list.paused}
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
                for name, dependency in shared.dependencies.items()
                if (age_s := _last_excuse_age_s(dependency)) is not None
            },
            watched_s=0.0 if just_thawed else now - self._watching_since,
        )
        # While a job may yet finish, an engine's own check must not cut it.
        if self._leaves_for and not self.departure.worth_waiting():
            fault = self._leaves_for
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
                orders_via=self.orders.via,
                attached=self.settings.attached,
                first_port=self._health_port.first,
                listens=self.orders.listens,
                watchdog_id=self.orders.watchdog_id,
            ),
            local=contract.Local(
                ok=fault is None, reason=fault.reason if fault else None, consumers=consumers
            ),
            shared=shared,
        )
        return health, fault

    def _run(self) -> None:
        while True:
            with self.problems.of("the local check"):
                self._tick()
            threads.sleep(_TICK_S)

    def _tick(self) -> None:
        now, orders = time.monotonic(), self.orders
        if now - self._ticked_at > _SUSPENDED_AFTER_S:
            self._watching_since = now
        self._ticked_at = now
        if orders.mode != self._mode:
            self._mode = orders.mode
            log.info("mode is now %s", self._mode)

        self._tell_helper_the_limits()
        self.before_tick()
        for meter in self.meters.copy():
            meter.set_job_timeouts(orders.job_timeouts)
        self._event_loops.excuse_blocked(self.meters.copy(), orders.timings.stall_after_s)
        health, fault = self._assess()
        late = (excess_silence_s(it) > _LATE_REPLY_S for it in health.local.consumers)
        self.is_in_doubt = fault is not None or any(late)
        if self._may_wait_for_lock(health):
            self._ports.refresh()
        if fault is None or self._leaves_for:
            self._failed_checks = 0
        else:
            self._on_fault(fault, now)
        self._leave_if_failing()

    def _leave_if_failing(self) -> None:
        grant = self.orders.grant
        if not (grant and grant.failing and self.orders.may_exit) or self.departure.deadline:
            return
        if any(meter.outcomes.still_failing for meter in self.meters.copy()):
            log.error("exiting on the watchdog's grant: jobs fail here that finish elsewhere")
            self.leave(contract.SELF_EXIT_CODE, grant.stop_grace_s)

    def _tell_helper_the_limits(self) -> None:
        timings = self.orders.timings
        if self.memory.starting_until:
            self.memory.starting_until = self._born_at + timings.start_grace_s
        with self.problems.of("arming the exit for a held GIL"):
            if self.orders.may_exit and not self._stays_in_place:
                self._gil.arm(max(timings.frozen_after_s, self.settings.heartbeat_lease_s or 0))
            else:
                self._gil.disarm()

    @property
    def _stays_in_place(self) -> bool:
        return self._successor.detached or (self._successor.possible and self.orders.in_place)

    def _start_successor(self) -> None:
        if self._stays_in_place and not self.is_told_to_stop():
            log.warning("starting anew in this same process, since nothing else would start it")
            log.flush()
            self._successor.start()

    def _on_fault(self, fault: Fault, now: float) -> None:
        orders = self.orders
        if self._failed_checks == 0:
            self._failing_since = now
            log.warning("unhealthy (%s): %s", fault.reason, fault.text)
        self._failed_checks += 1
        confirmed = orders.timings.confirms(self._failed_checks, now - self._failing_since)
        grant = orders.grant
        if confirmed and orders.may_exit and (grant or orders.alone):
            authority = "on the watchdog's grant" if grant else "with no watchdog to ask"
            log.error("exiting %s (%s): %s", authority, fault.reason, fault.text)
            self._leaves_for = fault
            self.leave(contract.SELF_EXIT_CODE, grant.stop_grace_s if grant else None)
        elif orders.may_exit:
            self._connections.ask_for_orders_now()


def _last_excuse_age_s(dependency: contract.Dependency) -> float | None:
    ages_s = (dependency.last_down_age_s, dependency.lock.age_s if dependency.lock else None)
    return min((age_s for age_s in ages_s if age_s is not None), default=None)
