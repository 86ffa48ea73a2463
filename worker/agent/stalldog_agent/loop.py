"""Any hand-written polling loop: pgmq, SQS, Kafka. It needs no Redis."""

from __future__ import annotations

import os
import sys
from types import TracebackType

from .adapter.process import attach
from .adapter.watched import Checks, Watched, seconds
from .frames import own_code
from .monitor.event_loops import running_loop
from .monitor.meter import Meter
from .monitor.runners import current_runner
from .values import Duration, as_count, as_name, as_seconds, setting

__all__ = ["Loop", "watch"]


def watch(
    queue: str,
    *,
    fetch_every: Duration | None,
    concurrency: int = 1,
    timeout: Duration | None = None,
    depends_on: Checks | None = None,
) -> Loop:
    """`fetch_every` is the longest normal time between two replies: the poll and any sleep."""
    slots = setting("concurrency", as_count, concurrency)
    watched = _Polled([setting("queue", as_name, queue)], slots, depends_on)
    watched.fetch_every_s = seconds("fetch_every", fetch_every)
    own_code.declare(sys._getframe(1).f_code.co_filename)
    return Loop(watched, seconds("timeout", timeout))


class Loop:
    """No method blocks, so threads, coroutines and signal handlers may all call them."""

    def __init__(self, watched: Watched, timeout_s: float | None) -> None:
        self._watched = watched
        self._meter = watched.meter
        self._timeout_s = timeout_s
        self._attached = False
        self._fetcher = current_runner()
        self._meter.runners = lambda: [self._fetcher]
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
        self._fetcher = current_runner()
        self._meter.event_loop = running_loop() or self._meter.event_loop

    def job(self, id: object = "", name: str = "") -> _Job:
        """A context manager to hold around each job."""
        return _Job(self._meter, str(id), name, self._timeout_s)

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


def _is_reimport() -> bool:
    """A child of `multiprocessing` may import the app's modules anew, only to run one function."""
    process = sys.modules.get("multiprocessing.process")
    return bool(process and getattr(process.current_process(), "_inheriting", False))


class _Polled(Watched):
    def drain(self) -> None:
        self.closing = True


class _Job:
    __slots__ = ("_facts", "_meter", "_running")

    def __init__(self, meter: Meter, id: str, name: str, timeout_s: float | None) -> None:
        self._meter = meter
        self._facts = id, name, timeout_s

    def __enter__(self) -> None:
        self._running = self._meter.job_taken(*self._facts, None, current_runner())
        if self._running.timeout_s:  # Only a job with a timeout may block it.
            self._meter.event_loop = running_loop() or self._meter.event_loop

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if error is None or isinstance(error, Exception):
            self._meter.job_ended(self._running, error)
        else:  # It was cancelled, or the process is ending.
            self._meter.job_left(self._running)
