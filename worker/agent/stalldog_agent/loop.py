"""Any hand-written polling loop: pgmq, SQS, Kafka. It needs no Redis."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from types import TracebackType

from .adapter.arguments import Checks, seconds
from .adapter.process import attach
from .adapter.watched import Watched
from .contract import WaitList
from .frames import own_code
from .monitor.event_loops import running_loop
from .monitor.meter import Meter
from .monitor.runners import current_runner
from .values import ConfigError, Duration, as_count, as_name, as_seconds, setting

__all__ = ["Loop", "watch"]

_WAIT_LIST_KEPT_S = 60.0
_MOST_SECONDS = 1e9
_MOST_JOBS = 2**50


def watch(
    queue: str,
    *,
    fetch_every: Duration | None,
    concurrency: int = 1,
    timeout: Duration | None = None,
    depends_on: Checks | None = None,
    unstarted: Callable[[], int] | None = None,
) -> Loop:
    """`fetch_every` is the longest normal time between two replies: the poll and any sleep.

    `unstarted` counts the jobs that are fetched, and that any free slot may start. Another thread
    calls it.
    """
    if not (unstarted is None or callable(unstarted)):
        raise ConfigError("unstarted: give a function that returns a number of jobs")
    slots = setting("concurrency", as_count, concurrency)
    watched = _Polled([setting("queue", as_name, queue)], slots, depends_on)
    watched.count_unstarted = unstarted
    watched.fetch_every_s = seconds("fetch_every", fetch_every)
    if fetch_every is None:  # The app has chosen that, so it needs no warning.
        why = "its fetch_every is None; the signal needs the longest time between two replies there"
        watched.give_no_signal(why, warn=False)
    own_code.declare(sys._getframe(1).f_code.co_filename)
    return Loop(watched, seconds("timeout", timeout))


class Loop:
    """No method blocks, so threads, coroutines and signal handlers may all call them."""

    def __init__(self, watched: Watched, timeout_s: float | None) -> None:
        self._watched = watched
        self._meter = watched.meter
        self._timeout_s = timeout_s
        self._meter.limits_every_job = timeout_s is not None
        self._attached = False
        self._fetcher: object = None
        maker = current_runner()
        self._meter.runners = lambda: [maker if self._fetcher is None else self._fetcher]
        os.register_at_fork(after_in_child=self._detach)
        if not _is_reimport():
            self._attach()

    @property
    def running(self) -> bool:
        """False once the loop should take no more jobs."""
        return not self._watched.closing

    def fetched(self) -> None:
        """The queue has replied, with jobs or with none."""
        if not self._attached:  # The loop runs in a child, as after a daemon's fork.
            self._attach()
        self._meter.fetched()
        if (runner := current_runner()) != self._fetcher:
            self._fetcher = runner
            self._meter.event_loop = running_loop() or self._meter.event_loop

    def job(self, id: object = "", name: str = "", *, timeout: Duration | None = None) -> _Job:
        """A context manager to hold around each job. An exception that leaves it is a failure."""
        timeout_s = self._timeout_s if timeout is None else seconds("timeout", timeout)
        return _Job(self._meter, str(id), str(name), timeout_s)

    def waiting(
        self,
        count: int,
        *,
        oldest_age_s: float | None = None,
        late: int = 0,
        late_s: float | None = None,
    ) -> None:
        """Say how many jobs wait in the queue, and how many scheduled ones should have joined them.

        It holds for a minute, so that a loop which has stopped looking keeps no old number alive.
        """
        counts = [int(min(max(0, it), _MOST_JOBS)) for it in (count, late)]
        said = WaitList(
            self._meter.queue,
            counts[0],
            _age_s(oldest_age_s),
            late=counts[1],
            late_s=_age_s(late_s),
        )
        until = time.monotonic() + _WAIT_LIST_KEPT_S
        self._meter.wait_list = lambda: said if time.monotonic() < until else None

    def pause(self, duration: Duration, reason: str = "rate_limit") -> None:
        """Say that the loop will not fetch for this long, on purpose. The sleep is the caller's."""
        self._meter.pause(reason, setting("duration", as_seconds, duration))

    def stop(self) -> None:
        """The app's own shutdown has begun."""
        self._watched.closing = True

    def __enter__(self) -> Loop:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if isinstance(error, Exception) and self.running:
            self._meter.running = False
        else:
            self._watched.closing = self._watched.closed = True

    def _attach(self) -> None:
        self._attached = True
        attach(self._watched)

    def _detach(self) -> None:
        self._attached = False


def _age_s(given: float | None) -> float | None:
    """Two clocks that differ can make it negative, and the contract would then refuse it."""
    return None if given is None else min(max(0.0, float(given)), _MOST_SECONDS)


def _is_reimport() -> bool:
    """A child of `multiprocessing` may import the app's modules anew, only to run one function."""
    process = sys.modules.get("multiprocessing.process")
    return bool(process and getattr(process.current_process(), "_inheriting", False))


class _Polled(Watched):
    count_unstarted: Callable[[], int] | None = None
    _startable_at: float | None = None

    def look(self) -> None:
        if self.count_unstarted is None:
            return
        try:
            count = min(max(0, int(self.count_unstarted())), _MOST_JOBS)
        except Exception:  # What it counts may not exist yet.
            count = 0
        since = self.meter.could_start_since
        if count and since is not None and not self.meter.starting:
            self._startable_at = max(since, self._startable_at or time.monotonic())
        else:
            self._startable_at = None
        self.meter.unstarted(count, self._startable_at)

    def drain(self) -> None:
        self.closing = True


class _Job:
    __slots__ = ("_id", "_meter", "_name", "_running", "_said", "_timeout_s")

    def __init__(self, meter: Meter, id: str, name: str, timeout_s: float | None) -> None:
        self._meter = meter
        self._id = id
        self._name = name
        self._timeout_s = timeout_s
        self._said = False

    def fail(self, error: BaseException | str) -> None:
        """For an error that the loop catches inside the block."""
        if not self._said:
            self._said = True
            self._meter.outcomes.failed(self._name, self._id, error)

    def put_off(self) -> None:
        """It has neither finished nor failed, however the block ends: it is to run later."""
        self._said = True

    def __enter__(self) -> _Job:
        meter, runner = self._meter, current_runner()
        self._running = job = meter.job_taken(self._id, self._name, self._timeout_s, None, runner)
        if job.timeout_s:  # Only a job with a timeout may block it.
            meter.event_loop = running_loop() or meter.event_loop
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if not self._said and (error is None or isinstance(error, Exception)):
            self._meter.job_ended(self._running, error)
        else:  # Also if it was cancelled, or the process is ending.
            self._meter.job_left(self._running)
