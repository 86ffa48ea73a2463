"""Whether a job may run, and how long it waits after a failure."""

import random

from stalldog_agent.text import clean

from ..rescue.claims import MAX_INTERRUPTIONS
from .stored import Stored
from .task import Task

_LONGEST_BACKOFF_S = 86400.0


def why_not_run(job: Stored, task: Task | None, sequential: bool) -> str | None:
    """Why this job fails without being run."""
    if job.interruptions >= MAX_INTERRUPTIONS:
        cause = "each process that ran it died or had to be stopped"
        return f"interrupted {job.interruptions} times: {cause}"
    if job.doom:
        return job.doom
    if sequential and job.number("priority"):
        return "it has a priority, and a sequential lane runs jobs in the order enqueued"
    if task is None:
        return f"no task is named {clean(repr(job.name), 200)} in this queue"
    if job.interruptions and task.on_interrupt == "fail":
        return "interrupted: its process died, and the task asks not to be run again"
    return None


def backoff_s(own: object, task: Task, failures: int) -> float:
    """`own` is the job's `backoff` option, as any producer may have written it."""
    delay_s, doubles, jitter = task.options.backoff_s, True, 0.0
    if isinstance(own, dict) and isinstance(own.get("delay"), int | float):
        delay_s, doubles = max(0, own["delay"]) / 1000, own.get("type") != "fixed"
        if isinstance(own.get("jitter"), int | float):
            jitter = min(1.0, max(0.0, own["jitter"]))
    if doubles:
        delay_s = min(delay_s * 2.0 ** min(failures - 1, 64), max(delay_s, _LONGEST_BACKOFF_S))
    return delay_s * (1 - jitter * random.random())
