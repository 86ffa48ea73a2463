"""How a process leaves: it drains what it can, by a deadline that nothing in it can hold up."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from .. import log, threads
from ..contract import HeldJobs
from ..settings import DOCKER_STOP_GRACE_S, UNTIMED_JOB_GRACE_S
from ..text import describe
from .heartbeat import Heartbeat
from .meter import Meter, held_jobs

if TYPE_CHECKING:
    from ..clients.connect import Scripts

_IDLE_WAIT_S = 2.0
"""How long the app's own shutdown may take once it has no job worth waiting for."""
_HAND_BACK_S = 2.0
"""The part of the stop grace kept for cancelling jobs and handing them back."""
_STARVED_S = 0.3
"""A step this long shows that the process did not run. The drain then has as long to catch up."""
_PUT_BACK_S = 3.0
_GOODBYE_S = 0.5
_FAREWELL_S = 0.5
_SIGN_OFF_S = 1.0
_ROUND_TRIPS = 4
"""To connect, to log in, to find that Redis lacks the script, and to send it."""
_JOBS_IN_FAREWELL = 2000


class Departure:
    def __init__(
        self,
        heartbeat: Heartbeat,
        connect: Callable[[float], Scripts] | None,
        meters: Sequence[Meter],
        stall_after_s: Callable[[], float],
    ) -> None:
        self._connect = connect
        self._heartbeat = heartbeat
        self._meters = meters
        self._stall_after_s = stall_after_s
        self._begun = threads.lock()
        self._ended = threads.lock()
        self._pid = os.getpid()  # A forked child must never hand back its parent's jobs.
        self._exit_code = 0
        self._unhurried_since: float | None = None
        self._drain_lives = False
        self._cut: HeldJobs | None = None
        self.deadline: float | None = None
        self.before_exit: Callable[[], object] = lambda: None
        """Ends any child process that would go on with a job after we have gone."""
        self.instead_of_exit: Callable[[], object] = lambda: None
        """Of a self-exit. It need not return."""
        self.log_stacks: Callable[[], object] = lambda: None
        self.on_sign_off: Callable[[], object] = lambda: None
        self.put_back: Callable[[], object] = lambda: None
        """Returns the jobs that a library has fetched ahead to their queues."""

    def begin(
        self, exit_code: int, stop_grace_s: float | None, drain: Callable[[], object]
    ) -> None:
        """Start to leave, once. `drain` runs on a thread of its own, so it may block or hang.

        With no `stop_grace_s` the deadline moves on while a job may yet finish, or until a call
        that has one.
        """
        if os.getpid() != self._pid:
            return
        if stop_grace_s:
            self._unhurried_since = None
        if not self._begun.acquire(blocking=False):
            return
        self._exit_code = exit_code
        self._unhurried_since = None if stop_grace_s else time.monotonic()
        self.set_deadline(stop_grace_s or DOCKER_STOP_GRACE_S)
        threads.start("stalldog-deadline", self._enforce)
        if exit_code:
            self.log_stacks()
        threads.start("stalldog-drain", drain)

    def set_deadline(self, stop_grace_s: float) -> None:
        """By itself it only reports `draining`: nothing ends the process."""
        self.deadline = time.monotonic() + max(stop_grace_s - _HAND_BACK_S, stop_grace_s / 2)

    def worth_waiting(self) -> bool:
        """Is there time left, and a job in flight that may yet finish?"""
        now, since = time.monotonic(), self._unhurried_since
        if self.deadline is None or (since is None and now >= self.deadline):
            return False
        # A loop may go on taking jobs, so only those that ran at the start can ask for longer.
        late = since is not None and now - since >= UNTIMED_JOB_GRACE_S
        only = since if late and not self._heartbeat.settings.attached else None
        return any(
            it.has_time_left(self._stall_after_s(), untimed=only is None, begun_by=only)
            for it in self._meters
        )

    def cut_jobs(self) -> None:
        """Call it before cancelling the jobs that still run, since they then leave their meters."""
        self._drain_lives = True
        self._cut = held_jobs(self._meters, sys.maxsize)

    def end(self, *, clean: bool = True) -> None:
        """Hand back what is left. Returns only from a plain stop with no handler still running.

        If the stop is not `clean`, any job may be what wedged the process, so all are counted. A
        drain that came as far as `cut_jobs` was only slow.
        """
        with self._ended:
            running = any(meter.jobs() for meter in self._meters)
            exits = running or self._exit_code or not clean
            if exits:
                threads.briefly("stalldog-put-back", self.put_back, _PUT_BACK_S)
            self._sign_off(clean=clean or self._drain_lives, under_handlers=running)
            if exits:
                self.before_exit()
                log.flush_all()
                if self._exit_code:
                    self.instead_of_exit()
                os._exit(self._exit_code)

    def sign_off(self, *, crashed: bool = False) -> None:
        """For an app that ends by itself, and whose jobs are its own library's to hand back."""
        with self._ended:
            self._sign_off(clean=True, under_handlers=False, crashed=crashed)

    def _sign_off(self, *, clean: bool, under_handlers: bool, crashed: bool = False) -> None:
        heartbeat = self._heartbeat
        if heartbeat.has_ended:
            return
        heartbeat.has_ended = True
        self.on_sign_off()
        cut = self._jobs_left()
        if cut.listed:
            log.warning("this exit cuts or strands: %s", cut.names(_JOBS_IN_FAREWELL))
        if heartbeat.settings.watchdog_url and not crashed:
            from ..orders.by_url import say_goodbye  # Loaded since the start.

            goodbye = partial(say_goodbye, heartbeat.settings, heartbeat.boot_id)
            threads.briefly("stalldog-goodbye", goodbye, _GOODBYE_S)
        if not (connect := self._connect):
            return

        def say_farewell() -> None:
            key = heartbeat.keys.farewell(heartbeat.boot_id)
            word = {**vars(cut), "crashed": True} if crashed else cut
            with contextlib.suppress(Exception):  # The watchdog then goes by our last answer.
                connect(_FAREWELL_S)("farewell", [key], json.dumps(word, default=vars))

        def sign_off(interrupted: list[tuple[str, str]]) -> None:
            try:
                heartbeat.sign_off(connect(_SIGN_OFF_S), interrupted)
            except Exception as error:
                log.warning("could not sign off: %s", describe(error))

        threads.briefly("stalldog-farewell", say_farewell, _ROUND_TRIPS * _FAREWELL_S)
        interrupted = [
            (meter.queue, job.id)
            for meter in self._meters
            for job in (meter.overdue(self._stall_after_s()) if clean else meter.jobs())
        ]
        if under_handlers:
            heartbeat.exit_under_handlers(interrupted, self._exit_code)
        limit_s = _ROUND_TRIPS * _SIGN_OFF_S
        threads.briefly("stalldog-sign-off", partial(sign_off, interrupted), limit_s)

    def _jobs_left(self) -> HeldJobs:
        """With those whose handler has returned, if Redis has yet to hear of it."""
        jobs = (self._cut or held_jobs(self._meters, sys.maxsize)).listed
        known = {(job.queue, job.id) for job in jobs}
        jobs += tuple(it for it in self._heartbeat.unfinished() if (it.queue, it.id) not in known)
        return HeldJobs(jobs[:_JOBS_IN_FAREWELL], max(0, len(jobs) - _JOBS_IN_FAREWELL))

    def _enforce(self) -> None:
        assert self.deadline is not None
        busy_at = time.monotonic()
        # A gap between two jobs is not the end: a library may still run those it has fetched.
        while time.monotonic() < min(busy_at + _IDLE_WAIT_S, self.deadline + _HAND_BACK_S / 2):
            slept_at = time.monotonic()
            threads.sleep(0.1)
            if time.monotonic() - slept_at > _STARVED_S:
                threads.sleep(_STARVED_S)
            if self.worth_waiting():
                busy_at = time.monotonic()
                if self._unhurried_since is not None:
                    self.set_deadline(DOCKER_STOP_GRACE_S)
        log.warning("the shutdown did not end by its deadline; leaving now")
        self.end(clean=False)
