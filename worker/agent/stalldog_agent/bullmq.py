"""A stock `bullmq.Worker`."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Any, TypeVar

from redis import Redis

from .adapter.process import attach_with_broker
from .adapter.redis_address import address_of_client
from .adapter.watched import Checks, Watched, seconds
from .clients.connect import run_script
from .clients.outages import is_error_reply
from .clients.wait_lists import as_wait_list
from .contract import WaitList
from .values import ConfigError, Duration

__all__ = ["watch"]

W = TypeVar("W")

_CLIENT_BACK_OFF_S = 20.0


def watch(worker: W, *, timeout: Duration | None = None, depends_on: Checks | None = None) -> W:
    """Call it on the worker's event loop. A job is overdue `stall_after` past `timeout`."""
    if not callable(getattr(worker, "processor", None)):
        raise ConfigError("give a bullmq.Worker that has a processor, or use stalldog_agent.loop")
    if "_stalldog" not in vars(worker):
        vars(worker)["_stalldog"] = _BullWorker(worker, seconds("timeout", timeout), depends_on)
    return worker


class _BullWorker(Watched):
    def __init__(self, worker: Any, timeout_s: float | None, checks: Checks | None) -> None:
        super().__init__([worker.name], worker.opts["concurrency"], checks)
        try:
            self._event_loop = asyncio.get_running_loop()
        except RuntimeError:
            raise ConfigError("call watch() in the coroutine that makes the worker") from None
        self._worker = worker
        self._has_run = False
        self._refusal: tuple[Exception, float] | None = None
        self.meter.event_loop, self.meter.any_job_may_block = self._event_loop, True
        self.back_off_s = _CLIENT_BACK_OFF_S + worker.opts.get("runRetryDelay", 0) / 1000
        self._time_jobs(timeout_s)
        if hasattr(worker, "getNextJob") and hasattr(worker, "getBlockTimeout"):
            self._hear_replies()
            self._limit_waits()
        else:
            self.give_no_signal("this BullMQ lacks getNextJob or getBlockTimeout")
        attach_with_broker(self, address_of_client(getattr(worker, "client", None)))

    def _time_jobs(self, timeout_s: float | None) -> None:
        process, taken, ended = self._worker.processor, self.meter.job_taken, self.meter.job_ended

        async def processor(job: Any, *arguments: object) -> object:
            running = taken(job.id, job.name, timeout_s)
            try:
                return await process(job, *arguments)
            finally:
                ended(running)

        self._worker.processor = processor

    def _hear_replies(self) -> None:
        fetch, fetched = self._worker.getNextJob, self.meter.fetched

        async def get_next_job(*arguments: object, **options: object) -> object:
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
        self.closed = worker.closed or self._event_loop.is_closed()
        self.closing = worker.closing or self.closed
        self._has_run |= running
        meter.running = running or self.closing or not self._has_run
        meter.concurrency = worker.opts["concurrency"]
        refusal = self._refusal
        refused = refusal and time.monotonic() - refusal[1] < self.back_off_s
        self.fetch_error = refusal[0] if refusal and refused else None
        if getattr(worker, "paused", False):  # Early versions cannot pause.
            meter.pause("operator")
        elif not (self._has_run or worker.opts.get("autorun", True)):
            meter.pause("not_started")
        elif refused:
            meter.pause("queue_error")
        else:
            meter.resume()

    def drain(self) -> None:
        with contextlib.suppress(RuntimeError):
            asyncio.run_coroutine_threadsafe(self._worker.close(), self._event_loop)

    def wait_lists(self, redis: Redis) -> Iterator[WaitList]:
        key = f"{self._worker.opts.get('prefix', 'bull')}:{self._worker.name}:"
        yield as_wait_list(self.meter.queue, *run_script(redis, "wait_lists", [], key))


def _socket_timeout_s(client: Any) -> float | None:
    if pool := getattr(client, "connection_pool", None):
        timeout_s: float | None = pool.connection_class(**pool.connection_kwargs).socket_timeout
        return timeout_s
    return 5.0  # redis-py's default, for a Cluster client.
