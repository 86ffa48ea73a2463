"""One BullMQ queue, as a consumer needs it. Every call to Redis that runs a job is here."""

import asyncio
import contextlib
import json
import logging
import traceback
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import bullmq
import msgspec
from redis import ResponseError
from redis.asyncio import Redis

from stalldog_agent.clients.outages import sort_redis_error
from stalldog_agent.monitor.problems import Problems
from stalldog_agent.text import clean, describe, redact

from ..connect import rescue_script, run_source_async
from ..rescue.claims import MAX_INTERRUPTIONS, Claim, Claims
from .app_config import AppConfig
from .batch import Batcher
from .ending import Ending, failure, success
from .repeat import next_repeat
from .scripts import REDIS_ERRORS, RETRY_S, Scripts
from .stored import Stored

log = logging.getLogger("stalldog")

STALLED_CHECK_S = 30.0

_STACK_TRACES_KEPT = 5
_EXPIRED_AT_ONCE = 500
_PENDING_CHILDREN, _FAILED_CHILD = -4, -9


class PendingChildren(Exception):
    """BullMQ refuses a job's result for now. As in its own worker, that is a failed attempt."""


class Taken(msgspec.Struct, frozen=True):
    claim: Claim
    job: Stored


class Empty(NamedTuple):
    rate_limited_s: float = 0.0
    next_due_s: float | None = None
    lane_shut: bool = False
    """The job at the head of a sequential lane is between two attempts."""


