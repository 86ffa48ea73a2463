"""An RQ worker. All of this runs in the parent, and none of it in the work horse."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from functools import partial
from typing import Any, TypeVar

import rq
from redis import Redis

from .adapter.broker import url_of_client
from .adapter.process import as_command, attach_with_broker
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
        self._wrap("work", self.work)
        self._wrap("execute_job", self._execute)
        self._wrap("heartbeat", self._heartbeat)
        self._wrap("dequeue_job_and_maintain_ttl", self._dequeue)
        self._wrap("run_maintenance_tasks", self._maintain)
        self._wrap("handle_warm_shutdown_request", self._close)
        self._wrap("teardown", self._close)

    def _wrap(self, name: str, wrapper: Callable[..., object]) -> None:
        if method := getattr(self._worker, name, None):
            setattr(self._worker, name, partial(wrapper, method))

    def work(self, work: Callable[..., object], *arguments: Any, **options: Any) -> object:
        self.started, self.closing, self.closed = bool(self._missing), False, False
        self.meter.resume()
        if self._missing:
            self.give_no_signal(f"this RQ lacks {', '.join(self._missing)}")
        self._worker.max_connection_wait_time = _POLL_S
        with as_command():
            attach_with_broker(self, url_of_client(self._worker.connection))
        try:
            return work(*arguments, **options)
        finally:
            self.closing = self.closed = True

    def _dequeue(
        self, dequeue: Callable[..., object], timeout: int | None, *arguments: Any, **options: Any
    ) -> object:
        timeout = timeout and min(timeout, _POLL_S)
        self.fetch_every_s, self.started = float(timeout or _POLL_S), True
        return dequeue(timeout, *arguments, **options)

    def _heartbeat(self, beat: Callable[..., object], *arguments: Any, **options: Any) -> object:
        """RQ beats after each reply, over the connections that it fetches with."""
        try:
            result = beat(*arguments, **options)
        except Exception:
            self.troubled()
            raise
        self.meter.fetched()
        return result

    def _execute(self, run: Callable[..., object], job: Any, *more: Any, **options: Any) -> object:
        timeout_s = None
        if job.timeout and job.timeout > 0:
            timeout_s = job.timeout + _KILLS_AFTER_S + self._worker.job_monitoring_interval
        # Its description may hold its arguments, and its function's name costs an unpickling.
        running = self.meter.job_taken(job.id, "", timeout_s)
        try:
            return run(job, *more, **options)
        finally:
            self.meter.job_ended(running)

    def _maintain(self, maintain: Callable[[], object]) -> object:
        """It runs the failure callbacks of abandoned jobs, which may take their time."""
        self.meter.pause("maintenance", _KILLS_AFTER_S * 10)
        try:
            return maintain()
        finally:
            self.meter.resume()

    def _close(self, close: Callable[[], object]) -> object:
        self.closing = True
        return close()

    def look(self) -> None:
        if not self._missing and self._worker.get_state() == "suspended":
            self.started = True
            self.meter.pause("operator", 1.0)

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


def _age_s(timestamp: str, now_s: float) -> float | None:
    try:
        moment = datetime.fromisoformat(timestamp.removesuffix("Z")).replace(tzinfo=timezone.utc)
    except ValueError:
        return None
    return round(max(0.0, now_s - moment.timestamp()), 3)
