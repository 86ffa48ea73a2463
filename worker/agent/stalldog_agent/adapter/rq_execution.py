"""Follows the job of an RQ worker, from `execute_job` into the work horse and back."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import rq

from .. import threads
from ..monitor.meter import RunningJob
from ..monitor.runners import Child
from .rq_jobs import Progress, Step, name_of, stored_outcome, text_of
from .watched import Watched

_DEFAULT_TIMEOUT_S = 180
"""Not read from `Queue.DEFAULT_TIMEOUT`, since to change that is to state a limit."""
_KILLS_AFTER_S = 60
"""How long past a job's timeout RQ waits before it kills the work horse."""


def wrap(owner: object, name: str, wrapper: Callable[..., object]) -> None:
    if method := getattr(owner, name, None):
        setattr(owner, name, partial(wrapper, method))


def is_overridden(worker: object, name: str) -> bool:
    module = getattr(getattr(type(worker), name, None), "__module__", "rq")
    return name in vars(worker) or str(module).partition(".")[0] != "rq"


def is_stop(error: Exception) -> bool:
    """RQ's signal handler raises it at any line of the loop's thread, ours too."""
    return type(error).__name__ == "StopRequested"


class Execution:
    """The wrappers that only write to `Progress` run in the horse, if there is one."""

    def __init__(self, worker: Any, watched: Watched) -> None:
        self.runner: object = None
        """What runs the worker's loop."""
        self._worker, self._watched, self._meter = worker, watched, watched.meter
        self._progress = Progress()
        self._changing = threads.reentrant_lock()
        self._job: Any = None
        self._running: RunningJob | None = None
        self._holds_slot = False
        self._horse = 0
        self._forked_at = 0.0
        self._spawns = isinstance(worker, getattr(rq.worker, "SpawnWorker", ()))
        own_start = any(is_overridden(worker, it) for it in ("fork_work_horse", "main_work_horse"))
        self._horse_says_begun = not (own_start or self._spawns)
        if not is_overridden(worker, "monitor_work_horse"):
            wrap(worker, "wait_for_horse", self._wait_for_horse)
        wrap(worker, "execute_job", self._execute)
        wrap(worker, "fork_work_horse", self._fork)
        wrap(worker, "perform_job", self._perform)
        wrap(worker, "handle_job_success", partial(self._reach, Step.FINISHED))
        wrap(worker, "handle_job_retry", partial(self._reach, Step.PUT_OFF))
        wrap(worker, "handle_exception", self._fail)
        wrap(worker, "handle_job_failure", self._fail)
        self._meter.prefetched, self._meter.runners = self._unstarted_jobs, self._starters

    def look(self, gets_on: Callable[[float], bool]) -> None:
        """A job holds the slot only while it runs, or the worker gets on with what follows it."""
        with self._changing:
            if not (running := self._running):
                return
            self._allow_for_rq(running)
            horse = _state_of(self._horse) if self._horse else None
            startable_at = self._forked_at + self._meter.start_grace_s
            if horse == "running" and self._is_unbegun and time.monotonic() > startable_at:
                self._meter.pause("starting", 1.0)
                self._meter.unstarted(1, startable_at)
                return self._hold_slot(False)
            self._meter.unstarted(0, None)
            if horse == "running" or (not horse and self._progress.step == Step.BEGUN):
                self._hold_slot(True)
            elif not (horse or self._progress.has_ended):  # A subclass may run it in its own way.
                self._hold_slot(gets_on(math.inf))
            elif horse == "ended":  # Nothing waits for it.
                self._hold_slot(gets_on(self._worker.job_monitoring_interval))
            else:
                self._hold_slot(gets_on(self._worker.worker_ttl))

    @property
    def limits_every_job(self) -> bool:
        """A queue writes its `default_timeout` into its jobs, and -1 there means no limit."""
        general_s = getattr(self._worker.queue_class, "DEFAULT_TIMEOUT", None)
        own_s = (getattr(it, "_default_timeout", None) or general_s for it in self._worker.queues)
        return all(isinstance(it, (int, float)) and it > 0 for it in (general_s, *own_s))

    @property
    def has_job(self) -> bool:
        return self._job is not None

    @property
    def _is_unbegun(self) -> bool:
        return self._horse_says_begun and self._progress.step == Step.TAKEN

    def _unstarted_jobs(self) -> list[tuple[str, str]]:
        running = self._running
        unstarted = running and self._is_unbegun and not self._holds_slot
        return [(running.id, running.name)] if running and unstarted else []

    def _starters(self) -> list[object]:
        """While a horse does not begin its job, the worker only waits for it."""
        unbegun = self.has_job and self._horse and self._is_unbegun
        return [Child(self._horse) if unbegun else self.runner]

    def _hold_slot(self, holds: bool) -> None:
        if (job := self._running) and holds != self._holds_slot:
            self._holds_slot = holds
            if holds:
                self._running = self._take(job.id, job.name, job.runner)
            else:
                self._meter.job_left(job)

    def _take(self, id: str, name: str, runner: object) -> RunningJob:
        """RQ writes its default into each job that has no timeout."""
        timeout_s = getattr(self._job, "timeout", None) or self._worker.queue_class.DEFAULT_TIMEOUT
        if timeout_s == _DEFAULT_TIMEOUT_S:
            return self._meter.job_taken(id, name, None, timeout_s, runner)
        return self._meter.job_taken(id, name, timeout_s if timeout_s > 0 else None, None, runner)

    def _allow_for_rq(self, running: RunningJob) -> None:
        """Past its own timeout RQ runs the callbacks, and then kills the horse by itself."""
        job, allowed_s = self._job, 0
        if running.own_timeout or running.timeout_s == running.default_s:
            if self._horse:
                allowed_s = _KILLS_AFTER_S + self._worker.job_monitoring_interval
            else:
                kinds = (it for it in ("success", "failure") if vars(job)[f"_{it}_callback_name"])
                allowed_s = sum(getattr(job, f"{it}_callback_timeout") for it in kinds)
        running.lost_s = allowed_s

    def _execute(self, run: Callable[..., object], /, job: Any, *more: Any, **options: Any) -> Any:
        with self._changing, self._hook():
            self._job, self._horse, self._holds_slot = job, 0, True
            self._progress.reach(Step.TAKEN)
            self._running = self._take(job.id, name_of(job), self.runner)
        returned, pid = False, os.getpid()
        try:
            result = run(job, *more, **options)
            returned = True
            return result
        finally:
            if os.getpid() == pid:
                self.end(returned=returned)

    def end(self, *, returned: bool) -> None:
        step, error = self._progress.step, None
        if step == Step.FAILED:
            error = self._progress.error
        elif returned and self._horse and step == Step.BEGUN:
            step, error = Step.FAILED, "the work horse exited in the middle of the job"
        elif returned and self._horse and step == Step.TAKEN:
            try:
                step, error = stored_outcome(self._job)
            except Exception as trouble:
                if is_stop(trouble):
                    raise
        with self._changing:
            running, self._running, self._job = self._running, None, None
            self._meter.turns_every_s = None
            self._meter.unstarted(0, None)
            if running and step in (Step.FINISHED, Step.FAILED):
                self._meter.job_ended(running, error or None)
            elif running:
                self._meter.job_left(running)

    def _fork(self, fork: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
        result = fork(*arguments, **options)
        self._forked_at, self._horse = time.monotonic(), getattr(self._worker, "horse_pid", 0)
        if self._horse and self._running:
            self._running.runner = Child(self._horse)
        return result

    def _wait_for_horse(self, wait: Callable[..., object], /, *given: Any, **options: Any) -> Any:
        """Between two waits RQ only sends its heartbeats."""
        self._meter.turns_every_s = None
        try:
            return wait(*given, **options)
        except Exception:
            self._meter.turned()
            self._meter.turns_every_s = self._worker.job_monitoring_interval
            raise

    def _perform(self, perform: Callable[..., object], /, *given: Any, **options: Any) -> object:
        if self._is_ours(given, options):
            self._progress.reach(Step.BEGUN)
        result = perform(*given, **options)
        # A subclass may do all of it in its own way.
        if self._is_ours(given, options) and not self._progress.has_ended:
            if result is False:
                self._progress.fail("it failed")
            else:
                self._progress.reach(Step.FINISHED)
        return result

    def _reach(self, step: Step, call: Callable[..., Any], /, *given: Any, **options: Any) -> Any:
        if self._is_ours(given, options):
            self._progress.reach(step)
        return call(*given, **options)

    def _fail(self, handle: Callable[..., object], /, *given: Any, **options: Any) -> object:
        """For a horse that was killed, it is the parent that calls this, with no exception."""
        if self._is_ours(given, options):
            with self._hook():
                if self._worker._stopped_job_id == self._job.id:
                    self._progress.reach(Step.PUT_OFF)
                elif not self._horse and (error := sys.exc_info()[1]):
                    self._progress.fail(text_of(error))
                else:
                    self._progress.fail(str(options.get("exc_string") or "it failed").strip("; "))
        return handle(*given, **options)

    @contextlib.contextmanager
    def _hook(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_stop(error):
                raise
            with self._watched.hook():
                raise

    def _is_ours(self, given: tuple[Any, ...], options: dict[str, Any]) -> bool:
        return self._job is not None and (given[0] if given else options.get("job")) is self._job


def _state_of(horse: int) -> str:
    """It leaves the exit status for RQ to collect."""
    try:
        ended = os.waitid(os.P_PID, horse, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return "collected"
    except AttributeError:  # On macOS.
        return "running"
    return "ended" if ended else "running"
