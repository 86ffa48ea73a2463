"""An RQ worker. All of this runs in the parent, and none of it in the work horse."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from functools import partial
from typing import Any, TypeVar

import rq
from redis import Redis

from .adapter.process import as_command, attach_with_broker
from .adapter.redis_address import address_of_client
from .adapter.watched import Checks, Watched
from .contract import WaitList
from .values import ConfigError

__all__ = ["SimpleWorker", "Worker", "watch"]

W = TypeVar("W")

_POLL_S = 5
"""RQ's own 405 s would hide a parked fetch for seven minutes."""
_BACK_OFF_S = 15.0
"""RQ's sleep between attempts, which we cap at `_POLL_S`, and redis-py's own."""
_KILLS_AFTER_S = 60
"""How long past a job's timeout RQ waits before it kills the work horse."""
_HOOKS = ("dequeue_job_and_maintain_ttl", "heartbeat", "execute_job", "get_state")
_PARTS_OF_THE_LOOP = ("dequeue_job_and_maintain_ttl", "check_for_suspension")


def watch(worker: W, *, depends_on: Checks | None = None) -> W:
    """Reporting starts with `work()`."""
    if not isinstance(worker, rq.worker.BaseWorker):
        raise ConfigError("give an RQ worker, as in watch(Worker(...))")
    if "_stalldog" not in vars(worker):
        vars(worker)["_stalldog"] = _RqWorker(worker, depends_on)
    return worker


class Worker(rq.Worker):
    """For `rq worker -w stalldog_agent.rq.Worker`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        watch(self)


class SimpleWorker(rq.SimpleWorker):
    """The same, for the worker that does not fork."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        watch(self)


