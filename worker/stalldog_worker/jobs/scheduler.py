"""Offers a periodic task's slots to Redis, which makes one job of each.

Every replica does so, and only Redis's clock is read. So there is no leader to lose, and a replica
that is killed or frozen at any point leaves nothing half done.
"""

import asyncio
import contextlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from redis import Redis as SyncRedis
from redis.asyncio import Redis

from stalldog_agent.monitor.problems import Problems

from .catalog import Catalog
from .new_job import NewJob, template
from .schedule import Schedule
from .scripts import REDIS_ERRORS, RETRY_S, Scripts
from .task import Task

_LATE_AFTER_S = 2.0
_LONGEST_SLEEP_S = 5.0
"""Redis's clock can step, and ours does not follow it."""


class Scheduler:
    def __init__(self, catalog: Catalog, task: Task, schedule: Schedule, scripts: Scripts) -> None:
        self.queue = catalog.queue_for(task)
        self._task = task
        self._catalog = catalog
        self._schedule = schedule
        self._scripts = scripts
        self._field = f"{scripts.queue_key(task.queue)}{task.name} {schedule.text}"
        self._served_until = math.inf
        """On the monotonic clock, as far as this process knows."""

    async def offer_slots(self, redis: Redis, problems: Problems) -> None:
        due: list[int] = []
        self._served_until = time.monotonic()
        while True:
            offered, due, wait_s = due, [], RETRY_S
            with problems.of(f"the schedule of {self._task.name}"):
                slots = [(slot_ms, _job(self._catalog, self._task, slot_ms)) for slot_ms in offered]
                now_ms, served_ms = await self._scripts.run_async(
                    redis, "offer", schedule=self._field, slots=slots
                )
                due = self._schedule.due(served_ms, now_ms)
                if due:
                    wait_s = 0
                else:
                    wait_s = (self._schedule.next_after(now_ms) - now_ms) / 1000
                    self._served_until = time.monotonic() + wait_s
            await asyncio.sleep(min(wait_s, _LONGEST_SLEEP_S))

    def late_s(self, redis: SyncRedis) -> float | None:
        """Since the first slot that no replica has made. Redis is asked only if ours is behind."""
        if time.monotonic() < self._served_until + _LATE_AFTER_S:
            return None
        now_ms, served_ms = self._scripts.run(redis, "offer", schedule=self._field, slots=[])
        late_s: float = (now_ms - self._schedule.next_after(served_ms)) / 1000
        return late_s if late_s > _LATE_AFTER_S else None


def late_slots(schedulers: Iterable[Scheduler], redis: SyncRedis) -> dict[str, list[float]]:
    """It runs off the event loop, which may be what keeps the slots from being offered."""
    late = defaultdict(list)
    with contextlib.suppress(*REDIS_ERRORS):  # The probe and the offers report those.
        for scheduler in schedulers:
            if late_s := scheduler.late_s(redis):
                late[scheduler.queue].append(late_s)
    return late


def _job(catalog: Catalog, task: Task, slot_ms: int) -> NewJob:
    job = template(catalog, task)
    # The queue is in the id, since tasks of one name from two queues may share a lane.
    job.id = f"{task.queue}.{task.name.replace(':', '.')}@{slot_ms}"
    job.data = json.dumps({"slot": datetime.fromtimestamp(slot_ms / 1000, UTC).isoformat()})
    return job
