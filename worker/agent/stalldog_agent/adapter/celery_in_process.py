"""A pool that runs tasks in the main process: threads, solo, gevent or eventlet."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from ..monitor.meter import Meter
from ..monitor.runners import current_runner
from .celery_limits import Limits
from .celery_outcomes import UNKNOWN, note_error, note_result
from .celery_unstarted import request_of


class _Call(partial[object]):
    def __reduce__(self) -> tuple[Any, ...]:
        """Another package's pool may send it to a process, which then gets Celery's own."""
        return partial, (self.args[1],)


class InProcess:
    """A job lasts as long as its call. Celery's own list keeps for ever one that raises SystemExit.

    The meter hears of it before it begins, since it may hold the GIL from its first line.
    """

    def __init__(self, worker: Any, meter: Meter, limits: Limits) -> None:
        self._pool = pool = worker.pool
        self._meter = meter
        self._limits = limits
        self._is_celerys = type(pool).__module__.startswith("celery.concurrency.")
        self._looked_at = self._free_since = time.monotonic()
        self._jobs_taken = 0
        apply, run = pool.apply_async, self._run

        def apply_async(target: Any, *arguments: object, **options: object) -> object:
            request = request_of(options.get("accept_callback"))
            return apply(_Call(run, request, target), *arguments, **options)

        pool.apply_async = apply_async

    @property
    def slots(self) -> int:
        """An older green pool counts the tasks that run, and not its slots."""
        return int(self._pool._pool.size if self._pool.is_green else self._pool.num_processes)

    def look(self) -> None:
        meter, now = self._meter, time.monotonic()
        if meter.jobs_taken != self._jobs_taken or meter.in_flight >= meter.concurrency:
            self._jobs_taken, self._free_since = meter.jobs_taken, now
        if self._pool.is_green and meter.is_blocked:
            self._excuse_the_blocked(now - self._looked_at)
        self._looked_at = now

    def has_begun(self, request: Any) -> bool:
        return request.time_start is not None

    def startable_since(self, waiting: Mapping[Any, float]) -> float | None:
        """These pools start jobs in order, so each start shows that the rest will have a turn."""
        meter = self._meter
        if not (waiting and self._is_celerys and meter.in_flight < self.slots):
            return None
        return max(min(waiting.values()), self._free_since)

    def runners(self) -> Iterable[object]:
        return ()

    def wake_children(self) -> None:
        pass

    def end_children(self) -> None:
        pass

    def _excuse_the_blocked(self, lost_s: float) -> None:
        """A task with no limit may block the hub, and no other is late for that time."""
        jobs = self._meter.jobs()
        # A live greenlet has no frame to show only while it is the one that runs.
        if any(it.timeout_s is None and not getattr(it.runner, "gr_frame", True) for it in jobs):
            for job in jobs:
                job.lost_s += lost_s

    def _run(self, request: Any, target: Callable[..., object], /, *args: Any, **kw: Any) -> object:
        meter = self._meter
        try:
            limit_s, soft_s = self._limits.of(request)
            id, name = (request.id, request.name) if request else ("", UNKNOWN)
            job = meter.job_taken(str(id), str(name), limit_s, None, current_runner())
            if soft_s and not limit_s:
                meter.allow(job, soft_s)
        except Exception:
            job = None
        if job is None:
            return target(*args, **kw)
        try:
            result = target(*args, **kw)
        except BaseException as error:
            with contextlib.suppress(Exception):
                note_error(meter.outcomes, request, error)
            raise
        finally:
            meter.job_left(job)
        try:  # noqa: SIM105  `suppress` would cost as much as all the rest.
            note_result(meter.outcomes, request, result)
        except Exception:
            pass
        return result
