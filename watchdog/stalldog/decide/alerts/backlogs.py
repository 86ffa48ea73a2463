"""Work that waits. That is a shared signal: it is worth an alert, and never a heal."""

from collections.abc import Iterator

from stalldog_agent.contract import Consumer, HeldJob

from ...text import listed, span
from ..verdicts.job_limits import is_of
from ..verdicts.paces import job_text
from ..verdicts.rules import Diagnosis
from ..verdicts.tracks import Verdict
from ..verdicts.wait_lists import Waiting, serves
from .incidents import Concern, Incident, Situation
from .lines import Line, line_of_job

_NAMED = 5
_THROTTLED = ("rate_limit", "prefetch_full", "own_code", "maintenance")
_BLIND_PAUSE = 10
"""Times `backlog_after`, for a pause where nothing shows whether jobs wait."""


def backlogs(situation: Situation) -> Iterator[Incident | Concern]:
    for name, waiting in situation.waiting.items():
        limits, wait_list = situation.limits.of(waiting.service), waiting.wait_list
        old_s, checks = limits.backlog_after_s, limits.timings.failures
        still = situation.stillness.get(name)
        still_s = situation.seen.now - still.since if still else 0.0
        age_s = max(still_s, wait_list.oldest_age_s or 0.0)
        unexcused = max(reader.case.clock_s for reader in waiting.readers) > old_s
        if age_s > old_s / 2:
            yield from situation.keep(f"backlog:{name}")
            yield from situation.keep(f"paused:{name}")
        if age_s > old_s and unexcused and not _is_told(situation, name, waiting):
            yield _backlog(situation, name, waiting, still_s if still_s > old_s else None)
        if (wait_list.late_s or 0) > old_s / 2:
            yield from situation.keep(f"late:{name}")
        if (wait_list.late_s or 0) > old_s and unexcused and not wait_list.paused:
            yield Concern(_late(f"late:{name}", waiting), checks)

    # While no replica can say how long the list is, it is not known to have shrunk.
    judged = {replica.service for replica in situation.seen.replicas if not replica.ignored}
    unread = judged - {it.service for it in situation.waiting.values() if not it.fetched}
    for key, incident in situation.open.items():
        if incident.kind == "backlog" and incident.service in unread and "@" not in key:
            yield from situation.keep(key)


def blind_pauses(situation: Situation) -> Iterator[Concern]:
    for key, diagnosis in situation.diagnoses.items():
        health, replica = diagnosis.case.health, diagnosis.replica
        wait_s = _BLIND_PAUSE * situation.limits.of(replica.service).backlog_after_s
        for consumer in health.local.consumers if health and not replica.ignored else ():
            assert health
            unseen = not any(serves(consumer, it.queue) for it in health.shared.wait_lists)
            taken_s, case = consumer.last_job_taken_age_s, diagnosis.case
            works = consumer.in_flight or (taken_s is not None and taken_s < wait_s / _BLIND_PAUSE)
            if consumer.paused and unseen and not works and case.calm_for_s > 0:
                incident = Incident(
                    key=f"pause:{consumer.queue}@{key}",
                    kind="backlog",
                    service=replica.service,
                    replica=replica.name,
                    reason="paused",
                    text=f"{_with_reason(diagnosis, consumer)} has been paused for {span(wait_s)}, "
                    f"and nothing shows whether jobs wait in {consumer.queue}. "
                    "No replica is healed for a pause.",
                    evidence={"queue": consumer.queue},
                    all_clear=f"{replica.name} is no longer paused",
                )
                yield Concern(incident, wait_s=wait_s)


def _is_told(situation: Situation, name: str, waiting: Waiting) -> bool:
    """Jobs that a replica holds need no alert beside that of its fault, or of its wait list."""
    if not waiting.fetched:
        return f"paused:{name}" in situation.open
    lists = (it for it in situation.waiting.values() if it.service == waiting.service)
    queued = any(it.wait_list.waiting and not it.fetched for it in lists)
    return queued or bool(waiting.readers[0].track.ailment or waiting.readers[0].case.stuck)


def _paused(waiting: Waiting, still: bool) -> list[str]:
    """One that rests between its jobs, or for their sake, is at work."""
    at_work = ("job_", "event_loop", "running_alone", "starting", *(() if still else _THROTTLED))
    return [
        _with_reason(reader, consumer)
        for reader, consumer in waiting.consumers()
        if not (reader.doubtful or reader.finding.verdict is Verdict.DRAINING)
        if waiting.wait_list.paused
        or (consumer.paused and not (consumer.paused_reason or "").startswith(at_work))
    ]


