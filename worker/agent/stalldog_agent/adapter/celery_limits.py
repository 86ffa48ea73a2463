"""Shows the helper process each Celery task that may hold the GIL of the worker's main process.

It must be told before the task begins, since the task may hold the GIL from its first line.
"""

from __future__ import annotations

import time
from typing import Any

from celery import signals

from ..monitor.meter import Meter


class Limits:
    """Celery holds its receivers weakly, so keep this for as long as the worker runs."""

    def __init__(self, meter: Meter, *for_all_s: float | None) -> None:
        assert meter.memory
        self._queue, self._memory = meter.queue, meter.memory
        self._for_all_s = for_all_s
        self._untimed_s = meter.untimed_limit_s
        self._slots: dict[int, int] = {}
        signals.task_prerun.connect(self._begun)
        signals.task_postrun.connect(self._ended)

    def _begun(self, task_id: str, task: Any, **_: object) -> None:
        self._memory.starting_until = 0
        own = task.request.timelimit or ()
        stated = (*self._for_all_s, *own, task.time_limit, task.soft_time_limit)
        longest_s = max((it for it in stated if isinstance(it, (int, float))), default=0)
        if limit_s := longest_s or self._untimed_s:
            until = time.monotonic() + limit_s
            slot = self._memory.add_job(self._queue, task_id, task.name, until)
            self._slots[id(task.request)] = slot

    def _ended(self, task: Any, **_: object) -> None:
        self._memory.remove_job(self._slots.pop(id(task.request), 0))
