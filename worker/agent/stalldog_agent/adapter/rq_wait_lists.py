"""The jobs that wait in an RQ queue, and those that its scheduler should have put there."""

from __future__ import annotations

import math
from datetime import datetime, timezone
from typing import Any

from ..contract import WaitList

_DUE_JOBS_READ = 20


class WaitLists:
    def __init__(self) -> None:
        self._gone_until: dict[str, str] = {}
        """RQ 1 never takes a job that has expired out of the registry. We look past those."""

    def read(self, redis: Any, queue: Any) -> WaitList:
        registry = queue.scheduled_job_registry.key
        pipeline = redis.pipeline(transaction=False)
        pipeline.llen(queue.key)
        pipeline.lindex(queue.key, 0)
        pipeline.exists("rq:suspended")
        pipeline.time()
        pipeline.zrangebyscore(
            registry, self._gone_until.get(registry, "-inf"), "+inf", 0, 1, withscores=True
        )
        waiting, oldest, suspended, (now_s, _), scheduled = pipeline.execute()
        enqueued = oldest and redis.hget(queue.job_class.key_for(oldest), "enqueued_at")
        is_due = scheduled and scheduled[0][1] < now_s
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