class _RqWorker(Watched):
    def __init__(self, worker: Any, checks: Checks | None) -> None:
        super().__init__(worker.queue_names(), 1, checks)
        self._worker = worker
        self.back_off_s = _BACK_OFF_S
        self._missing = [name for name in _HOOKS if not hasattr(worker, name)]
        self._loop: object = None
        """The thread or greenlet that works."""
        self._dequeuing = self._awaits_redis = False
        self._has_own_loop = any(_is_overridden(worker, name) for name in _PARTS_OF_THE_LOOP)
        self._wrap(worker, "work", self.work)
        self._wrap(worker, "execute_job", self._execute)
        self._wrap(worker, "heartbeat", self._heartbeat)
        self._wrap(worker, "dequeue_job_and_maintain_ttl", self._dequeue)
        self._wrap(worker, "run_maintenance_tasks", self._maintain)
        self._wrap(worker, "handle_warm_shutdown_request", self._close)
        self._wrap(worker, "request_force_stop", self._force_stop)
        self._wrap(worker, "teardown", self._close)
        if self._has_own_loop:
            self._wrap(worker.connection, "blpop", partial(self._block, 1))
            self._wrap(worker.connection, "blmove", partial(self._block, 2))

    @staticmethod
    def _wrap(owner: object, name: str, wrapper: Callable[..., object]) -> None:
        if method := getattr(owner, name, None):
            setattr(owner, name, partial(wrapper, method))

    def work(self, work: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
        self._open()
        try:
            return work(*arguments, **options)
        finally:
            self.closing = self.closed = True

    def _open(self) -> None:
        self.started, self.closing, self.closed = bool(self._missing), False, False
        self._loop = threading.get_ident()
        self.meter.resume()
        with as_command():
            if self._missing:
                self.give_no_signal(f"this RQ lacks {', '.join(self._missing)}")
            attach_with_broker(self, address_of_client(self._worker.connection))
            self._worker.max_connection_wait_time = _POLL_S

    def _dequeue(
        self, dequeue: Callable[..., object], /, *arguments: Any, **options: Any
    ) -> object:
        if not self.watching:
            return dequeue(*arguments, **options)
        if self.closed:  # A subclass's `work` has called RQ's own again.
            self._open()
        self.fetch_every_s, self.started, self._dequeuing = float(_POLL_S), True, True
        if not self._has_own_loop:
            arguments, options = _with_short_wait(0, arguments, options)
        try:
            return dequeue(*arguments, **options)
        finally:
            self._dequeuing = False

    def _block(self, at: int, pop: Callable[..., object], /, *given: Any, **options: Any) -> object:
        """A subclass's own loop may wait for as long as it likes, whatever it is told."""
        if not (self._dequeuing and threading.get_ident() == self._loop):
            return pop(*given, **options)
        given, options = _with_short_wait(at, given, options)
        return self._ask_redis(pop, *given, **options)

    def _heartbeat(self, beat: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
        """RQ beats after each reply. A subclass may also beat from a timer, which shows nothing."""
        if threading.get_ident() != self._loop:
            return beat(*arguments, **options)
        return self._ask_redis(beat, *arguments, **options)

    def _ask_redis(self, ask: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
        self._awaits_redis = True
        try:
            result = ask(*arguments, **options)
        except Exception:
            self.troubled()
            raise
        finally:
            self._awaits_redis = False
        self.meter.fetched()
        self.was_connected(time.monotonic())
        return result

    def _execute(
        self, run: Callable[..., object], /, job: Any, *more: Any, **options: Any
    ) -> object:
        job_id, timeout_s = "", None
        with self.hook():
            job_id = job.id
            if job.timeout and job.timeout > 0:
                timeout_s = job.timeout + _KILLS_AFTER_S + self._worker.job_monitoring_interval
        # Its description may hold its arguments, and its function's name costs an unpickling.
        running = self.meter.job_taken(job_id, "", timeout_s)
        try:
            return run(job, *more, **options)
        finally:
            self.meter.job_ended(running)

    def _maintain(
        self, maintain: Callable[..., object], /, *arguments: Any, **options: Any
    ) -> object:
        """It runs the failure callbacks of abandoned jobs, which may take their time."""
        self.started = True
        self.meter.pause("maintenance", _KILLS_AFTER_S * 10)
        try:
            return maintain(*arguments, **options)
        finally:
            self.meter.resume()

    def _close(self, close: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
        self.closing = True
        return close(*arguments, **options)

    def _force_stop(self, stop: Callable[..., object], /, *arguments: Any) -> object:
        """RQ's handler of a second signal. The first may have been ours."""
        self.told_to_stop = True
        return stop(*arguments)

    def look(self) -> None:
        if not self._missing and self._worker.get_state() == "suspended":
            self.started = True
            self.meter.pause("operator", 1.0)
        elif self._has_own_loop and not (self._awaits_redis or self.meter.in_flight):
            self.started = self.started or self._worker.get_state() not in ("starting", None)
            self.meter.pause("own_code", 1.0)  # It may be waiting on purpose, as for free memory.

    def drain(self) -> None:
        if self.started:  # Until then RQ has no handler for it.
            os.kill(os.getpid(), signal.SIGTERM)

    def end_children(self) -> None:
        """The horse has a process group of its own, so nothing else would stop it."""
        if horse := self._worker.horse_pid:
            for kill in (os.kill, os.killpg):
                with contextlib.suppress(OSError):
                    kill(horse, signal.SIGKILL)
        if scheduler := getattr(self._worker.scheduler, "_process", None):
            scheduler.terminate()

    def wait_lists(self, redis: Redis) -> Iterator[WaitList]:
        for queue in self._worker.queues:
            pipeline = redis.pipeline(transaction=False)
            pipeline.llen(queue.key)
            pipeline.lindex(queue.key, 0)
            pipeline.exists("rq:suspended")
            pipeline.time()
            waiting, oldest, suspended, (now_s, _) = pipeline.execute()
            enqueued = oldest and redis.hget(queue.job_class.key_for(oldest), "enqueued_at")
            yield WaitList(
                queue=queue.name[:256],
                waiting=waiting,
                oldest_age_s=_age_s(str(enqueued), now_s),
                paused=bool(suspended),
            )


def _is_overridden(worker: object, name: str) -> bool:
    module = getattr(getattr(worker, name, None), "__module__", "rq")
    return str(module).partition(".")[0] != "rq"


def _with_short_wait(
    at: int, arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """For a call whose `timeout` is named, or at that place. None, for no wait at all, stays."""
    if len(arguments) > at and arguments[at]:
        return (*arguments[:at], min(arguments[at], _POLL_S), *arguments[at + 1 :]), options
    if options.get("timeout"):
        return arguments, {**options, "timeout": min(options["timeout"], _POLL_S)}
    return arguments, options


def _age_s(timestamp: str, now_s: float) -> float | None:
    try:
        moment = datetime.fromisoformat(timestamp.removesuffix("Z")).replace(tzinfo=timezone.utc)
    except ValueError:
        return None
    return round(max(0.0, now_s - moment.timestamp()), 3)
