"""How long each task has been seen to take, and which running jobs are far beyond that."""

import math
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.contract import Health, HeldJob, Task

from ...text import span
from ..facts import task_key
from .outages import Outage

TIMES_THE_LONGEST = 10
UNKNOWN_TASK_WAITS = 60
"""Times `stuck_after`, for a task that has never been seen to finish."""
_PERIOD_S = 35 * 86400.0
"""A run counts in its own period and the next, so a job that is slow once a month stays known."""
_REPORTED_FOR_S = 600.0
_MOST_TASKS = 200
"""For each service. Some apps give each job a name of its own."""


class Pace(Struct, frozen=True):
    queue: str
    name: str
    period_began_at: float
    seen_at: float
    latest_s: float
    before_s: float = 0.0

    @property
    def longest_s(self) -> float:
        return max(self.latest_s, self.before_s)


Paces = dict[str, Pace]
"""Of one service, by `task_key`."""


class StuckJob(Struct, frozen=True):
    job: HeldJob
    longest_s: float | None

    @property
    def text(self) -> str:
        job, usual = self.job, "no job of that name has been seen to finish"
        if self.longest_s is not None:
            usual = f"the longest seen of that name took {span(max(0.1, self.longest_s))}"
        return f"{job_text(job)} has run for {span(job.running_s or 0)} ({usual})"


def job_text(job: HeldJob) -> str:
    return f"job {job.id}" + (f" ({job.name})" if job.name else "") + f" of {job.queue}"


def suggested_limit_s(longest_s: float) -> int:
    """In whole minutes."""
    return 60 * max(1, math.ceil(TIMES_THE_LONGEST * longest_s / 60))


def limit_setting(queue: str, name: str, limit_s: float) -> str:
    """A value for `job_timeout`."""
    return f"{name or queue}={math.ceil(limit_s / 60)}m"


def learn(paces: Paces, tasks: Iterable[Task], outages: Iterable[Outage], now: float) -> Paces:
    """Returns the same object while there is no news."""
    news, outages = {}, list(outages)
    for task in tasks:
        took_s, pace = task.longest_s, paces.get(task_key(task))
        if took_s is None or any(_may_explain(outage, took_s, now) for outage in outages):
            continue
        if pace is None:
            news[task_key(task)] = Pace(task.queue, task.name, now, now, took_s)
        elif now - pace.period_began_at > _PERIOD_S:
            news[task_key(task)] = Pace(task.queue, task.name, now, now, took_s, pace.latest_s)
        elif took_s > pace.latest_s or now - pace.seen_at > _REPORTED_FOR_S:
            news[task_key(task)] = replace(pace, seen_at=now, latest_s=max(took_s, pace.latest_s))
    if not news:
        return paces
    latest = sorted((paces | news).items(), key=lambda pair: -pair[1].seen_at)
    return dict(latest[:_MOST_TASKS])


def _may_explain(outage: Outage, took_s: float, now: float) -> bool:
    """A job that sat through an outage says nothing of how long its task takes."""
    lasted_s = outage.last_down_at - outage.since
    recent = now - outage.last_down_at < _REPORTED_FOR_S + took_s
    return recent and lasted_s / 2 < took_s < 2 * lasted_s


def stuck_jobs(
    health: Health | None, paces: Mapping[str, Pace], stuck_after_s: float
) -> tuple[StuckJob, ...]:
    """The oldest first."""
    stuck = []
    for job in health.local.jobs.listed if health and health.local.jobs else ():
        if (job.running_s or 0) < stuck_after_s:
            continue
        longest_s = pace.longest_s if (pace := paces.get(task_key(job))) else None
        unknown_s = UNKNOWN_TASK_WAITS * stuck_after_s
        limit_s = unknown_s if longest_s is None else TIMES_THE_LONGEST * longest_s
        if (job.running_s or 0) >= limit_s:
            stuck.append(StuckJob(job, longest_s))
    return tuple(stuck)