def _with_reason(reader: Diagnosis, consumer: Consumer) -> str:
    return f"{reader.replica.name} ({consumer.paused_reason or 'operator'})"


def _backlog(situation: Situation, name: str, waiting: Waiting, still_s: float | None) -> Concern:
    wait_list, limits = waiting.wait_list, situation.limits.of(waiting.service)
    paused, oldest = _paused(waiting, bool(still_s)), _oldest_job(waiting)
    suspects = [
        reader.replica.name
        for reader, consumer in waiting.consumers()
        if _takes_none(reader, consumer, limits.backlog_after_s)
        and (consumer.fetch_silence_s is None or (still_s and not oldest))
    ]
    # A list may be old before it has been seen to stand still.
    ages_s = (consumer.last_job_taken_age_s for _, consumer in waiting.consumers())
    none_taken = still_s or all((age_s or 0) > limits.backlog_after_s for age_s in ages_s)
    about, line, stacks_of = None, Line(), None
    advice = "A long wait list alone restarts nobody"
    advice += "." if still_s else "; the service may need more replicas."
    if paused:
        about = paused[0].rpartition(" (")[0]
        advice = "The queue is paused, for" if wait_list.paused else "Paused:"
        advice += f" {listed(paused, _NAMED)}. No replica is healed for a pause."
    elif suspects:
        about = suspects[0]
        advice = f"Suspect: {listed(suspects, _NAMED)}, with a free slot and no recent job."
    elif none_taken and oldest:
        (reader, job), stacks_of = oldest, oldest[0].replica.key
        about = reader.replica.name if waiting.fetched else None
        line = line_of_job(situation.seen, reader, job.id)
        advice = (
            f"In {reader.replica.name}, {job_text(job)} has run for {span(job.running_s or 0)}."
            f"{line.sentence} A wait list alone restarts nobody."
        )
    place = "a replica that has fetched them from " if waiting.fetched else ""
    text = f"{wait_list.waiting} jobs wait in {place}{wait_list.queue}"
    if wait_list.oldest_age_s is not None:
        text += f", the oldest for {span(wait_list.oldest_age_s)}"
    if still_s:
        text += f", and none has been taken for {span(still_s)}"
    reason = "wait_list_still" if wait_list.oldest_age_s is None else "wait_list_old"
    incident = Incident(
        key=f"{'paused' if paused else 'backlog'}:{name}",
        kind="backlog",
        service=waiting.service,
        replica=about,
        reason="paused" if paused else reason,
        text=f"{text}. {advice}",
        evidence={**vars(wait_list), "suspects": suspects, **line.evidence},
        all_clear=f"The wait list of {wait_list.queue} is no longer old",
    )
    return Concern(incident, checks=limits.timings.failures, stacks_of=stacks_of)


def _oldest_job(waiting: Waiting) -> tuple[Diagnosis, HeldJob] | None:
    running = (
        (reader, job)
        for reader, consumer in waiting.consumers()
        if reader.case.health and (jobs := reader.case.health.local.jobs)
        for job in jobs.listed
        if job.started and is_of(job, consumer)
    )
    return max(running, key=lambda pair: pair[1].running_s or 0, default=None)


def _takes_none(reader: Diagnosis, consumer: Consumer, for_s: float) -> bool:
    health, age_s = reader.case.health, consumer.last_job_taken_age_s
    assert health
    idle_s = health.replica.uptime_s if age_s is None else age_s
    return idle_s > for_s and not (consumer.full or consumer.paused)


def _late(key: str, waiting: Waiting) -> Incident:
    wait_list = waiting.wait_list
    return Incident(
        key=key,
        kind="backlog",
        service=waiting.service,
        reason="scheduled_overdue",
        text=f"{wait_list.late} scheduled jobs of {wait_list.queue} are overdue, the first by "
        f"{span(wait_list.late_s or 0)}. Nothing puts them on the wait list: its scheduler may "
        "have stopped, or none may run. No replica is healed for that.",
        evidence=vars(wait_list),
        all_clear=f"No scheduled job of {wait_list.queue} is long overdue any more",
    )
