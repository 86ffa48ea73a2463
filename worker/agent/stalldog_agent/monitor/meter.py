"""The facts about one fetch loop. The loop writes them; the health threads read them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Protocol

from ..contract import Consumer, HeldJob, HeldJobs, OverdueJob, WaitList
from ..local_fault import job_timeout_s
from ..text import clean
from .outcomes import Outcomes

if TYPE_CHECKING:
    from ..helper.shared_memory import SharedMemory

_OVERDUE_JOBS_SHOWN = 10
_BLOCK_SHOWN_S = 1.0


class EventLoop(Protocol):
    def call_soon_threadsafe(self, call: Callable[..., object], /, *arguments: Any) -> object: ...


class RunningJob:
    __slots__ = (
        *("default_s", "id", "lost_s", "name", "own_timeout", "runner", "slot", "started_at"),
        *("least_s", "timeout_s"),
    )

    def __init__(
        self,
        id: str,
        name: str,
        started_at: float,
        timeout_s: float | None,
        default_s: float | None = None,
        runner: object = None,
    ) -> None:
        """`timeout_s` is what the app has stated, and `default_s` the library's limit without."""
        self.id = id
        self.name = name
        self.started_at = started_at
        self.timeout_s = default_s if timeout_s is None else timeout_s
        self.own_timeout = timeout_s is not None
        self.default_s = default_s
        self.least_s = 0.0
        """A limit of the app's that ends no job. `job_timeout` does not go below it."""
        self.runner = runner
        """What runs it, in one of the forms of `runners`."""
        self.slot = 0
        self.lost_s = 0.0
        """How long other jobs have kept it from running."""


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
        self.no_signal: str | None = None
        """Why `fetch_every_s` is None, if that will last, and what would give the signal."""
        self.limits_every_job = False
        """The app or its library gives each job a limit, unless the job asks for none."""
        self.needs = None if needs is None else tuple(needs)
        self.running = True
        self.start_grace_s = 0.0
        """How long it may take over its first fetch."""
        self.event_loop: EventLoop | None = None
        """The one that it fetches and runs jobs on, if any."""
        self.any_job_may_block = False
        """Otherwise only a job within a stated timeout may block that event loop."""
        self.untimed_limit_s: float | None = None
        """For how long a job with no timeout may hold the GIL."""
        self.prefetched: Callable[[], Iterable[tuple[str, str]]] = tuple
        """The id and name of each job fetched ahead, which its death would strand."""
        self.memory: SharedMemory | None = None
        """Where the helper process sees the jobs that have a timeout."""
        self.outcomes = Outcomes(clock)
        self.runners: Callable[[], Iterable[object]] = tuple
        """What should fetch or start its jobs. It is asked only for stacks, as is the next."""
        self.runner_of: Callable[[RunningJob], object] = lambda job: job.runner
        self.wait_list: Callable[[], WaitList | None] = lambda: None
        """Of a queue that no probe of ours can read."""
        self.turns_every_s: float | None = None
        """Set this while the library's loop must call `turned`, even if full or paused."""
        self._job_timeouts: Mapping[str, float] = {}
        self._unstarted: tuple[int, float | None] = 0, None
        self._concurrency = concurrency
        self._clock = clock
        self._jobs: set[RunningJob] = set()
        self._mirrors = False
        self._jobs_taken = 0
        self._last_taken_at: float | None = None
        self._quiet_since = self._begun_at = self._turned_at = clock()
        self._blocked_at = self._excused_until = -math.inf
        self._paused_until = -math.inf
        self._paused_reason = self._blocked_reason = ""

    @property
    def concurrency(self) -> int:
        return self._concurrency

    @concurrency.setter
    def concurrency(self, slots: int) -> None:
        self._restart_clock_if_full()
        self._concurrency = slots

    @property
    def in_flight(self) -> int:
        return len(self._jobs)

    @property
    def jobs_taken(self) -> int:
        return self._jobs_taken

    @property
    def quiet_since(self) -> float:
        return self._quiet_since

    @property
    def could_start_since(self) -> float | None:
        """The last start of a job or end of a pause. None while it is full or paused."""
        if len(self._jobs) >= self._concurrency or self._clock() < self._paused_until:
            return None
        return max(self._last_taken_at or -math.inf, self._paused_until)

    @property
    def starting(self) -> bool:
        """Is it within its grace, and yet to fetch or to say why it does not?"""
        return self._paused_until <= self._clock() < self._starting_until()

    @property
    def is_blocked(self) -> bool:
        return self._clock() < self._blocked_at + _BLOCK_SHOWN_S

    def begin(self) -> None:
        """Its start-up counts from now."""
        self._quiet_since = self._begun_at = self._clock()

    def fetched(self) -> None:
        """The queue replied, with a job or with none."""
        self._quiet_since = self._clock()

    def turned(self) -> None:
        self._turned_at = self._clock()

    def unstarted(self, count: int, since: float | None) -> None:
        """The jobs that are fetched and due. `since` is when one that still waits had a slot."""
        self._unstarted = count, since

    def limit_of(self, name: str) -> float | None:
        """By the watchdog's `job_timeout`."""
        return job_timeout_s(self._job_timeouts, self.queue, name) if self._job_timeouts else None

    def set_job_timeouts(self, limits: Mapping[str, float]) -> None:
        if limits != self._job_timeouts:
            self._job_timeouts = limits
            for job in self.jobs():
                self._limit(job)
                limit_s = job.timeout_s or self.untimed_limit_s or job.least_s
                if job.slot and self.memory:
                    self.memory.move_limit(job.slot, job.started_at + limit_s)
                elif limit_s and not self._mirrors:
                    self._show_helper(job, limit_s)
                    if job not in self._jobs:  # It has ended meanwhile.
                        self.job_left(job)

    def job_taken(
        self,
        id: str,
        name: str = "",
        timeout_s: float | None = None,
        default_s: float | None = None,
        runner: object = None,
    ) -> RunningJob:
        self._quiet_since = self._last_taken_at = now = self._clock()
        job, memory = RunningJob(id, name, now, timeout_s, default_s, runner), self.memory
        if self._job_timeouts:
            self._limit(job)
        if not self._jobs_taken and memory:
            memory.starting_until = 0
        limit_s = self.untimed_limit_s if job.timeout_s is None else job.timeout_s
        if limit_s is not None and memory:
            until, own = now + limit_s, job.own_timeout
            job.slot = memory.add_job(self.queue, id, name, until, now, runner, own)
        self._jobs.add(job)
        self._jobs_taken += 1
        return job

    def runs_on(self, job: RunningJob, runner: object) -> None:
        """For a job whose thread or task was not known to `job_taken`."""
        job.runner = runner
        if job.slot and self.memory and type(runner) is int:
            self.memory.set_thread(job.slot, runner)

    def allow(self, job: RunningJob, least_s: float) -> None:
        """Straight after `job_taken`. Within that time the job may hold the GIL too."""
        job.least_s = least_s
        self._limit(job)
        if self.memory:
            self.memory.remove_job(job.slot)
            self._show_helper(job, job.timeout_s or self.untimed_limit_s or least_s)

    def job_ended(self, job: RunningJob, error: BaseException | str | None = None) -> None:
        """The handler has really returned. A cancellation that it ignores is not that."""
        if error is None:
            self.outcomes.finished(job.name, self._clock() - job.started_at)
        else:
            self.outcomes.failed(job.name, job.id, error)
        self.job_left(job)

    def job_left(self, job: RunningJob) -> None:
        """In place of `job_ended`, for one that neither finished nor failed, as if put off."""
        if len(self._jobs) >= self._concurrency:  # Not by a call, since each job comes here.
            self._quiet_since = self._clock()
        self._jobs.discard(job)
        if (slot := job.slot) and self.memory:
            job.slot = 0
            self.memory.remove_job(slot)

    def mirror(self, jobs: Iterable[RunningJob], jobs_taken: int) -> None:
        """In place of `job_taken` and `job_ended`, for a library that keeps these facts itself."""
        self._mirrors = True
        self._restart_clock_if_full()
        if jobs_taken != self._jobs_taken:
            self._jobs_taken, self._last_taken_at = jobs_taken, self._clock()
        jobs = set(jobs)
        for job in jobs - self._jobs:
            self._limit(job)
        self._jobs = jobs

    def pause(self, reason: str, for_s: float = math.inf) -> None:
        """Not fetching, on purpose. Prefer short pauses, renewed: a parked loop renews none."""
        self._paused_reason = reason
        self._paused_until = self._clock() + for_s

    def resume(self) -> None:
        self._paused_until = min(self._paused_until, self._clock())

    def blocked(self, reason: str, since: float, by: Sequence[RunningJob]) -> None:
        """A job has kept the loop from turning. That time is no silence, and the rest still is.

        `by` are the jobs with a right to do so. No job is late for the time that others took, up
        to the longest of their limits: an endless stream of them must not hide one that hangs.
        """
        now = self._clock()
        lost_s = max(0.0, now - max(since, self._blocked_at))
        self._blocked_reason, self._blocked_at = reason, now
        self._excused_until = min(now, self._silent_since() + lost_s)
        most_s = max((job.timeout_s or 0 for job in by), default=0)
        for job in self.jobs():
            if job.lost_s < most_s and any(other is not job for other in by):
                job.lost_s = min(job.lost_s + lost_s, now - job.started_at, most_s)

    def jobs(self) -> list[RunningJob]:
        return list(self._jobs)

    def overdue(self, stall_after_s: float) -> list[RunningJob]:
        now = self._clock()
        return [
            job
            for job in self.jobs()
            if job.timeout_s is not None
            and now - job.started_at - job.lost_s > job.timeout_s + stall_after_s
        ]

    def jobs_in_time(self, margin_s: float) -> list[RunningJob]:
        now = self._clock()
        return [
            job
            for job in self.jobs()
            if job.timeout_s is not None and now - job.started_at <= job.timeout_s + margin_s
        ]

    def has_time_left(
        self, stall_after_s: float, *, untimed: bool, begun_by: float | None = None
    ) -> bool:
        """Is a job running that is not overdue? One with no timeout counts only with `untimed`."""
        now = self._clock()
        return any(
            untimed
            if job.timeout_s is None
            else now - job.started_at <= job.timeout_s + stall_after_s
            for job in self.jobs()
            if begun_by is None or job.started_at <= begun_by
        )

    def read(self, stall_after_s: float, *, queue_paused: bool = False) -> Consumer:
        # Read before the clock, so that a write from another thread cannot make an age negative.
        in_flight, last_taken_at = len(self._jobs), self._last_taken_at
        silent_since, (unstarted, startable_at) = self._silent_since(), self._unstarted
        turned_at, turns_every_s = self._turned_at, self.turns_every_s
        overdue = sorted(self.overdue(stall_after_s), key=lambda job: job.started_at)
        now = self._clock()
        # Or frequent short blocks would keep a parked loop from failing enough checks in a row.
        parked = now - silent_since > (self.fetch_every_s or math.inf) + stall_after_s
        pauses = [
            (self._paused_until, self._paused_reason),
            (-math.inf if parked else self._blocked_at + _BLOCK_SHOWN_S, self._blocked_reason),
            (self._starting_until(), "starting"),
        ]
        reason = next((why for until, why in pauses if now < until), None)
        reason = "operator" if reason is None and queue_paused else reason
        resting = reason is not None or in_flight >= self._concurrency
        silence_s = 0.0 if resting else max(0.0, now - silent_since)
        age_s = None if last_taken_at is None else now - last_taken_at

        def late_s(due_at: float) -> float:
            return round(max(0.0, now - max(due_at, self._blocked_at)), 3)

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
            unstarted=unstarted,
            unstarted_s=None if startable_at is None else late_s(startable_at),
            loop_silence_s=None if turns_every_s is None else late_s(turned_at + turns_every_s),
            failed_in_a_row=self.outcomes.failed_in_a_row,
            failing_s=self.outcomes.failing_s,
            no_signal=self.no_signal if self.fetch_every_s is None else None,
            limits_every_job=self.limits_every_job,
        )

    def held(self) -> list[HeldJob]:
        """With its names as they are."""
        running, now = self.jobs(), self._clock()
        return [
            HeldJob(self.queue, it.id, it.name, True, round(now - it.started_at, 3), *limits)
            for it in running
            for limits in [(it.timeout_s, it.own_timeout, it.least_s or None)]
        ]

    def _show_helper(self, job: RunningJob, limit_s: float) -> None:
        if self.memory:
            at, facts = job.started_at, (job.runner, job.own_timeout, job.least_s)
            job.slot = self.memory.add_job(self.queue, job.id, job.name, at + limit_s, at, *facts)

    def _limit(self, job: RunningJob) -> None:
        if not job.own_timeout:
            limit_s = self.limit_of(job.name) or job.default_s
            job.timeout_s = limit_s and max(limit_s, job.least_s)

    def _silent_since(self) -> float:
        ends = (self._paused_until, self._starting_until(), self._excused_until)
        return max(self._quiet_since, *ends)

    def _starting_until(self) -> float:
        unheard = self._quiet_since == self._begun_at and self.fetch_every_s is not None
        return self._begun_at + self.start_grace_s if unheard else -math.inf

    def _restart_clock_if_full(self) -> None:
        if len(self._jobs) >= self._concurrency:
            self._quiet_since = self._clock()


def held_jobs(meters: Iterable[Meter], most: int) -> HeldJobs:
    """Those that run first, and the oldest first."""
    meters = list(meters)
    jobs = sorted((job for it in meters for job in it.held()), key=lambda it: -(it.running_s or 0))
    jobs += [HeldJob(it.queue, id, name, False) for it in meters for id, name in it.prefetched()]
    listed = (
        replace(it, queue=clean(it.queue, 100), id=clean(it.id, 100), name=clean(it.name, 100))
        for it in jobs[:most]
    )
    return HeldJobs(tuple(listed), max(0, len(jobs) - most))


def _shown(job: RunningJob, now: float) -> OverdueJob:
    running_s = round(now - job.started_at, 3)
    return OverdueJob(clean(job.id, 200), clean(job.name, 200), running_s, job.timeout_s)


def _timestamp(unix_s: float) -> str:
    moment = datetime.fromtimestamp(unix_s, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
