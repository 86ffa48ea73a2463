"""An RQ worker. It is the parent that reports, also on the job in its work horse."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import rq

from .adapter.arguments import Checks
from .adapter.process import attach_with_broker
from .adapter.redis_address import address_of_client
from .adapter.rq_execution import Execution, is_overridden, is_stop, wrap
from .adapter.rq_loop import LoopThread
from .adapter.rq_wait_lists import WaitLists
from .adapter.start_up import as_command
from .adapter.watched import Library, Watched
from .clients.batch import Batch
from .contract import WaitList
from .monitor.runners import current_runner
from .values import ConfigError

__all__ = ["SimpleWorker", "Worker", "watch"]

W = TypeVar("W")

_POLL_S = 5
"""RQ's own 405 s would hide a parked fetch for seven minutes."""
_BACK_OFF_S = 15.0
"""RQ's sleep between attempts, which we cap at `_POLL_S`, and redis-py's own."""
_SUSPENDED_S = 3.0
"""A suspended worker asks Redis each second."""
_LAST_READ_S = 1.0
_HOOKS = ("dequeue_job_and_maintain_ttl", "heartbeat", "execute_job", "get_state")
_PARTS_OF_THE_LOOP = ("dequeue_job_and_maintain_ttl", "check_for_suspension")
_STEPS = (*_PARTS_OF_THE_LOOP, "run_maintenance_tasks", "execute_job", "heartbeat")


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
    library = Library("RQ", (1, 16))

    def __init__(self, worker: Any, checks: Checks | None) -> None:
        super().__init__(worker.queue_names(), 1, checks)
        self._worker = worker
        self.back_off_s = _BACK_OFF_S
        self._missing = [name for name in _HOOKS if not hasattr(worker, name)]
        self._loop: object = None
        """The thread or greenlet that works."""
        self._thread: LoopThread | None = None
        self._dequeuing = self._awaits_redis = self._maintaining = self._draining = False
        self._has_own_loop = any(is_overridden(worker, name) for name in _PARTS_OF_THE_LOOP)
        self._execution = Execution(worker, self)
        self._wait_lists = WaitLists()
        self.tells_when_closed = True
        wrap(worker, "work", self.work)
        wrap(worker, "heartbeat", self._heartbeat)
        wrap(worker, "dequeue_job_and_maintain_ttl", self._dequeue)
        wrap(worker, "run_maintenance_tasks", self._maintain)
        wrap(worker, "handle_warm_shutdown_request", self._stop)
        wrap(worker, "request_force_stop", self._force_stop)
        wrap(worker, "teardown", self._close)
        wrap(worker, "unsubscribe", self._unsubscribe)
        for name in _STEPS:
            wrap(worker, name, self._step)
        if self._has_own_loop:
            wrap(worker.connection, "blpop", partial(self._block, 1))
            wrap(worker.connection, "blmove", partial(self._block, 2))

    def work(self, work: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
        self._open()
        try:
            return work(*arguments, **options)
        except Exception:
            self.crashed = True
            raise
        finally:
            self.closing = self.closed = True
            self._execution.end(returned=False)

    def _open(self) -> None:
        self.started, self.closing, self.closed = bool(self._missing), False, False
        self.crashed, self.meter.running = False, True
        self._loop, self._thread = threading.get_ident(), LoopThread()
        self._execution.runner = current_runner()
        self.fetch_every_s = float(_POLL_S)
        self.meter.resume()
        self.meter.begin()
        with as_command():
            if self._missing:
                self.lacks(", ".join(self._missing))
            sees_jobs = "execute_job" not in self._missing
            self.meter.limits_every_job = sees_jobs and self._execution.limits_every_job
            attach_with_broker(self, address_of_client(self._worker.connection))
            self._worker.max_connection_wait_time = _POLL_S

    def _step(self, step: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
        """RQ logs an error that ends its loop, and then exits with code 0."""
        if self.closing or threading.get_ident() != self._loop:
            return step(*arguments, **options)
        try:
            result = step(*arguments, **options)
        except Exception as error:
            self.crashed = not is_stop(error)
            raise
        self.crashed = False
        return result

    def _dequeue(
        self, dequeue: Callable[..., object], /, *arguments: Any, **options: Any
    ) -> object:
        if not self.watching:
            return dequeue(*arguments, **options)
        if self.closed:  # A subclass's `work` has called RQ's own again.
            self._open()
        self.started = self._dequeuing = True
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

    def _maintain(
        self, maintain: Callable[..., object], /, *arguments: Any, **options: Any
    ) -> object:
        """It runs the failure callbacks of abandoned jobs, which may take their time."""
        self.started = self._maintaining = True
        try:
            return maintain(*arguments, **options)
        finally:
            self._maintaining = False

    def _stop(self, stop: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
        self.told_to_stop = self.told_to_stop or not self._draining
        return self._close(stop, *arguments, **options)

    def _close(self, close: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
        self.closing = True
        return close(*arguments, **options)

    def _unsubscribe(self, leave: Callable[..., object], /, *given: Any, **options: Any) -> object:
        """Its reply may come before the pub/sub thread is told to stop, which then waits 60 s."""

        def read_briefly(read: Callable[..., object], /, *given: Any, **options: Any) -> object:
            if options.get("timeout"):
                options["timeout"] = min(options["timeout"], _LAST_READ_S)
            return read(*given, **options)

        if self.watching:
            wrap(getattr(self._worker, "pubsub", None), "get_message", read_briefly)
        return leave(*given, **options)

    def _force_stop(self, stop: Callable[..., object], /, *arguments: Any) -> object:
        """RQ's handler of a second signal. The first may have been ours."""
        self.told_to_stop = True
        return stop(*arguments)

    def look(self) -> None:
        meter, thread = self.meter, self._thread
        if self._missing or not thread or self.closed:
            return
        self._execution.look(thread.gets_on)
        if self.closing or self._execution.has_job:
            return
        state = self._worker.get_state()
        suspended = state == "suspended"
        in_own_code = self._has_own_loop and not self._awaits_redis
        if suspended or in_own_code:
            self.started = self.started or state not in ("starting", None)
        if suspended and time.monotonic() - meter.quiet_since < _SUSPENDED_S:
            meter.pause("operator", 1.0)
        # Its own loop may wait on purpose, as for free memory. RQ takes it for dead after the TTL.
        elif (self._maintaining or in_own_code) and thread.gets_on(self._worker.worker_ttl):
            reason = "maintenance" if self._maintaining else "own_code"
            meter.pause("operator" if suspended else reason, 1.0)

    def drain(self) -> None:
        self._draining = True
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

    def wait_lists(self, batch: Batch) -> Iterator[WaitList]:
        return self._wait_lists.read(batch, self._worker.queues)


def _with_short_wait(
    at: int, arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """For a call whose `timeout` is named, or at that place. None, for no wait at all, stays."""
    if len(arguments) > at and arguments[at]:
        return (*arguments[:at], min(arguments[at], _POLL_S), *arguments[at + 1 :]), options
    if options.get("timeout"):
        return arguments, {**options, "timeout": min(options["timeout"], _POLL_S)}
    return arguments, options
