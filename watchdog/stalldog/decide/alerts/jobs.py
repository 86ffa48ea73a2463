"""The alerts about a replica's jobs that heal nothing: they run too long, or they all fail."""

import shlex
from collections.abc import Iterator

import msgspec

from stalldog_agent.contract import Task

from ...text import span
from ..facts import Limits
from ..verdicts.failures import FAILURES_IN_A_ROW, fails_every_job, failure_text
from ..verdicts.job_limits import is_of, stated_limit_s
from ..verdicts.paces import UNKNOWN_TASK_WAITS, StuckJob, limit_setting, suggested_limit_s
from ..verdicts.rules import Diagnosis, work_waiting
from ..verdicts.tracks import Verdict
from .incidents import Concern, Incident, Severity, Situation
from .lines import line_of_job

_BURST_STALLS = 3
"""Times `stall_after`: for so long, failures in a row may be a burst of bad jobs."""
_LONG_FAILURE = 10
"""Times `stuck_after`: failures that go on for longer are critical."""


def stuck_jobs(situation: Situation) -> Iterator[Incident | Concern]:
    """The critical alert has a key of its own, since an alert's severity never changes."""
    for key, diagnosis in situation.diagnoses.items():
        case, limits = diagnosis.case, situation.limits.of(diagnosis.replica.service)
        if not (case.stuck or _is_unseen(diagnosis)):
            continue
        yield from situation.keep(f"stuck:{key}")
        yield from situation.keep(f"all_stuck:{key}")
        table_locked = diagnosis.track.lock_wait and diagnosis.track.lock_wait.lock.table
        excused = (
            case.clock_s <= case.timings.stall_after_s or case.calm_for_s < limits.stuck_after_s
        )
        if not case.stuck or excused or table_locked or _has_a_fault(situation, key):
            continue
        incident = _stuck(situation, diagnosis, limits)
        if f"all_stuck:{key}" not in situation.open or incident.severity == "critical":
            yield Concern(incident, checks=limits.timings.failures, stacks_of=key)


def _is_unseen(diagnosis: Diagnosis) -> bool:
    """The same process may be there still, and gave no answer."""
    lives = diagnosis.track.boot_id is not None and not diagnosis.replica.ignored
    return lives and diagnosis.case.health is None


def _stuck(situation: Situation, diagnosis: Diagnosis, limits: Limits) -> Incident:
    case, replica = diagnosis.case, diagnosis.replica
    blocking = _in_every_slot(diagnosis, limits)
    oldest = (blocking or case.stuck)[0]
    # A limit that somebody stated will end it, and until then it keeps nothing waiting.
    harmless = all(it.job.own_timeout for it in blocking) and not work_waiting(case)
    severity: Severity = "critical" if blocking and not harmless else "warning"
    more = len(case.stuck) - 1
    line = line_of_job(situation.seen, diagnosis, oldest.job.id)
    advice, setting = _how_to_heal(oldest, limits)
    return Incident(
        key=f"{'all_stuck' if severity == 'critical' else 'stuck'}:{replica.key}",
        kind="job_stuck",
        severity=severity,
        service=replica.service,
        replica=replica.name,
        reason="no_slot_left" if blocking else "job_stuck",
        text=f"In {replica.name} of {replica.service}, {oldest.text}.{line.sentence}"
        + (f" {more} more {'is' if more == 1 else 'are'} stuck too." if more else "")
        + (" No slot is left for other jobs." if blocking else "")
        + f" {advice}",
        evidence={
            "jobs": [msgspec.to_builtins(it.job) for it in case.stuck],
            "longest_s": oldest.longest_s,
            "job_timeout": setting,
            **line.evidence,
        },
        all_clear=f"No job of {replica.name} of {replica.service} is stuck any more",
    )


