"""One `Monitor` for the process, however many fetch loops it has."""

from __future__ import annotations

import math
import os
import time
from dataclasses import replace

from .. import threads
from ..contract import WaitList
from ..monitor.monitor import Monitor
from ..settings import Settings
from ..text import describe
from ..values import ConfigError
from .broker import Address, Broker, same_server
from .ending import Ending
from .start_up import is_guest
from .watched import Watched, cannot_probe

_CLOSED_LOOPS_KEPT = 20
_IN_DOUBT_FOR_S = 2.0
"""After an outage, or an error of a library's own connection."""
_LAST_OF_THE_DRAIN_S = 0.5
"""More than a tick, so that the deadline of a process that lives on is never seen to pass."""


class Process:
    def __init__(self, redis_url: str | None, *, led_by_parent: bool) -> None:
        settings = Settings.from_environment(attached=is_guest())
        settings = replace(settings, redis_url=settings.redis_url or redis_url)
        self.monitor = monitor = Monitor(settings, drain=self._drain)
        self._loops: list[Watched] = []
        self._closed: dict[str, Watched] = {}
        """Those that have left the report, by queue. Jobs may still be waiting for them."""
        self._all_closed = False
        self._brokers: dict[str, Broker] = {}
        self._changing = threads.reentrant_lock()
        monitor.before_tick = self._update
        monitor.is_told_to_stop = self._is_told_to_stop
        monitor.more_wait_lists = self._wait_lists
        monitor.departure.before_exit = self._end_children
        monitor.departure.put_back = self._put_back
        monitor.start(led_by_parent=led_by_parent)
        self._ending = Ending(os.getpid(), finish)

    def add(self, loop: Watched, address: Address | None) -> None:
        with self._changing:
            loop.meter.memory = self.monitor.memory
            if self.monitor.settings.attached:  # Only a stated limit may cut a job.
                loop.meter.untimed_limit_s = math.inf
            for name, check in loop.checks.items():
                if name not in self.monitor.probes:
                    self.monitor.depends_on(name, check)
            try:
                if address:
                    loop.broker = self._brokers.get(address.key) or self._probe(address)
            except (ImportError, ConfigError) as error:
                loop.give_no_signal(cannot_probe(describe(error)))
            self._closed.pop(loop.meter.queue, None)
            self._loops = [*(it for it in self._loops if it is not loop), loop]
            self._update()
        if self.monitor.departure.deadline is not None:
            loop.drain()

    def finish(self) -> None:
        """The app is ending. If that is at our wish, the exit code must say so."""
        departure = self.monitor.departure
        if departure.deadline is None:
            return departure.sign_off(crashed=self._has_crashed())
        while departure.worth_waiting():
            time.sleep(0.05)
        departure.end()

    def _has_crashed(self) -> bool:
        if self._is_told_to_stop():
            return False
        if self._ending.hides_errors and not all(loop.closing for loop in self._loops):
            return True
        stopped = (loop.crashed or not loop.meter.running for loop in self._loops)
        return self._ending.is_for_error or any(stopped)

    def _probe(self, address: Address) -> Broker:
        probes, own = self.monitor.probes, self.monitor.settings.redis_url
        names = ("broker", *(f"broker-{n + 2}" for n in range(len(probes))))
        name = next(it for it in names if it not in probes)
        url, problems = address.redis_url, self.monitor.problems
        if own and url == own and not self.monitor.settings.writes:
            broker = Broker("redis", address, problems, self.monitor.guest_orders())
            probes["redis"] = broker.probe
        else:
            broker = Broker(name, address, problems)
            if not (own and url and same_server(url, own)):  # One outage is to have one name.
                probes[name] = broker.probe
        self._brokers[address.key] = broker
        broker.probe.start(self.monitor.memory)
        return broker

    def _update(self) -> None:
        with self._changing:
            monitor = self.monitor
            grace_s = monitor.orders.timings.start_grace_s
            started = [loop for loop in self._loops if loop.started]  # Before their meters are set.
            for loop in self._loops:
                loop.meter.start_grace_s = grace_s
                loop.stop_grace_s = monitor.settings.stop_grace_s
                loop.stall_after_s = monitor.orders.timings.stall_after_s
                loop.update()
                with monitor.problems.of(f"fetching jobs of {loop.meter.queue}"):
                    if loop.fetch_error:
                        raise loop.fetch_error.with_traceback(None)
            if not all(loop.closed for loop in self._loops):
                self._drop_closed()
            monitor.meters[:] = [loop.meter for loop in self._loops]
            lately = time.monotonic() - _IN_DOUBT_FOR_S
            troubled = (loop.was_troubled_since(lately) for loop in self._loops)
            in_doubt = monitor.is_in_doubt or any(troubled)
            for broker in self._brokers.values():
                served = (
                    it for it in (*self._closed.values(), *self._loops) if it.broker is broker
                )
                broker.readers = [(loop.meter.queue, loop.wait_lists) for loop in served]
                broker.keep_pace(monitor.orders.timings.interval_s, in_doubt=in_doubt)
            # Past the grace a loop that has never fetched is parked, which a self-exit can cure.
            late = monitor.started or monitor.uptime_s >= grace_s
            monitor.started = any(late or not loop.meter.starting for loop in started)
            monitor.app_deadline = self._app_deadline(monitor.app_deadline)

    def _drop_closed(self) -> None:
        closed = [loop for loop in self._loops if loop.closed]
        self._loops = [loop for loop in self._loops if loop not in closed]
        for loop in closed:
            if loop.broker and all(it.meter.queue != loop.meter.queue for it in self._loops):
                self._closed[loop.meter.queue] = loop
        for queue in list(self._closed)[:-_CLOSED_LOOPS_KEPT]:
            del self._closed[queue]

    def _app_deadline(self, deadline: float | None) -> float | None:
        """The app may wait for its jobs for as long as it likes.

        It may also outlive its workers. It then drains no longer, and they are paused.
        """
        now, loops = time.monotonic(), self._loops
        anew = now + self.monitor.settings.stop_grace_s
        were_closed, self._all_closed = self._all_closed, all(loop.closed for loop in loops)
        if not loops or not all(loop.closing for loop in loops):
            return None
        if self._all_closed:
            if not were_closed:
                return anew
            return deadline if deadline and deadline - now > _LAST_OF_THE_DRAIN_S else None
        busy = (loop.meter.has_time_left(loop.stall_after_s, untimed=True) for loop in loops)
        return anew if deadline is None or any(busy) else deadline

    def _is_told_to_stop(self) -> bool:
        for loop in self._loops:
            with loop.hook():
                loop.look()
        return any(loop.told_to_stop for loop in self._loops)

    def _wait_lists(self) -> list[WaitList]:
        return [it for broker in self._brokers.copy().values() for it in broker.wait_lists]

    def _drain(self) -> None:
        for loop in self._loops:
            if not loop.closing:
                loop.drain()

    def _put_back(self) -> None:
        for loop in self._loops:
            with self.monitor.problems.of(f"putting back the jobs of {loop.meter.queue}"):
                loop.put_back()

    def _end_children(self) -> None:
        for loop in self._loops:
            loop.end_children()


_process: Process | None = None
_creating = threads.lock()


def attach(loop: Watched, address: Address | None = None) -> None:
    """The first call starts the process's health server."""
    global _process
    redis_url = address.redis_url if address else None
    with _creating:
        process = _process = _process or Process(redis_url, led_by_parent=loop.led_by_parent)
    process.add(loop, address)


def attach_with_broker(loop: Watched, address: Address | None) -> None:
    if address is None and "broker" not in loop.checks:
        needed = 'watch(..., depends_on={"broker": check})'
        loop.give_no_signal(f"its broker cannot be probed; the signal needs {needed}")
    attach(loop, address)


def finish() -> None:
    if _process:
        _process.finish()


def _forget() -> None:
    """A forked child neither signs its parent off nor waits for a lock that a lost thread held."""
    global _process, _creating
    _process, _creating = None, threads.lock()


os.register_at_fork(after_in_child=_forget)
