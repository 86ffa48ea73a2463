"""A job that hogs the GIL slows every fetch loop of the process to a crawl. That is a long job."""

from __future__ import annotations

from collections.abc import Sequence

from .meter import Meter

_EXCUSED_S = 1.0


class Starvation:
    def __init__(self, meters: Sequence[Meter]) -> None:
        self._meters = meters
        self._had_jobs = False
        self._jobs_taken = 0

    def on_pulse(self, late: bool) -> None:
        meters = list(self._meters)
        has_jobs, taken = any(it.in_flight for it in meters), sum(it.jobs_taken for it in meters)
        if late and (has_jobs or self._had_jobs or taken != self._jobs_taken):
            timed = any(meter.has_time_left(0, untimed=False) for meter in meters)
            for meter in meters:
                meter.blocked("job_holds_gil", _EXCUSED_S, excuse_overdue=timed)
        self._had_jobs, self._jobs_taken = has_jobs, taken
