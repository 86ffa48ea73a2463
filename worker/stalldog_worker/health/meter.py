"""The facts about one fetch loop. The loop writes them; the health threads read them."""

import math
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from ..contract import Consumer, OverdueJob
from ..text import clean

_OVERDUE_JOBS_SHOWN = 10


class RunningJob:
    __slots__ = ("id", "name", "started_at", "timeout_s")

    def __init__(self, id: str, name: str, started_at: float, timeout_s: float | None) -> None:
        self.id = id
        self.name = name
        self.started_at = started_at
        self.timeout_s = timeout_s


class Meter:
    """Call `fetched` on every reply from the queue, and `job_taken` and `job_ended` around jobs.

    No method blocks or does I/O, and any thread may call them. With `fetch_every_s=None` the loop
    reports no fetch signal, and is never called stalled for its silence.
    """

    def __init__(
        self,
        queue: str,
        *,
        concurrency: int,
        fetch_every_s: float | None,
        needs: Iterable[str] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.queue = queue
        self.fetch_every_s = fetch_every_s
        self.needs = None if needs is None else tuple(needs)
        self.running = True
        self._concurrency = concurrency
        self._clock = clock
        self._jobs: set[RunningJob] = set()
        self._jobs_taken = 0
        self._last_taken_at: float | None = None
        self._quiet_since = clock()
        self._paused_until = -math.inf
        self._paused_reason = ""

    @property
    def concurrency(self) -> int:
        return self._concurrency

    @concurrency.setter
    def concurrency(self, slots: int) -> None:
        self._restart_clock_if_full()
        self._concurrency = slots

    @property
    def quiet_since(self) -> float:
        return self._quiet_since

    def fetched(self) -> None:
        """The queue replied, with a job or with none."""
        self._quiet_since = self._clock()

    def job_taken(self, id: str, name: str = "", timeout_s: float | None = None) -> RunningJob:
        self._quiet_since = self._last_taken_at = now = self._clock()
        job = RunningJob(id, name, now, timeout_s)
        self._jobs.add(job)
        self._jobs_taken += 1
        return job

    def job_ended(self, job: RunningJob) -> None:
        """The handler has really returned. A cancellation that it ignores is not that."""
        self._restart_clock_if_full()
        self._jobs.discard(job)

    def mirror(self, jobs: Iterable[RunningJob], jobs_taken: int) -> None:
        """In place of `job_taken` and `job_ended`, for a library that keeps these facts itself."""
        self._restart_clock_if_full()
        if jobs_taken != self._jobs_taken:
            self._jobs_taken, self._last_taken_at = jobs_taken, self._clock()
        self._jobs = set(jobs)

    def pause(self, reason: str, for_s: float = math.inf) -> None:
        """Not fetching, on purpose. Prefer short pauses, renewed: a parked loop renews none."""
        self._paused_reason = reason
        self._paused_until = self._clock() + for_s

    def resume(self) -> None:
        self._paused_until = min(self._paused_until, self._clock())

    def jobs(self) -> list[RunningJob]:
        return list(self._jobs)

    def overdue(self, stall_after_s: float) -> list[RunningJob]:
        now = self._clock()
        return [
            job
            for job in self.jobs()
            if job.timeout_s is not None and now - job.started_at > job.timeout_s + stall_after_s
        ]

    def read(self, stall_after_s: float, *, queue_paused: bool = False) -> Consumer:
        # Read before the clock, so that a write from another thread cannot make an age negative.
        in_flight, last_taken_at = len(self._jobs), self._last_taken_at
        quiet_since, paused_until = self._quiet_since, self._paused_until
        overdue = sorted(self.overdue(stall_after_s), key=lambda job: job.started_at)
        now = self._clock()

        reason = self._paused_reason if now < paused_until else "operator" if queue_paused else None
        resting = reason is not None or in_flight >= self._concurrency
        silence_s = 0.0 if resting else now - max(quiet_since, paused_until)
        age_s = None if last_taken_at is None else now - last_taken_at
        return Consumer(
            queue=self.queue,
            running=self.running,
            paused=reason is not None,
            paused_reason=reason,
            concurrency=self._concurrency,
            in_flight=in_flight,
            overdue=len(overdue),
            overdue_jobs=tuple(_shown(job, now) for job in overdue[:_OVERDUE_JOBS_SHOWN]),
            jobs_taken=self._jobs_taken,
            last_job_taken_at=None if age_s is None else _timestamp(time.time() - age_s),
            last_job_taken_age_s=None if age_s is None else round(age_s, 3),
            fetch_silence_s=None if self.fetch_every_s is None else round(silence_s, 3),
            fetch_every_s=self.fetch_every_s,
            needs=self.needs,
        )

    def _restart_clock_if_full(self) -> None:
        if len(self._jobs) >= self._concurrency:
            self._quiet_since = self._clock()


def _shown(job: RunningJob, now: float) -> OverdueJob:
    running_s = round(now - job.started_at, 3)
    return OverdueJob(clean(job.id, 200), clean(job.name, 200), running_s, job.timeout_s)


def _timestamp(unix_s: float) -> str:
    moment = datetime.fromtimestamp(unix_s, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
