"""One queue's fetch loop, and what becomes of each job that it takes."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from bullmq import UnrecoverableError

from stalldog_agent.monitor.monitor import Monitor
from stalldog_agent.text import clean, describe

from ..rescue.claims import MAX_INTERRUPTIONS
from .app_config import AppConfig
from .attempt import Attempt, Stop
from .bull import BullQueue, Empty, PendingChildren, Taken
from .ending import task_of
from .gate import Gate
from .loop_watch import LoopWatch
from .retries import backoff_s, why_not_run
from .scripts import REDIS_ERRORS, RETRY_S
from .stored import CANCELLED
from .task import Job, Task

log = logging.getLogger("stalldog")

FETCH_EVERY_S = 1.0
_BLOCK_S = 0.8  # Redis ends a blocking call up to 0.1 s late.
_HOLD_POLL_S = 0.05
_WATCH_S = 0.25
_MOST_THREADS = 2**16  # The slots are the bound, and can change. A thread starts only when needed.


class Consumer:
    def __init__(
        self, queue: BullQueue, app: AppConfig, monitor: Monitor, gate: Gate, loop: LoopWatch
    ) -> None:
        self.queue = queue
        self.meter = monitor.consumer(
            queue.name, concurrency=app.ceiling(queue.name), fetch_every_s=FETCH_EVERY_S
        )
        self.meter.limits_every_job = app.catalog.limits_every_job(queue.name)
        self.attempts: set[Attempt] = set()
        self._app = app
        self._sequential = app.catalog.lanes[queue.name] == "sequential"
        self._claims = queue.claims
        self._monitor = monitor
        self._gate = gate
        self._threads = ThreadPoolExecutor(_MOST_THREADS, f"{queue.name}-handler")
        self._workers: set[asyncio.Task[None]] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._slot_freed = asyncio.Event()
        self._loop = loop
        self._fetcher: asyncio.Task[None] | None = None
        self._unstarted: tuple[Taken, float | None] | None = None
        """A job that is to run alone, and since when it may. Any other begins as it is taken."""
        self.meter.runners = self._runners
        self.meter.prefetched = self._prefetched
        queue.on_refusal = lambda: self.meter.pause("queue_error", 2 * FETCH_EVERY_S)

    def resize(self) -> None:
        """Follow the operator's limit and the foreground's load. Running jobs keep their slots."""
        slots = self._app.ceiling(self.queue.name, self.queue.limit)
        if self._app.foreground:
            slots = self._app.foreground.slots(slots)
        if slots != self.meter.concurrency:
            self.meter.concurrency = slots
            self._slot_freed.set()

    def look(self, *, handler_on_loop: bool) -> None:
        """Runs on the monitor's thread.

        With every slot in use no fetch shows that the loop turns. A handler on it may block it for
        as long as it runs, as any long job keeps its slot. Nothing else may.
        """
        meter, unstarted = self.meter, self._unstarted
        meter.unstarted(*((1, unstarted[1]) if unstarted else (0, None)))
        must_turn = meter.in_flight >= meter.concurrency and not handler_on_loop
        if not must_turn or self._loop.silence_s() < FETCH_EVERY_S / 2:
            meter.turned()
        meter.turns_every_s = FETCH_EVERY_S if must_turn else None

    def _prefetched(self) -> list[tuple[str, str]]:
        return [(it[0].job.id, it[0].job.name)] if (it := self._unstarted) else []

    def _runners(self) -> list[object]:
        """A slot's task with no handler is about to start a job, or is storing a result."""
        running = {attempt.slot for attempt in self.attempts.copy()}
        blocker = [self._loop.thread] if self._loop.is_blocked() else []
        return [*blocker, *(self._workers.copy() - running), self._fetcher]

    async def run(self) -> None:
        self._fetcher = asyncio.current_task()
        self.meter.event_loop = asyncio.get_running_loop()
        self.meter.fetched()
        self.resize()
        try:
            while not self._gate.draining:
                await self._fetch_once()
        except Exception:
            log.exception("the consumer of %s has stopped", self.queue.name)
        finally:
            self.meter.running = self._gate.draining

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    async def _fetch_once(self) -> None:
        if len(self._workers) >= self.meter.concurrency:
            self._slot_freed.clear()
            await self._slot_freed.wait()
            return
        if reason := self._gate.shut_because:
            self.meter.pause(reason, FETCH_EVERY_S)
            await asyncio.sleep(_HOLD_POLL_S)
            return

        token = self._claims.new_token()
        self._gate.fetches += 1
        try:
            reply = await self.queue.fetch(token)
        except REDIS_ERRORS:
            await asyncio.sleep(RETRY_S)
            return
        finally:
            self._gate.fetches -= 1
            self._gate.notify()
        self._heard(reply)
        if isinstance(reply, Taken):
            self._start(self._work(reply))
        else:
            await self._wait_for_job(reply)

    def _heard(self, reply: Taken | Empty) -> None:
        self.meter.fetched()
        self.resize()
        if isinstance(reply, Empty) and reply.rate_limited_s:
            self.meter.pause("rate_limit", min(reply.rate_limited_s, 2 * FETCH_EVERY_S))
        elif isinstance(reply, Empty) and reply.lane_shut:
            self.meter.pause("lane_backs_off", 2 * FETCH_EVERY_S)
        else:
            self.meter.resume()

    async def _wait_for_job(self, empty: Empty) -> None:
        if empty.rate_limited_s:
            await asyncio.sleep(min(empty.rate_limited_s, _BLOCK_S))
            return
        timeout_s = _BLOCK_S if empty.next_due_s is None else min(empty.next_due_s, _BLOCK_S)
        await self.queue.wait_for_job(timeout_s)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(worker: asyncio.Task[None]) -> None:
            self._workers.discard(worker)
            self._gate.workers -= 1
            self._gate.notify()
            self._slot_freed.set()
            if not worker.cancelled() and (error := worker.exception()):
                log.error("a job of %s is left to BullMQ's lock", self.queue.name, exc_info=error)

        worker = asyncio.create_task(work)
        self._workers.add(worker)
        self._gate.workers += 1
        worker.add_done_callback(ended)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        """While jobs run, listen for their cancellation and for a new limit."""
        problems, task = self._monitor.problems, f"watching the jobs of {self.queue.name}"
        while self._workers:
            await asyncio.sleep(_WATCH_S)
            if attempts := [it for it in self.attempts if it.stopped is not Stop.CANCEL]:
                with problems.of(task):
                    cancelled = await self.queue.cancelled_among([it.job.id for it in attempts])
                    self.resize()
                    for attempt in self.attempts.intersection(attempts):
                        if attempt.job.id in cancelled:
                            attempt.stop(Stop.CANCEL)
        problems.clear(task)

    async def _work(self, taken: Taken) -> None:
        """Hold one slot for as long as each completion brings another job."""
        while True:
            try:
                reply = await self._handle(taken)
            except Exception as error:  # Its handler may have run, so it must not run again.
                log.exception(
                    "job %s of %s could not be ended", clean(taken.job.id), self.queue.name
                )
                self._count_failure(taken, error)
                return await self.queue.fail(taken, error)
            finally:
                if not self._gate.draining:  # Or its lock might be renewed for ever.
                    self._claims.drop(taken.claim)
            if reply is not None:
                self._heard(reply)
            if not isinstance(reply, Taken):
                return
            taken = reply

    async def _handle(self, taken: Taken) -> Taken | Empty | None:
        job, gate = taken.job, self._gate
        task = task_of(self._app.catalog, self.queue.name, job)
        if gate.shut_because:  # It shut while the fetch was under way.
            await self.queue.release(taken.claim.token, job.id)
        elif (refusal := why_not_run(job, task, self._sequential)) or task is None:
            log.error("job %s of %s failed: %s", clean(job.id), self.queue.name, refusal)
            if job.unreadable or not (job.interruptions or job.doom):  # Or it failed elsewhere.
                self._count_failure(taken, str(refusal))
            await self.queue.fail(taken, UnrecoverableError(refusal))
        elif job.interruptions < MAX_INTERRUPTIONS - 1:
            return await self._attempt(taken, task)
        else:
            return await self._attempt_alone(taken, task)
        return None

    async def _attempt_alone(self, taken: Taken, task: Task) -> Taken | Empty | None:
        """If the process dies once more, this job should be to blame, and no neighbour.

        The process holds still for it only so long: a long job, this or another, must not stop it.
        """
        gate, claim, lost = self._gate, taken.claim, threading.Event()
        limit_s = self._monitor.orders.timings.stall_after_s
        if gate.has_suspect:
            await self.queue.retry_later(taken, None, limit_s)
            return None
        gate.has_suspect = claim.waiting = True
        self._unstarted = taken, None
        gate.reserved_until = time.monotonic() + limit_s
        self._claims.hold(claim, on_lost=lost.set)
        log.warning("job %s of %s will run alone, if it can", clean(claim.id), self.queue.name)
        try:
            while gate.shut_because == "running_alone" and self._others_end_soon(limit_s):
                self.meter.pause("running_alone", FETCH_EVERY_S)  # The fetch loop may be asleep.
                await asyncio.sleep(_HOLD_POLL_S)
            if gate.draining:
                return None
            self._unstarted = taken, time.monotonic()
            gate.reserved_until, claim.waiting = time.monotonic() + limit_s, False
            # Redis must hear that it has begun, or a job that kills at once is never counted.
            await asyncio.wrap_future(self._monitor.probes["redis"].check_soon())
            self._unstarted = None
            return None if gate.draining or lost.is_set() else await self._attempt(taken, task)
        finally:
            self._unstarted = None
            gate.has_suspect, gate.reserved_until = False, -math.inf

    def _others_end_soon(self, limit_s: float) -> bool:
        running = (job for meter in self._monitor.meters for job in meter.jobs())
        has_long = any(time.monotonic() - job.started_at > limit_s for job in running)
        return (self._gate.workers, self._gate.fetches) != (1, 0) and not has_long

    async def _attempt(self, taken: Taken, task: Task) -> Taken | Empty | None:
        job = taken.job
        seen = Job(job.id, job.name, self.queue.name, job.data, job.attempts_made + 1)
        attempt = Attempt(task, seen, job.timeout_s(task.options.timeout_s))
        self._claims.hold(
            taken.claim, on_lost=lambda: attempt.loop.call_soon_threadsafe(attempt.stop, Stop.LOST)
        )
        running = self.meter.job_taken(job.id, job.name, attempt.timeout_s, None, attempt.slot)
        self.attempts.add(attempt)
        try:
            await attempt.run(self._threads, partial(self.meter.runs_on, running))
        finally:
            self.attempts.discard(attempt)
            self.meter.job_left(running)
        took_s = time.monotonic() - running.started_at

        if attempt.stopped is Stop.LOST:
            log.warning("job %s of %s was taken over; stopped", clean(job.id), self.queue.name)
        elif attempt.stopped is Stop.CANCEL:
            log.info("job %s of %s was cancelled", clean(job.id), self.queue.name)
            await self.queue.fail(taken, UnrecoverableError(CANCELLED))
        elif attempt.error is None:
            has_room = len(self._workers) <= self.meter.concurrency
            fetch = has_room and not self._gate.shut_because
            try:
                reply = await self.queue.complete(taken, attempt.result, fetch=fetch)
            except PendingChildren as error:
                await self._failed(taken, attempt, error)
            else:
                self.meter.outcomes.finished(job.name, took_s)
                return reply
        elif attempt.stopped is not Stop.DRAIN:  # The departure hands that one back.
            await self._failed(taken, attempt, attempt.error)
        return None

    def _count_failure(self, taken: Taken, error: BaseException | str) -> None:
        self.meter.outcomes.failed(taken.job.name, taken.job.id, error, taken.job.data)

    async def _failed(self, taken: Taken, attempt: Attempt, error: BaseException) -> None:
        job, task, number = taken.job, attempt.task, attempt.job.attempt
        what = f"job {clean(job.id)} ({task.name}) of {self.queue.name}"
        if dependency := await self._gate.outage_since(attempt.started_at):
            log.warning("%s failed while %s was down; no attempt is used", what, dependency)
            self._claims.drop(taken.claim)
            await self.queue.release(taken.claim.token, job.id)
            return
        if not isinstance(error, PendingChildren):
            self._count_failure(taken, error)
        own = job.opts.get("attempts")
        attempts = own if isinstance(own, int) and own else task.options.attempts
        if number < attempts and not isinstance(error, UnrecoverableError):
            log.warning("%s failed attempt %d of %d: %s", what, number, attempts, describe(error))
            delay_s = backoff_s(job.opts.get("backoff"), task, number)
            await self.queue.retry_later(taken, error, delay_s)
        else:
            log.error("%s failed for good: %s", what, describe(error), exc_info=error)
            await self.queue.fail(taken, error)
