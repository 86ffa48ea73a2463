"""The limits that an app has stated for a Celery task, whether or not its pool enforces them."""

from __future__ import annotations

from typing import Any

_LONGEST_S = 1e9


class Limits:
    def __init__(self, worker: Any, timeout_s: float | None) -> None:
        self._worker = worker
        self._timeout_s = timeout_s or 0.0

    @property
    def cover_every_task(self) -> bool:
        worker = self._worker
        hard = (task.time_limit or worker.time_limit for task in list(worker.app.tasks.values()))
        return bool(self._timeout_s) or all(map(_seconds, hard))

    def of(self, request: Any) -> tuple[float | None, float]:
        """The limit that makes it overdue, and its soft limit or zero.

        A task may catch the soft limit and go on, so that alone makes none overdue. Of several
        limits the longest holds, since a job within any of them is not to be cut.
        """
        if request is None:
            return self._timeout_s or None, 0.0
        (hard, soft), task, worker = request.time_limits, request.task, self._worker
        hard = hard or task.time_limit or worker.time_limit
        soft = soft or task.soft_time_limit or worker.soft_time_limit
        soft_s = _seconds(soft) if soft else 0.0
        if not (hard or self._timeout_s):
            return None, soft_s
        limit_s = max(_seconds(hard), self._timeout_s)
        return (max(limit_s, soft_s) if limit_s else None), soft_s


def _seconds(value: object) -> float:
    """A call's limits come in its message, so they may be anything."""
    return min(value, _LONGEST_S) if isinstance(value, (int, float)) and value > 0 else 0.0
