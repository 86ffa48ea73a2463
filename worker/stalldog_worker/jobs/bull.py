"""One BullMQ queue, as a consumer needs it. Every call into `bullmq` to run a job is here."""

import asyncio
import json
import logging
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import bullmq
import msgspec
from redis import RedisError
from redis.asyncio import Redis

from ..connect import run_script_async
from ..health.heartbeat import Claim, Heartbeat
from ..text import describe, redact

log = logging.getLogger("stalldog")

MAX_INTERRUPTIONS = 3
STALLED_CHECK_S = 30.0
RETRY_S = 0.5
REDIS_ERRORS = (RedisError, OSError)

_STACK_TRACES_KEPT = 5


class Taken(NamedTuple):
    claim: Claim
    job: Any
    """A `bullmq.Job`."""


class Empty(NamedTuple):
    rate_limited_s: float = 0.0
    next_due_s: float | None = None


class BullQueue:
    def __init__(self, name: str, prefix: str, redis: Redis, heartbeat: Heartbeat) -> None:
        self.name = name
        self._redis = redis
        self._heartbeat = heartbeat
        # With no processor the worker runs no loop of its own, and lends us its backend.
        options = {"connection": redis, "prefix": prefix, "runRetryDelay": RETRY_S * 1000}
        self._worker = bullmq.Worker(name, None, options)
        self._backend = self._worker.backend
        self.key: str = self._backend.keys[""]

    async def fetch(self, token: str) -> Taken | Empty:
        self._worker.opts["lockDuration"] = self._heartbeat.lock_ms
        reply = await self._backend.moveToActive(token, self._worker.opts)
        return await self._read(reply, token)

    async def wait_for_job(self, timeout_s: float) -> None:
        await self._backend.waitForJob(max(0.002, timeout_s))

    async def complete(self, taken: Taken, result: Any, *, fetch: bool) -> Taken | Empty | None:
        """With `fetch`, the same round trip takes the next job, under the same token."""
        job, token = taken.job, taken.claim.token
        keep = job.opts.get("removeOnComplete", False)
        reply = await self._settle(
            taken, lambda ok: self._backend.moveToCompleted(job, result, keep, token, fetch and ok)
        )
        return await self._read(reply["result"], token) if fetch and reply else None

    async def retry_later(self, taken: Taken, error: BaseException, delay_s: float) -> None:
        job, token, options = taken.job, taken.claim.token, {"fieldsToUpdate": _why(taken, error)}

        def move(_: bool) -> Any:
            now_ms, delay_ms = round(time.time() * 1000), round(delay_s * 1000)
            if delay_ms:
                return self._backend.moveToDelayed(job.id, now_ms, delay_ms, token, options)
            return self._backend.retryJob(job.id, job.opts.get("lifo", False), token, options)

        await self._settle(taken, move)

    async def fail(self, taken: Taken, error: BaseException) -> None:
        job, token = taken.job, taken.claim.token
        # An operator's retry, from any BullMQ tool, starts with a clean count of interruptions.
        fields = {**_why(taken, error), "stc": "0"}
        keep, reason = job.opts.get("removeOnFail", False), fields["failedReason"]
        await self._settle(
            taken, lambda _: self._backend.moveToFailed(job, reason, keep, token, False, fields)
        )

    async def release(self, token: str) -> None:
        """Put whichever job the token holds back at the head of the queue, with no attempt used."""
        await _until_redis_answers(
            lambda: run_script_async(self._redis, "release", [], self.key, token)
        )

    async def check_stalled(self) -> list[str]:
        """BullMQ's own rescue, of active jobs whose lock has expired."""
        ids: list[str] = await self._backend.moveStalledJobsToWait(
            MAX_INTERRUPTIONS - 1, round(STALLED_CHECK_S * 1000)
        )
        return ids

    async def _settle(self, taken: Taken, move: Callable[[bool], Awaitable[Any]]) -> Any:
        """Record a job's end, through any outage. `move` is told whether this is the first try."""
        claim, first = taken.claim, True
        try:
            try:
                return await move(True)
            except REDIS_ERRORS:
                first = False
            except TypeError:  # How BullMQ says that the lock is missing or another's.
                pass

            async def again() -> None:
                encoded, lock_ms = msgspec.json.encode(claim), self._heartbeat.lock_ms
                if await run_script_async(self._redis, "relock", [], encoded, lock_ms):
                    await move(False)
                elif first:
                    log.warning("job %s%s is no longer ours; result dropped", claim.queue, claim.id)

            await _until_redis_answers(again)
            if not first:
                await self.release(claim.token)  # The lost reply may have held the next job.
            return None
        finally:
            self._heartbeat.drop(claim)

    async def _read(self, reply: list[Any], token: str) -> Taken | Empty:
        fields, job_id, limited_ms, due_ms = reply
        if not fields:
            due_s = max(0.0, int(due_ms) / 1000 - time.time()) if due_ms else None
            return Empty((limited_ms or 0) / 1000, due_s)
        try:
            # This also advances the BullMQ job scheduler that made the job, if one did.
            job = await self._worker.nextJobFromJobData(fields, job_id, 0, 0, token)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            job = bullmq.Job(self._worker, fields.get("name", ""), None, {}, job_id)
            job.deferredFailure = f"the job is unreadable: {describe(error)}"
        return Taken(Claim(self.key, job_id, token, int(fields["ats"])), job)


async def _until_redis_answers(call: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await call()
            return
        except REDIS_ERRORS:
            await asyncio.sleep(RETRY_S)


def _why(taken: Taken, error: BaseException) -> dict[str, str]:
    traces = [*taken.job.stacktrace, redact("".join(traceback.format_exception(error)))]
    return {"failedReason": describe(error), "stacktrace": json.dumps(traces[-_STACK_TRACES_KEPT:])}