class BullQueue:
    def __init__(
        self,
        name: str,
        app: AppConfig,
        scripts: Scripts,
        redis: Redis,
        claims: Claims,
        problems: Problems | None = None,
    ) -> None:
        self.name = name
        self.key = scripts.queue_key(name)
        self.limit = 0
        """The slots that an operator has set for each replica, as last heard; or zero."""
        self._app = app
        self._scripts = scripts
        self._redis = redis
        self.claims = claims
        self._completions = Batcher(partial(self._finish, redis), self._half_the_slots)
        """Redis ends the jobs of one half of the slots while this process runs the other's."""
        self._releases = Batcher(self._release_all)
        self._problems = problems or Problems()
        self._master = asyncio.Lock()
        """After an outage every job has something to record, and one connection does for all."""
        self._redis_time_ms = 0
        self.on_refusal: Callable[[], object] = lambda: None
        """Redis has answered with an error. So the loop is not parked, and a restart won't help."""

    async def fetch(self, token: str) -> Taken | Empty:
        """Raises what Redis does, once any job that a lost reply held is back in the queue."""
        try:
            self._redis_time_ms, self.limit, reply = await self._run(
                self._redis, "fetch", token=token, lock_ms=self.claims.lock_ms
            )
        except REDIS_ERRORS as error:
            if not self._failed("fetching jobs", error):
                await self.release(token)
            elif isinstance(error, ResponseError):  # A script that fails is not undone.
                with contextlib.suppress(*REDIS_ERRORS):  # One try, as this may be refused too.
                    await run_source_async(
                        self._redis, rescue_script("release"), [], self.key, token, ""
                    )
            raise
        self._worked("fetching jobs")
        return await self._read(reply, token)

    async def wait_for_job(self, timeout_s: float) -> None:
        try:
            await self._redis.bzpopmin(f"{self.key}marker", max(0.002, timeout_s))
        except REDIS_ERRORS as error:
            self._failed("waiting for jobs", error)
            await asyncio.sleep(RETRY_S)
        else:
            self._worked("waiting for jobs")

    async def complete(self, taken: Taken, result: Any, *, fetch: bool) -> Taken | Empty | None:
        """With `fetch`, the same round trip takes the next job, under the same token."""
        token = taken.claim.token
        ending = success(self._app.catalog, self.name, taken.job, token, result)

        def move(redis: Redis) -> Awaitable[Any]:
            first = redis is self._redis
            ending.fetch = fetch and first
            # Alone the second time, in case it was a neighbour that made the batch fail.
            return self._completions.submit(ending) if first else self._finish_one(redis, ending)

        reply = await self._settle(taken, move)
        if isinstance(reply, list):
            return await self._read(reply, token)
        if reply == _PENDING_CHILDREN:
            raise PendingChildren("it has children that have not finished")
        if reply == _FAILED_CHILD:
            await self.fail(taken, bullmq.UnrecoverableError("a child of it has failed"))
        return Empty() if reply == 0 and ending.fetch else None

    async def retry_later(self, taken: Taken, error: BaseException | None, delay_s: float) -> None:
        """With no `error`, it uses no attempt."""
        input = {
            "id": taken.job.id,
            "token": taken.claim.token,
            "delay_ms": round(delay_s * 1000),
            "lifo": bool(taken.job.opts.get("lifo")),
            "fields": None if error is None else _why(taken.job, error),
        }
        await self._settle(taken, lambda redis: self._run(redis, "back_off", **input))

    async def fail(self, taken: Taken, error: BaseException) -> None:
        job, token = taken.job, taken.claim.token
        ending = failure(self._app.catalog, self.name, job, token, describe(error))
        ending.fields = [*(ending.fields or ()), *_why(job, error)]
        await self._settle(taken, lambda redis: self._finish_one(redis, ending))

    async def release(self, token: str, job_id: str = "") -> None:
        """Put whichever job the token holds back at the head of the queue, with no attempt used."""
        await self._releases.submit((token, job_id))

    async def cancelled_among(self, ids: list[str]) -> set[str]:
        self.limit, cancelled = await self._run(self._redis, "watch", ids=ids)
        return set(cancelled)

    async def expire_finished(self) -> None:
        while await self._run(self._redis, "expire", keep=self._app.keep, most=_EXPIRED_AT_ONCE):
            pass

    async def check_stalled(self) -> list[str]:
        """BullMQ's own rescue, of active jobs whose lock has expired."""
        ids: list[str] = await self._run(
            self._redis,
            "stalled",
            most_stalls=MAX_INTERRUPTIONS - 1,
            every_ms=round(STALLED_CHECK_S * 1000),
        )
        return ids

    def _half_the_slots(self) -> int:
        """Rounded up: a third batch would wait behind the handlers that the first one brings."""
        return (self._app.ceiling(self.name, self.limit) + 1) // 2

    def _run(self, redis: Redis, script: str, **input: Any) -> Awaitable[Any]:
        return self._scripts.run_async(redis, script, queue=self.name, **input)

    def _failed(self, task: str, error: Exception) -> bool:
        """Returns whether Redis refused, and did not just fall silent or go away."""
        cause = sort_redis_error(error, self._redis)
        self._problems.report(f"{task} of {self.name}", cause)
        if cause is not error:
            self.on_refusal()
        return cause is not error

    def _worked(self, task: str) -> None:
        self._problems.clear(f"{task} of {self.name}")

    async def _release_all(self, jobs: list[tuple[str, str]]) -> list[None]:
        words = [word for job in jobs for word in job]
        await self._at_master(
            "handing back jobs",
            lambda it: run_source_async(it, rescue_script("release"), [], self.key, *words),
        )
        return [None] * len(jobs)

    async def _at_master(self, task: str, call: Callable[[Redis], Awaitable[Any]]) -> Any:
        """Through any outage, and all on one connection that has just taken a write.

        A demoted master runs a script that finds nothing to write, and its "no" may be stale.
        """
        while True:
            try:
                async with self._master, self._redis.client() as master:
                    await master.delete(self._scripts.keys.nothing)
                    reply = await call(master)
            except REDIS_ERRORS as error:
                self._failed(task, error)
                await asyncio.sleep(RETRY_S)
            else:
                self._worked(task)
                return reply

    async def _finish(self, redis: Redis, endings: list[Ending]) -> list[Any]:
        self._redis_time_ms, self.limit, replies = await self._run(
            redis, "finish", endings=endings, lock_ms=self.claims.lock_ms
        )
        return list(replies)

    async def _finish_one(self, redis: Redis, ending: Ending) -> Any:
        return (await self._finish(redis, [ending]))[0]

    async def _settle(self, taken: Taken, move: Callable[[Redis], Awaitable[Any]]) -> Any:
        """Record a job's end. `move` gets the pool first and, if that fails, the master."""
        claim, answered = taken.claim, True
        try:
            try:
                reply = await move(self._redis)
                if isinstance(reply, list) or reply in (0, _PENDING_CHILDREN, _FAILED_CHILD):
                    return reply
            except REDIS_ERRORS as error:
                answered = False
                self._failed("recording results", error)

            async def again(master: Redis) -> Any:
                encoded, lock_ms = msgspec.json.encode(claim), self.claims.lock_ms
                if await run_source_async(master, rescue_script("relock"), [], encoded, lock_ms):
                    return await move(master)
                if answered:
                    log.warning("job %s%s is no longer ours; result dropped", claim.queue, claim.id)
                return None

            reply = await self._at_master("recording results", again)
            if not answered:
                await self.release(claim.token)  # The lost reply may have held the next job.
            return reply
        finally:
            self.claims.drop(claim)

    async def _read(self, reply: list[Any], token: str) -> Taken | Empty:
        flat, job_id, limited_ms, due_ms, *shut = reply
        if not flat:
            due_s = max(0, due_ms - self._redis_time_ms) / 1000 if due_ms else None
            return Empty(limited_ms / 1000, due_s, bool(shut))
        job = Stored.read(job_id, flat)
        if "rjk" in job.fields and "repeat" in job.opts:
            await self._repeat(job)
        return Taken(Claim(self.key, job_id, token, job.number("ats")), job)

    async def _repeat(self, job: Stored) -> None:
        """The job runs even if the next cannot be made."""
        with self._problems.of(f"repeating {clean(job.fields['rjk'], 100)} of {self.name}"):
            if following := next_repeat(job, self._redis_time_ms):
                input = {"id": job.id, "next_ms": following[0], "opts": following[1]}
                await self._at_master("repeating jobs", lambda it: self._run(it, "repeat", **input))


def _why(job: Stored, error: BaseException) -> list[str]:
    earlier = job.decoded("stacktrace")
    traces = earlier if isinstance(earlier, list) else []
    traces.append(redact("".join(traceback.format_exception(error))))
    return ["failedReason", describe(error), "stacktrace", json.dumps(traces[-_STACK_TRACES_KEPT:])]
