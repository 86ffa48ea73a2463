"""How a process leaves: it drains what it can, by a deadline that nothing in it can hold up."""

from __future__ import annotations

import contextlib
import faulthandler
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence

import msgspec
from redis import RedisError

from .. import text
from ..clients.connect import run_script, sync_client
from ..contract import HeldJob, HeldJobs
from ..settings import DOCKER_STOP_GRACE_S, UNTIMED_JOB_GRACE_S, Settings
from .hand_back import HandBack
from .heartbeat import Heartbeat
from .meter import Meter, held_jobs

log = logging.getLogger("stalldog")

_IDLE_WAIT_S = 2.0
"""How long the app's own shutdown may take once it has no job worth waiting for."""
_HAND_BACK_S = 2.0
"""The part of the stop grace kept for cancelling jobs and handing them back."""
_PUT_BACK_S = 3.0
_FAREWELL_S = 0.5
_JOBS_IN_FAREWELL = 2000


class Departure:
    def __init__(
        self,
        settings: Settings,
        heartbeat: Heartbeat,
        meters: Sequence[Meter],
        stall_after_s: Callable[[], float],
    ) -> None:
        self._settings = settings
        self._heartbeat = heartbeat
        self._meters = meters
        self._stall_after_s = stall_after_s
        self._begun = threading.Lock()
        self._ended = threading.Lock()
        self._pid = os.getpid()  # A forked child must never hand back its parent's jobs.
        self._exit_code = 0
        self._unhurried_since: float | None = None
        self._cut: HeldJobs | None = None
        self.deadline: float | None = None
        self.signed_off = False
        self.before_exit: Callable[[], object] = lambda: None
        """Ends any child process that would go on with a job after we have gone."""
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
        threading.Thread(target=self._enforce, name="stalldog-deadline", daemon=True).start()
        if exit_code:
            faulthandler.dump_traceback(file=2, all_threads=True)
        threading.Thread(target=drain, name="stalldog-drain", daemon=True).start()

    def set_deadline(self, stop_grace_s: float) -> None:
        """By itself it only reports `draining`: nothing ends the process."""
        self.deadline = time.monotonic() + max(stop_grace_s - _HAND_BACK_S, stop_grace_s / 2)

    def worth_waiting(self) -> bool:
        """Is there time left, and a job in flight that may yet finish?"""
        now, since = time.monotonic(), self._unhurried_since
        if self.deadline is None or (since is None and now >= self.deadline):
            return False
        # A loop may go on taking jobs, so only those that ran at the start can ask for longer.
        only = since if since is not None and now - since >= UNTIMED_JOB_GRACE_S else None
        return any(
            it.has_time_left(self._stall_after_s(), untimed=only is None, begun_by=only)
            for it in self._meters
        )

    def cut_jobs(self) -> None:
        """Call it before cancelling the jobs that still run, since they then leave their meters."""
        self._cut = held_jobs(self._meters, sys.maxsize)

    def end(self, *, clean: bool = True) -> None:
        """Hand back what is left. Returns only from a plain stop with no handler still running.

        If the stop is not `clean`, any job may be what wedged the process, so all are counted.
        """
        with self._ended:
            running = any(meter.jobs() for meter in self._meters)
            exits = running or self._exit_code or not clean
            if exits:
                _briefly(self.put_back, _PUT_BACK_S)
            if hand_back := self._sign_off(clean):
                if running and self._heartbeat.queues:
                    _flush()
                    hand_back.run_without_threads(self._exit_code)
                hand_back.run()
            if exits:
                self.before_exit()
                _flush()
                os._exit(self._exit_code)

    def sign_off(self) -> None:
        """For an app that ends by itself, and whose jobs are its own library's to hand back."""
        with self._ended:
            if hand_back := self._sign_off(clean=True):
                hand_back.run()

    def _sign_off(self, clean: bool) -> HandBack | None:
        if self.signed_off:
            return None
        self.signed_off = True
        cut = self._jobs_left()
        if cut.listed:
            log.warning("this exit cuts or strands: %s", cut.names(_JOBS_IN_FAREWELL))
        if not (url := self._settings.redis_url):
            return None
        with contextlib.suppress(RedisError):  # The watchdog then goes by our last answer.
            key = self._heartbeat.keys.farewell(self._heartbeat.boot_id)
            run_script(sync_client(url, _FAREWELL_S), "farewell", [key], msgspec.json.encode(cut))
        return self._hand_back(url, clean)

    def _jobs_left(self) -> HeldJobs:
        """With those whose handler has returned, if Redis has yet to hear of it."""
        jobs = (self._cut or held_jobs(self._meters, sys.maxsize)).listed
        known = {(job.queue, job.id) for job in jobs}
        names = {key: text.clean(name, 100) for name, key in self._heartbeat.queues.items()}
        claimed = (
            HeldJob(names[it.queue], text.clean(it.id, 100)) for it in self._heartbeat.begun()
        )
        jobs += tuple(job for job in claimed if (job.queue, job.id) not in known)
        return HeldJobs(jobs[:_JOBS_IN_FAREWELL], max(0, len(jobs) - _JOBS_IN_FAREWELL))

    def _hand_back(self, redis_url: str, clean: bool) -> HandBack:
        heartbeat = self._heartbeat
        interrupted = [
            heartbeat.queues[meter.queue] + job.id
            for meter in self._meters
            if meter.queue in heartbeat.queues
            for job in (meter.overdue(self._stall_after_s()) if clean else meter.jobs())
        ]
        arguments = [heartbeat.boot_id, heartbeat.record(), *interrupted]
        return HandBack(redis_url, heartbeat.keys.heartbeats, arguments)

    def _enforce(self) -> None:
        assert self.deadline is not None
        busy_at = time.monotonic()
        # A gap between two jobs is not the end: a library may still run those it has fetched.
        while time.monotonic() < min(busy_at + _IDLE_WAIT_S, self.deadline + _HAND_BACK_S / 2):
            time.sleep(0.1)
            if self.worth_waiting():
                busy_at = time.monotonic()
                if self._unhurried_since is not None:
                    self.set_deadline(DOCKER_STOP_GRACE_S)
        log.warning("the shutdown did not end by its deadline; leaving now")
        self.end(clean=False)


def _flush() -> None:
    """Flush the standard streams, but do not wait for a handler that holds their lock."""

    def flush() -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()

    _briefly(flush, 0.2)


def _briefly(call: Callable[[], object], limit_s: float) -> None:
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(limit_s)
