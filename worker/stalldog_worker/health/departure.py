"""How a process leaves: it drains what it can, by a deadline that nothing in it can hold up."""

import contextlib
import faulthandler
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence

from ..settings import Settings
from .hand_back import HandBack
from .heartbeat import Heartbeat
from .meter import Meter

log = logging.getLogger("stalldog")

_IDLE_WAIT_S = 2.0
"""How long the app's own shutdown may take once it has no job worth waiting for."""
_HAND_BACK_S = 2.0
"""The part of the stop grace kept for cancelling jobs and handing them back."""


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
        self.deadline: float | None = None
        self.signed_off = False
        self.before_exit: Callable[[], object] = lambda: None
        """Ends any child process that would go on with a job after we have gone."""

    def begin(self, exit_code: int, stop_grace_s: float, drain: Callable[[], object]) -> None:
        """Start to leave, once. `drain` runs on a thread of its own, so it may block or hang."""
        if os.getpid() != self._pid or not self._begun.acquire(blocking=False):
            return
        self._exit_code = exit_code
        self.set_deadline(stop_grace_s)
        threading.Thread(target=self._enforce, name="stalldog-deadline", daemon=True).start()
        if exit_code:
            faulthandler.dump_traceback(file=2, all_threads=True)
        threading.Thread(target=drain, name="stalldog-drain", daemon=True).start()

    def set_deadline(self, stop_grace_s: float) -> None:
        """By itself it only reports `draining`: nothing ends the process."""
        self.deadline = time.monotonic() + max(stop_grace_s - _HAND_BACK_S, stop_grace_s / 2)

    def worth_waiting(self) -> bool:
        """Is there time left, and a job in flight that may yet finish?"""
        limit_s = self._stall_after_s()
        healthy = any(len(meter.jobs()) > len(meter.overdue(limit_s)) for meter in self._meters)
        return healthy and self.deadline is not None and time.monotonic() < self.deadline

    def end(self, *, clean: bool = True) -> None:
        """Hand back what is left. Returns only from a plain stop with no handler still running.

        If the stop is not `clean`, any job may be what wedged the process, so all are counted.
        """
        with self._ended:
            running = any(meter.jobs() for meter in self._meters)
            if self._settings.redis_url and not self.signed_off:
                self.signed_off = True
                hand_back = self._hand_back(self._settings.redis_url, clean)
                if running and self._heartbeat.queues:
                    _flush()
                    hand_back.run_without_threads(self._exit_code)
                hand_back.run()
            if running or self._exit_code or not clean:
                self.before_exit()
                _flush()
                os._exit(self._exit_code)

    def sign_off(self) -> None:
        """For an app that ends by itself, and whose jobs are its own library's to hand back."""
        with self._ended:
            if self._settings.redis_url and not self.signed_off:
                self.signed_off = True
                self._hand_back(self._settings.redis_url, clean=True).run()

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
        busy_at, latest = time.monotonic(), self.deadline + _HAND_BACK_S / 2
        # A gap between two jobs is not the end: a library may still run those it has fetched.
        while time.monotonic() < min(busy_at + _IDLE_WAIT_S, latest):
            time.sleep(0.1)
            if self.worth_waiting():
                busy_at = time.monotonic()
        log.warning("the shutdown did not end by its deadline; leaving now")
        self.end(clean=False)


def _flush() -> None:
    """Flush the standard streams, but do not wait for a handler that holds their lock."""

    def flush() -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()

    thread = threading.Thread(target=flush, daemon=True)
    thread.start()
    thread.join(0.2)
