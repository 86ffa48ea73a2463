"""Offers a periodic task's slots to Redis, which makes one job of each.

Every replica does so, and only Redis's clock is read. So there is no leader to lose, and a replica
that is killed or frozen at any point leaves nothing half done.
"""

import asyncio
import json
from datetime import UTC, datetime

from redis.asyncio import Redis

from stalldog_agent.monitor.problems import Problems

from .catalog import Catalog
from .new_job import NewJob, template
from .schedule import Schedule
from .scripts import RETRY_S, Scripts
from .task import Task

_LONGEST_SLEEP_S = 5.0
"""Redis's clock can step, and ours does not follow it."""


async def offer_slots(
    catalog: Catalog,
    task: Task,
    schedule: Schedule,
    scripts: Scripts,
    redis: Redis,
    problems: Problems,
) -> None:
    field = f"{scripts.queue_key(task.queue)}{task.name} {schedule.text}"
    due: list[int] = []
    while True:
        offered, due, wait_s = due, [], RETRY_S
        with problems.of(f"the schedule of {task.name}"):
            slots = [(slot_ms, _job(catalog, task, slot_ms)) for slot_ms in offered]
            now_ms, served_ms = await scripts.run_async(redis, "offer", schedule=field, slots=slots)
            due = schedule.due(served_ms, now_ms)
            wait_s = 0 if due else (schedule.next_after(now_ms) - now_ms) / 1000
        await asyncio.sleep(min(wait_s, _LONGEST_SLEEP_S))


def _job(catalog: Catalog, task: Task, slot_ms: int) -> NewJob:
    job = template(catalog, task)
    # The queue is in the id, since tasks of one name from two queues may share a lane.
    job.id = f"{task.queue}.{task.name.replace(':', '.')}@{slot_ms}"
    job.data = json.dumps({"slot": datetime.fromtimestamp(slot_ms / 1000, UTC).isoformat()})
    return job
