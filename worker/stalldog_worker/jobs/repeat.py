"""When a job of a BullMQ job scheduler, or a legacy repeatable job, is next due."""

from datetime import datetime
from typing import Any

from bullmq.job_scheduler import default_repeat_strategy

from .stored import Stored


def next_repeat(job: Stored, now_ms: int) -> tuple[int, dict[str, Any]] | None:
    """The next job's time and options, or None after the last. Raises if they cannot be read."""
    repeat = {name: it for name, it in job.opts["repeat"].items() if name != "immediately"}
    count, end_ms = (repeat.get("count") or 0) + 1, _milliseconds(repeat.get("endDate"))
    if count > (repeat.get("limit") or count) or now_ms > (end_ms or now_ms):
        return None
    after_ms = max(now_ms, job.opts.get("prevMillis") or 0)
    if every_ms := repeat.get("every"):  # A scheduler's own script works this out afresh.
        next_ms = (after_ms // every_ms + 1) * every_ms
    else:
        pattern = repeat.get("pattern") or repeat["cron"]
        next_ms = default_repeat_strategy(after_ms, repeat | {"pattern": pattern})
        if next_ms > (end_ms or next_ms):
            return None
    return next_ms, job.opts | {
        "repeat": repeat | {"count": count},
        "prevMillis": next_ms,
        "timestamp": now_ms,
        "delay": max(0, next_ms + (repeat.get("offset") or 0) - now_ms),
    }


def _milliseconds(date: str | float | None) -> float | None:
    return datetime.fromisoformat(date).timestamp() * 1000 if isinstance(date, str) else date
