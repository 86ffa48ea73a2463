"""The jobs that wait in an RQ queue, and those that its scheduler should have put there."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

from ..contract import WaitList

_DUE_JOBS_READ = 20


class WaitLists:
    def __init__(self) -> None:
        self._gone_until: dict[str, str] = {}
        """RQ 1 never takes a job that has expired out of the registry. We look past those."""

    def read(self, batch: Any, queues: Sequence[Any]) -> Iterator[WaitList]:
        shared = batch.ask_all([("EXISTS", "rq:suspended"), ("TIME",)])
        asked = [(queue, batch.ask_all(self._questions(queue))) for queue in queues]
        return (self._read(batch.client, queue, [*shared(), *own()]) for queue, own in asked)

    def _questions(self, queue: Any) -> list[tuple[object, ...]]:
        registry = queue.scheduled_job_registry.key
        after = self._gone_until.get(registry, "-inf")
        next_due = "ZRANGEBYSCORE", registry, after, "+inf", "WITHSCORES", "LIMIT", 0, 1
        return [("LLEN", queue.key), ("LINDEX", queue.key, 0), next_due]

    def _read(self, redis: Any, queue: Any, answers: list[Any]) -> WaitList:
        suspended, clock, waiting, oldest, scheduled = answers
        registry, now_s = queue.scheduled_job_registry.key, int(clock[0])
        enqueued = oldest and redis.hget(queue.job_class.key_for(oldest), "enqueued_at")
        is_due = scheduled and float(scheduled[1]) < now_s
        late, late_s = self._late(redis, queue, registry, now_s) if is_due else (0, None)
        return WaitList(
            queue=queue.name[:256],
            waiting=waiting,
            oldest_age_s=_age_s(str(enqueued), now_s),
            paused=bool(suspended),
            late=late,
            late_s=late_s,
        )

    def _late(self, redis: Any, queue: Any, registry: str, now_s: int) -> tuple[int, float | None]:
        after = self._gone_until.get(registry, "-inf")
        for id, due_s in redis.zrangebyscore(
            registry, after, now_s, 0, _DUE_JOBS_READ, withscores=True
        ):
            if not (created := redis.hget(queue.job_class.key_for(id), "created_at")):
                self._gone_until[registry] = f"({due_s}"
                continue
            if self._gone_until.get(registry) == f"({due_s}":  # It fell due with one that is gone.
                self._gone_until[registry] = str(due_s)
            # An app may schedule a job for a time that is long past.
            age_s = _age_s(str(created), now_s)
            late_s = min(now_s - max(0.0, due_s), math.inf if age_s is None else age_s)
            late = redis.zcount(registry, due_s, now_s)
            return late, late_s if late else None
        return 0, None


def _age_s(timestamp: str, now_s: float) -> float | None:
    try:
        moment = datetime.fromisoformat(timestamp.removesuffix("Z")).replace(tzinfo=timezone.utc)
    except ValueError:
        return None
    return round(max(0.0, now_s - moment.timestamp()), 3)
