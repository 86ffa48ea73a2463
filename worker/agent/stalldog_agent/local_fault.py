"""The local rule: is this process failing at its own job? Pure, and shared with the watchdog."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from .contract import Consumer


@dataclass(frozen=True)
class Timings:
    interval_s: float = 2.0
    failures: int = 3
    stall_after_s: float = 10.0
    frozen_after_s: float = 20.0
    settle_s: float = 15.0
    start_grace_s: float = 45.0

    def confirms(self, checks: int, lasted_s: float) -> bool:
        """Have enough checks in a row failed? Checks that came early do not hurry the answer."""
        return checks >= self.failures and lasted_s >= (self.failures - 1.25) * self.interval_s


@dataclass(frozen=True)
class Fault:
    reason: Literal[
        "consumer_stopped", "job_overdue", "fetch_parked", "loop_hung", "job_not_started"
    ]
    text: str


def local_fault(
    consumers: Iterable[Consumer],
    *,
    stall_after_s: float,
    calm_s: Mapping[str, float],
    watched_s: float = math.inf,
) -> Fault | None:
    """The first fault that no outage explains.

    `calm_s` gives, for each dependency that has been down, the time since it stopped being an
    excuse; zero or less while it still is one. `watched_s` is the time since the judge itself was
    last suspended. No stall clock runs for longer than either.
    """
    for consumer in consumers:
        clock_s = min([watched_s, *(s for name, s in calm_s.items() if consumer.depends_on(name))])
        if clock_s <= 0:
            continue
        if not consumer.running:
            return Fault("consumer_stopped", f"its consumer of {consumer.queue} has stopped")
        if consumer.overdue and clock_s > stall_after_s:
            return Fault("job_overdue", _describe_overdue(consumer))
        if excess_silence_s(consumer, clock_s) > stall_after_s:
            return Fault("fetch_parked", describe_silence(consumer))
        if min(consumer.loop_silence_s or 0, clock_s) > stall_after_s:
            text = f"the loop that serves {consumer.queue} has not turned"
            return Fault("loop_hung", f"{text} for {consumer.loop_silence_s:.1f}s")
        if min(consumer.unstarted_s or 0, clock_s) > stall_after_s:
            return Fault("job_not_started", _describe_unstarted(consumer))
    return None


def job_timeout_s(limits: Mapping[str, float], queue: str, name: str) -> float | None:
    """By the setting `job_timeout`: the task's, or else its queue's, or else that under `*`.

    A consumer of several queues does not say which one a job came from, so it gets their longest.
    """
    if limit_s := limits.get(name) or limits.get(queue):
        return limit_s
    each_s = [limits.get(part) or limits.get("*") or math.inf for part in queue.split(",")]
    longest_s = max(*each_s, *limits.values() if queue.endswith("…") else [0])  # It is cut short.
    return longest_s if longest_s < math.inf else None


def excess_silence_s(consumer: Consumer, clock_s: float = math.inf) -> float:
    """By how much the fetch loop has been quieter than is normal for it."""
    if consumer.fetch_silence_s is None or consumer.fetch_every_s is None:
        return 0.0
    if consumer.paused or consumer.full:
        return 0.0
    return max(0.0, min(consumer.fetch_silence_s, clock_s) - consumer.fetch_every_s)


def describe_silence(consumer: Consumer) -> str:
    age_s = consumer.last_job_taken_age_s
    last_job = "no job taken yet" if age_s is None else f"last job taken {age_s:.1f}s ago"
    return (
        f"no reply from queue {consumer.queue} for {consumer.fetch_silence_s:.1f}s "
        f"with {consumer.concurrency - consumer.in_flight} of {consumer.concurrency} slots free "
        f"(normal is {consumer.fetch_every_s:g}s; {last_job})"
    )


def _describe_unstarted(consumer: Consumer) -> str:
    return (
        f"it has taken {consumer.unstarted} job(s) of {consumer.queue} that do not start, "
        f"though a slot has been free for {consumer.unstarted_s:.1f}s"
    )


def _describe_overdue(consumer: Consumer) -> str:
    if not consumer.overdue_jobs:
        return f"{consumer.overdue} job(s) of {consumer.queue} still run long past their timeout"
    job = consumer.overdue_jobs[0]
    text = f"job {job.id} ({job.name}) of {consumer.queue} is overdue"
    if job.running_s is not None and job.timeout_s is not None:
        text += f": running for {job.running_s:.1f}s with a timeout of {job.timeout_s:g}s"
    return text + (f", as are {consumer.overdue - 1} more" if consumer.overdue > 1 else "")
