"""A stock `bullmq.Worker`."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from . import threads
from .adapter.arguments import Checks, seconds
from .adapter.process import attach_with_broker
from .adapter.redis_address import address_of_client
from .adapter.watched import Library, Watched
from .clients.batch import Batch
from .clients.outages import is_error_reply
from .clients.wait_lists import as_wait_list
from .contract import WaitList
from .values import ConfigError, Duration

__all__ = ["watch"]

W = TypeVar("W")

_CLIENT_BACK_OFF_S = 20.0
_HOOKS = ("getNextJob", "getBlockTimeout")
_PUT_OFF = {"DelayedError", "RateLimitError", "WaitingChildrenError", "WaitingError"}


def watch(worker: W, *, timeout: Duration | None = None, depends_on: Checks | None = None) -> W:
    """Call it on the worker's event loop. A job is overdue `stall_after` past `timeout`."""
    if not callable(getattr(worker, "processor", None)):
        raise ConfigError("give a bullmq.Worker that has a processor, or use stalldog_agent.loop")
    if "_stalldog" not in vars(worker):
        vars(worker)["_stalldog"] = _BullWorker(worker, seconds("timeout", timeout), depends_on)
    return worker


class _BullWorker(Watched):
    library = Library("BullMQ", (2, 15))

    def __init__(self, worker: Any, timeout_s: float | None, checks: Checks | None) -> None:
        super().__init__([worker.name], worker.opts["concurrency"], checks)
        try:
            self._event_loop = asyncio.get_running_loop()
        except RuntimeError:
            raise ConfigError("call watch() in the coroutine that makes the worker") from None
        self._worker = worker
        self._thread = threads.unpatched("_thread", "get_ident")()
        self._run_task: object = None
        self._has_run = self._close_returned = self._resume_ignored = False
        self._slots_in_use = worker.opts["concurrency"]
        self.tells_when_closed = True
        self.meter.runners = self._runners
        self._refusal: tuple[Exception, float] | None = None
        self.meter.event_loop, self.meter.any_job_may_block = self._event_loop, True
        self.back_off_s = _CLIENT_BACK_OFF_S + worker.opts.get("runRetryDelay", 0) / 1000
        self._time_jobs(timeout_s)
        self._hear_the_app()
        if missing := [name for name in _HOOKS if not hasattr(worker, name)]:
            self.lacks(", ".join(missing))
        else:
            self._hear_replies()
            self._limit_waits()
        attach_with_broker(self, address_of_client(getattr(worker, "client", None)))

    async def work(self, run: Callable[..., Awaitable[object]], /, *arguments: object) -> object:
        self._run_task = self._run_task or asyncio.current_task()
        return await run(*arguments)

    def _hear_the_app(self) -> None:
        worker = self._worker
        close: Any = worker.close
        pause: Any = getattr(worker, "pause", None)
        resume: Any = getattr(worker, "resume", None)

        async def closed(*arguments: object, **options: object) -> object:
            try:
                return await close(*arguments, **options)
            finally:  # Early versions never set `closed`.
                self._close_returned = True

        async def paused(*arguments: object, **options: object) -> object:
            self._resume_ignored = False
            return await pause(*arguments, **options)

        def resumed(*arguments: object, **options: object) -> object:
            result = resume(*arguments, **options)
            self._resume_ignored = worker.paused
            return result

        worker.run, worker.close = partial(self.work, worker.run), closed
        if inspect.iscoroutinefunction(pause) and resume:
            worker.pause, worker.resume = paused, resumed

    def _time_jobs(self, timeout_s: float | None) -> None:
        """A job has finished only once BullMQ has stored its result, which may be impossible."""
        process, meter, loop = self._worker.processor, self.meter, self._event_loop
        outcomes, meter.limits_every_job = meter.outcomes, timeout_s is not None

        async def processor(job: Any, *arguments: object) -> object:
            running = meter.job_taken(job.id, job.name, timeout_s, None, asyncio.current_task(loop))
            job._stalldog_took_s = None
            try:
                result = await process(job, *arguments)
            except Exception as error:
                cancelled = any(getattr(it, "aborted", False) for it in arguments)
                if not (cancelled or _PUT_OFF & {it.__name__ for it in type(error).__mro__}):
                    outcomes.failed(job.name, job.id, error)
                raise
            finally:
                meter.job_left(running)
            job._stalldog_took_s = time.monotonic() - running.started_at
            return result

        def completed(job: Any, *_: object) -> None:
            if (took_s := getattr(job, "_stalldog_took_s", None)) is not None:
                outcomes.finished(job.name, took_s)

        def failed(job: Any = None, error: BaseException | str = "it failed", *_: object) -> None:
            """Only after its handler has returned. One that never ran here failed elsewhere."""
            if getattr(job, "_stalldog_took_s", None) is not None:
                outcomes.failed(job.name, job.id, f"its result was not stored: {error}")

        self._worker.processor = processor
        self._worker.on("completed", completed)
        self._worker.on("failed", failed)

    def _hear_replies(self) -> None:
        fetch, fetched = self._worker.getNextJob, self.meter.fetched

        async def get_next_job(*arguments: object, **options: object) -> object:
            self._slots_in_use = self._worker.opts["concurrency"]
            try:
                job = await fetch(*arguments, **options)
            except Exception as error:
                self.troubled()
                if is_error_reply(error):
                    self._refusal = error, time.monotonic()
                raise
            self._refusal = None
            fetched()
            return job

        self._worker.getNextJob = get_next_job

    def _limit_waits(self) -> None:
        """A wait as long as the socket's timeout never gets its reply, and would look parked.

        At the defaults both are 5 s.
        """
        block_s = self._worker.getBlockTimeout
        limit_s = max(1.0, self._worker.opts.get("drainDelay", 5))
        if socket_s := _socket_timeout_s(getattr(self._worker, "bclient", None)):
            limit_s = min(limit_s, max(socket_s - 1, socket_s / 2))

        def limited_s(*arguments: object, **options: object) -> Any:
            self.fetch_every_s, wanted_s = limit_s, block_s(*arguments, **options)
            return min(wanted_s, limit_s) if self.watching else wanted_s

        self._worker.getBlockTimeout = limited_s
        if not getattr(self._worker, "waiting", None):  # One begun before us may be of any length.
            self.fetch_every_s = limit_s

    def look(self) -> None:
        worker, meter = self._worker, self.meter
        running = worker.running  # Read first: `closing` is set before this is cleared.
        self.closed = worker.closed or self._close_returned or self._event_loop.is_closed()
        self.closing = worker.closing or self.closed
        self._has_run |= running
        meter.running = running or self.closing or not self._has_run
        # BullMQ sees a higher number only when a job or a fetch next ends.
        self._slots_in_use = min(worker.opts["concurrency"], self._slots_in_use)
        meter.concurrency = self._slots_in_use
        refusal = self._refusal
        refused = refusal and time.monotonic() - refusal[1] < self.back_off_s
        self.fetch_error = refusal[0] if refusal and refused else None
        paused = getattr(worker, "paused", False)  # Early versions cannot pause.
        if not paused:
            self._resume_ignored = False
        if paused and not self._resume_ignored:
            meter.pause("operator")
        elif not (self._has_run or self._run_task or worker.opts.get("autorun", True)):
            meter.pause("not_started")
        elif refused:
            meter.pause("queue_error")
        elif self._is_rate_limited():
            meter.pause("rate_limit")
        else:
            meter.resume()

    def _is_rate_limited(self) -> bool:
        """By its last reply. It goes on asking, so an old reply shows nothing."""
        quiet_s = time.monotonic() - self.meter.quiet_since
        fresh = quiet_s < (self.fetch_every_s or 0) + 1
        return fresh and bool(getattr(self._worker, "limitUntil", 0))

    def _runners(self) -> list[object]:
        """A task that has no job is fetching, or storing what a job has returned."""
        jobs = {job.runner for job in self.meter.jobs()}
        tasks = [it for it in self._worker.processing.copy() if it not in jobs]
        return [*tasks, self._run_task, self._thread]

    def drain(self) -> None:
        with contextlib.suppress(RuntimeError):
            asyncio.run_coroutine_threadsafe(self._worker.close(), self._event_loop)

    def wait_lists(self, batch: Batch) -> Iterator[WaitList]:
        key = f"{self._worker.opts.get('prefix', 'bull')}:{self._worker.name}:"
        answers = [batch.ask_script("wait_lists", [], key)]
        return (as_wait_list(self.meter.queue, *answer()) for answer in answers)


def _socket_timeout_s(client: Any) -> float | None:
    if pool := getattr(client, "connection_pool", None):
        timeout_s: float | None = pool.connection_class(**pool.connection_kwargs).socket_timeout
        return timeout_s
    return 5.0  # redis-py's default, for a Cluster client.
