"""A job that hogs the GIL slows every fetch loop of the process to a crawl. That is a long job."""

from __future__ import annotations

from collections.abc import Sequence

from .meter import Meter


class Starvation:
    def __init__(self, meters: Sequence[Meter]) -> None:
        self._meters = meters
        self._had_jobs = False
        self._jobs_taken = 0

    def on_pulse(self, late_since: float | None) -> None:
        meters = list(self._meters)
        has_jobs, taken = any(it.in_flight for it in meters), sum(it.jobs_taken for it in meters)
        if late_since is not None and (has_jobs or self._had_jobs or taken != self._jobs_taken):
            in_time = [job for meter in meters for job in meter.jobs_in_time(0)]
            for meter in meters:
                meter.blocked("job_holds_gil", late_since, by=in_time)
        self._had_jobs, self._jobs_taken = has_jobs, taken
