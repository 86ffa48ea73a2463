"""A prefork pool: which of its children run a job, and which could start one."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import signal
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from celery.worker import state
from celery.worker.autoscale import Autoscaler

from ..helper.surroundings import entry_of
from ..monitor.meter import Meter, RunningJob
from ..monitor.runners import Child
from .celery_board import Board, Row
from .celery_limits import Limits
from .celery_outcomes import UNKNOWN, note_error, note_result
from .celery_slots import Slot
from .celery_unstarted import members, request_of

_REAPED_WITHIN_S = 5.0
"""Celery may notice only this late that a child has gone, and take back the job in its pipe."""


class Prefork:
    def __init__(self, worker: Any, meter: Meter, limits: Limits, board: Board | None) -> None:
        self._worker = worker
        self._pool = worker.pool._pool  # Celery lets go of it as it stops.
        self._meter = meter
        self._limits = limits
        self._board = board
        self._rows: dict[Any, Row | None] = {}
        """Of each live child."""
        self._jobs: dict[tuple[int, object], RunningJob] = {}
        self._slots: dict[int, Slot] = {}
        self._suspects: list[int] = []
        self._some_are_not_up = False
        self._reaped_by = -math.inf
        self._empty_since = math.inf
        """Since jobs have waited for the autoscaler to make a first child."""
        apply, returned, failed = worker.pool.apply_async, self._returned, self._failed

        def apply_async(*arguments: object, **options: Any) -> object:
            if (on_return := options.get("callback")) and (request := request_of(on_return)):
                options["callback"] = partial(returned, request, on_return)
                if on_error := options.get("error_callback"):
                    options["error_callback"] = partial(failed, request, on_error)
            return apply(*arguments, **options)

        worker.pool.apply_async = apply_async

    @property
    def slots(self) -> int:
        """With those that the autoscaler may add."""
        scaler = getattr(self._worker, "autoscaler", None)
        return int(max(self._pool._processes, scaler.max_concurrency if scaler else 0))

    def look(self) -> None:
        jobs, board = {}, self._board
        try:
            children = [it for it in list(self._pool._pool) if _is_alive(it.pid)]
            before = self._rows
            self._rows = {it: board.row_of(it) if board else None for it in children}
            if any(row and row.has_been_up for it, row in before.items() if it not in self._rows):
                self._reaped_by = time.monotonic() + _REAPED_WITHIN_S
            for child, row in self._rows.items():
                if found := self._job_of(child, row):
                    jobs[found[0]] = found[1]
        finally:  # A job that we can no longer see must not grow overdue.
            self._jobs = jobs
            self._meter.mirror(jobs.values(), state.all_total_count[0])

    def has_begun(self, request: Any) -> bool:
        if request.time_start is not None:
            return True
        job = request._apply_result and request._apply_result()
        return bool(job) and any(row and row.job == job._job for row in self._rows.values())

    def startable_since(self, waiting: Mapping[Any, float]) -> float | None:
        """A job that Celery has written to a child's pipe can start only there."""
        free, rows = self._free_slots(bool(waiting)), self._rows
        written = {
            request: job._write_to
            for job in list(self._pool._cache.values())
            if job._write_to in rows and (request := request_of(job._accept_callback)) in waiting
        }
        self._suspects = [
            child.pid
            for child, row in rows.items()
            if child.index in free and (child in written.values() or not (row and row.up))
        ]
        up = {child.index for child, row in rows.items() if row and row.up}
        self._some_are_not_up = bool(self._board and free.keys() - up)
        times = [
            max(waiting[request], free[child.index].free_since)
            for request, child in written.items()
            if child.index in free
        ]
        others = [since for request, since in waiting.items() if request not in written]
        if any(child.index not in free for child in written.values()):
            # As with `-O fast`. That job has the turn of a free child, which gets no other.
            taken = {child.index for child in written.values()}
            for index in free.keys() - taken:
                free[index].free_since = time.monotonic()
        elif others and free:
            free_since = min(it.free_since for it in free.values())
            times.append(max(min(others), free_since, self._reaped_by))
        return min(times, default=None)

    def runners(self) -> Iterable[object]:
        """The children that have a job to start, or have not come up."""
        unborn = ["its pool's children, which do not come up"] if self._some_are_not_up else []
        return [*map(Child, self._suspects), *unborn]

    def wake_children(self) -> None:
        """A drain would wait in vain for the job of a child that is stopped."""
        for pid, _ in list(self._jobs):
            if (entry := entry_of(pid)) and entry.state == "T":
                _signal(pid, signal.SIGCONT)

    def end_children(self) -> None:
        """One that hangs straight after the fork has not yet asked to die with its parent."""
        for child in list(self._pool._pool):
            _signal(child.pid, signal.SIGKILL)

    def _returned(self, request: Any, callback: Callable[..., object], result: Any) -> object:
        try:  # noqa: SIM105  `suppress` would cost as much as all the rest.
            note_result(self._meter.outcomes, request, result)
        except Exception:
            pass
        return callback(result)

    def _failed(self, request: Any, callback: Callable[..., object], failure: Any) -> object:
        with contextlib.suppress(Exception):
            note_error(self._meter.outcomes, request, failure.exception)
        return callback(failure)

    def _job_of(self, child: Any, row: Row | None) -> tuple[tuple[int, object], RunningJob] | None:
        if row and not row.busy:
            return None
        request = None if row else _last_accepted_by(child)
        if not (row or request):
            return None
        key = child.pid, row or id(request)
        if known := self._jobs.get(key):
            return key, known
        if row:  # An older Celery empties this cache when it reconnects.
            sent = self._pool._cache.get(row.job)
            request = request_of(sent._accept_callback) if sent else _last_accepted_by(child)
        limit_s, soft_s = self._limits.of(request)
        names = (str(request.id), str(request.name)) if request else ("", UNKNOWN)
        begun_at = row.begun_at if row else time.monotonic()
        job = RunningJob(*names, begun_at, limit_s, runner=Child(child.pid))
        job.least_s = soft_s
        return key, job

    def _free_slots(self, jobs_wait: bool) -> dict[int, Slot]:
        now, size, board = time.monotonic(), self._pool._processes, self._board
        # With `worker_proc_alive_timeout` the app has stated how long a child may take to start.
        grace_s = max(self._meter.start_grace_s, getattr(self._pool, "_proc_alive_timeout", 0))
        scaler: Any = getattr(self._worker, "autoscaler", None)
        if not size and jobs_wait and type(scaler) is Autoscaler and scaler.max_concurrency:
            self._empty_since = min(self._empty_since, now)
            # It sees a task with a countdown only once in each `keepalive`.
            size = int(now > self._empty_since + scaler.keepalive)
        else:
            self._empty_since = math.inf
        children = {child.index: child for child in self._rows}
        unborn = (index for index in itertools.count() if index not in children)
        indexes = [*children, *itertools.islice(unborn, max(0, size - len(children)))]
        self._slots = slots = {it: self._slots.get(it) or Slot(now) for it in indexes}
        busy, free = {pid for pid, _ in self._jobs}, {}
        for index, slot in slots.items():
            child = children.get(index)
            pid, row = child and child.pid, self._rows.get(child)
            works = bool(child) and (pid in busy or self._is_unseen(child))
            slot.worked_at(now if works else board.last_begun_at(index) if board else 0.0)
            if works or len(busy) >= size:
                slot.free_since = now
                continue
            free[index] = slot
            if row and row.job >= 0:
                slot.free_since = max(slot.free_since, row.ended_at)
            if not (row and row.up):
                if slot.is_on_its_way(pid, row, now, grace_s):
                    slot.free_since = now
            elif not jobs_wait:  # Or it could be one that dies before each job.
                slot.worked_at(now)
        return free

    def _is_unseen(self, child: Any) -> bool:
        """It may have come up, though it has no row. So it might as well be on its way out."""
        up = getattr(self._pool, "_fileno_to_inq", None)
        return not self._rows[child] and (up is None or up.get(child.inqW_fd) is child)


def _last_accepted_by(child: Any) -> Any:
    accepted = [it for it in members(state.active_requests) if it.worker_pid == child.pid]
    return max(accepted, key=lambda it: it.time_start or 0, default=None)


def _is_alive(pid: int | None) -> bool:
    """And our own child. It reaps nothing, which is the main loop's to do."""
    if pid is None or not hasattr(os, "waitid"):
        return pid is not None
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    except ChildProcessError:
        return False


def _signal(pid: int | None, number: int) -> None:
    if pid and _is_alive(pid):
        with contextlib.suppress(OSError):
            os.kill(pid, number)