def _in_every_slot(diagnosis: Diagnosis, limits: Limits) -> list[StuckJob]:
    """The stuck jobs of a consumer that has no other slot."""
    case = diagnosis.case
    assert case.health
    assert case.health.local.jobs
    for consumer in case.consumers:
        stuck = [it for it in case.stuck if is_of(it.job, consumer)]
        listed = sum(job.started and is_of(job, consumer) for job in case.health.local.jobs.listed)
        # An answer lists only the oldest jobs. The rest are no younger than the last one taken.
        rest_are_old = (consumer.last_job_taken_age_s or 0) >= limits.stuck_after_s
        all_stuck = len(stuck) == listed and (listed >= consumer.in_flight or rest_are_old)
        if stuck and consumer.full and all_stuck:
            return stuck
    return []


def _how_to_heal(stuck: StuckJob, limits: Limits) -> tuple[str, str | None]:
    job = stuck.job
    if stated_s := stated_limit_s(job, limits):
        return f"It is left alone until its limit of {span(stated_s)}.", None
    limit_s = UNKNOWN_TASK_WAITS * limits.stuck_after_s
    if stuck.longest_s is not None:
        limit_s = suggested_limit_s(stuck.longest_s)
    setting = limit_setting(job.queue, job.name, limit_s)
    why = "since nobody has stated a limit for it"
    if job.timeout_s:
        why = f"until its library's default limit of {span(job.timeout_s)}"
    fix = f"give the watchdog WATCHDOG_JOB_TIMEOUT={shlex.quote(setting)}"
    return f"It is left alone, {why}. To have such a job healed, {fix}", setting


def failing_jobs(situation: Situation) -> Iterator[Incident]:
    """With no sibling that does better, the jobs may be what is wrong."""
    for key, diagnosis in situation.diagnoses.items():
        case, replica = diagnosis.case, diagnosis.replica
        failure = fails_every_job(case.health) if case.health and not replica.ignored else None
        if not (failure or _is_unseen(diagnosis)):
            continue
        yield from _keep_failing(situation, key)
        if not (failure and case.health) or _has_a_fault(situation, key):
            continue
        (_, failing_s, task), limits = failure, situation.limits.of(replica.service)
        failing_s, failed_age_s = min(failing_s, case.calm_for_s), task.failed_age_s or 0
        held = diagnosis.finding.verdict is Verdict.HELD
        if held or failing_s < max(failed_age_s, _BURST_STALLS * limits.timings.stall_after_s):
            continue
        ages_s = (it.finished_age_s for it in case.health.local.tasks)
        unfinished_s = min([failing_s - failed_age_s, *(it for it in ages_s if it is not None)])
        yield _failing(key, replica.service, replica.name, failure, unfinished_s, limits)


def failing_in_turn(situation: Situation) -> Iterator[Incident]:
    for it in situation.failures.values():
        limits, count = situation.limits.of(it.service), it.earlier + it.own
        if not it.earlier or count < FAILURES_IN_A_ROW:
            continue
        yield from _keep_failing(situation, it.key)
        lasted_s = it.last_at - it.since
        burst = lasted_s < _BURST_STALLS * limits.timings.stall_after_s
        if not (burst or _has_a_fault(situation, it.key)):
            yield _failing(
                it.key, it.service, it.name, (count, lasted_s, it.task), lasted_s, limits
            )


def _has_a_fault(situation: Situation, key: str) -> bool:
    """Its own alert then says more, or is about to."""
    track = situation.tracks.get(key)
    return track is not None and bool(track.ailment or track.faulty)


def _keep_failing(situation: Situation, key: str) -> Iterator[Incident]:
    yield from situation.keep(f"failing:{key}")
    yield from situation.keep(f"still_failing:{key}")


def _failing(
    key: str,
    service: str,
    name: str,
    failure: tuple[int, float, Task],
    unfinished_s: float,
    limits: Limits,
) -> Incident:
    long, task = unfinished_s >= _LONG_FAILURE * limits.stuck_after_s, failure[2]
    return Incident(
        key=f"{'still_failing' if long else 'failing'}:{key}",
        kind="replica_failing",
        severity="critical" if long else "warning",
        service=service,
        replica=name,
        reason="jobs_failing",
        text=f"{name} of {service} fails every job: {failure_text(*failure)}. It is left alone, "
        "since nothing proves that another replica does better with such jobs.",
        evidence={"queue": task.queue, "task": task.name, "error": task.error},
        all_clear=f"{name} of {service} no longer fails every job",
    )
