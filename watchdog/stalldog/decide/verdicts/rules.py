"""The verdict rules. `RULES` is the table in docs/reference/faults.md; the first match wins.

A rule returns its `Finding`, or else the facts by which it does not match, for `watchdog why`.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.contract import Consumer, Health
from stalldog_agent.local_fault import Timings, excess_silence_s, local_fault

from ...text import span
from ..facts import LONG_AGO, EngineCheck, Reading, Replica, Sample, Trouble
from .failures import OF_ONE_TASK, fails_every_job, failure_text, has_only_failed, proven_failure
from .outages import Outage
from .paces import StuckJob
from .tracks import FAULTS, Finding, Streak, Track, Verdict, extend, holds_gil

_DRAIN_MARGIN_S = 3.0
"""A process needs a moment after its drain's deadline to hand back its jobs and exit."""

_NOT_YET_FETCHING = ("starting", "dependency_down")
"""In such a pause a new process has not yet shown that it is free of the old one's fault."""

_IGNORED = {
    "one_off": "it is a one-off container",
    "paused": "an operator paused it",
    "stopping": "an operator is stopping it",
    "stopped": "it is stopped",
}


class Case(Struct, frozen=True, kw_only=True):
    """Everything that the rules may look at for one replica."""

    now: float
    replica: Replica
    sample: Sample | None
    track: Track
    timings: Timings
    outages: Mapping[str, Outage]
    readings: Mapping[str, Reading]
    awake_since: float
    """Since when the watchdog has been watching without a break."""
    blind: Finding | None
    heartbeat_fresh: bool
    sibling_answers: bool
    stuck: tuple[StuckJob, ...] = ()

    @property
    def health(self) -> Health | None:
        return self.sample.health if self.sample else None

    @property
    def consumers(self) -> tuple[Consumer, ...]:
        return self.health.local.consumers if self.health else ()

    def needs(self, dependency: str) -> bool:
        needs = self.track.needs
        return needs is None or dependency in needs or dependency in self.replica.depends_on

    def probed_since(self, at: float) -> bool:
        return all(reading.at >= at for name, reading in self.readings.items() if self.needs(name))

    @property
    def watched_s(self) -> float:
        """Stall clocks start afresh after a pause, an outage or the watchdog's own lateness."""
        return self.checked_at - max(self.awake_since, self.track.excused_at)

    @property
    def checked_at(self) -> float:
        return self.sample.at if self.sample else self.now

    @property
    def calm_s(self) -> dict[str, float]:
        """For each dependency, the time since it last was an excuse, by anyone's word."""
        down_at = dict(self.track.down_at)
        for name, outage in self.outages.items():
            down_at[name] = max(outage.last_down_at, down_at.get(name, outage.last_down_at))
        return {name: self.checked_at - at - self.timings.settle_s for name, at in down_at.items()}

    @property
    def calm_for_s(self) -> float:
        """Since any dependency that it needs last was an excuse."""
        return min((s for name, s in self.calm_s.items() if self.needs(name)), default=math.inf)

    @property
    def clock_s(self) -> float:
        return min(self.watched_s, self.calm_for_s)


def ignored(case: Case) -> Finding | str:
    reason = case.replica.ignored
    return (
        Finding(Verdict.IGNORED, reason, _IGNORED[reason]) if reason else "nobody has set it aside"
    )


def starting_or_draining(case: Case) -> Finding | str:
    track, health, grace_s = case.track, case.health, case.timings.start_grace_s
    if track.boot_id is None and case.now - track.unheard_since < grace_s:
        detail = case.replica.misconfigured or (case.sample.detail if case.sample else "")
        text = "it has not answered yet" + (f" ({detail})" if detail else "")
        return Finding(Verdict.STARTING, "no_answer_yet", text)
    if health and health.replica.phase == "starting" and health.replica.uptime_s < grace_s:
        return Finding(Verdict.STARTING, "starting", "it is starting up")
    if track.drain_deadline is not None and case.now < track.drain_deadline + _DRAIN_MARGIN_S:
        left = span(max(0.0, track.drain_deadline - case.now))
        return Finding(Verdict.DRAINING, "draining", f"it is draining, with {left} left")
    return f"its phase is {health.replica.phase}" if health else "it gave no phase"


def unobservable(case: Case) -> Finding | str:
    sample, because = case.sample, partial(Finding, Verdict.UNOBSERVABLE)
    if case.blind:
        return case.blind
    if case.replica.misconfigured:
        return because("misconfigured", case.replica.misconfigured)
    if sample is None:
        return because("not_checked", "no check of it has ended yet")
    if sample.trouble is Trouble.NOT_CONTRACT:
        return because("not_contract", f"its answer is not the health contract: {sample.detail}")
    if case.track.boot_id is None:
        waited = span(case.now - case.track.unheard_since)
        return because("never_answered", f"it has not answered in {waited}: {sample.detail}")
    if sample.silent and case.heartbeat_fresh:
        text = f"the watchdog is blind to it ({sample.detail}), but its heartbeat is fresh"
        return because("heartbeat_fresh", text)
    if sample.trouble is Trouble.UNREACHABLE and not case.sibling_answers:
        text = f"the watchdog is blind to every replica of {case.replica.service}: {sample.detail}"
        return because("cut_off", text)
    heartbeat = "fresh" if case.heartbeat_fresh else "none seen"
    return f"last check: {sample.detail or 'a valid answer'}; heartbeat: {heartbeat}"


def held(case: Case) -> Finding | str:
    for name, outage in case.outages.items():
        if case.needs(name) and outage.down:
            return Finding(Verdict.HELD, "dependency_down", f"{name} is down")
        if case.needs(name) and outage.holds(case.now, case.timings.settle_s):
            ago = span(case.now - outage.last_down_at)
            return Finding(Verdict.HELD, "dependency_settling", f"{name} came back {ago} ago")
    known = filter(case.needs, sorted({*case.readings, *case.track.reports}))
    judges = (
        f"{name} ({'probed' if name in case.readings else 'as replicas say'})" for name in known
    )
    return f"no outage among its dependencies: {', '.join(judges) or 'none is known'}"


def frozen(case: Case) -> Finding | str:
    silent = case.track.silent
    if not silent or not case.sample:
        return "it is not silent"
    silent_s = case.now - silent.since
    text = f"has been silent for {span(silent_s)} ({case.sample.detail})"
    if min(silent_s, case.now - case.checked_at + case.watched_s) < case.timings.frozen_after_s:
        return f"it {text}"
    return Finding(Verdict.FROZEN, "silent", f"it answered before, and {text}")


def isolated(case: Case) -> Finding | str:
    for name, since in case.track.down_since.items() if case.health else ():
        down_s = case.checked_at - since
        if not case.needs(name) or min(down_s, case.watched_s) < case.timings.stall_after_s:
            continue
        text = f"it has said for {span(down_s)} that {name} is down"
        if name in case.readings:
            return Finding(Verdict.ISOLATED, "isolated", f"{text}, which the watchdog reaches")
        text += ", unlike other replicas, and the watchdog has no working probe of its own"
        return Finding(Verdict.ISOLATED, "isolated_unverified", text)
    down = [f"{name} for {span(case.now - at)}" for name, at in case.track.down_since.items()]
    return f"it cannot reach {', '.join(down)}" if down else "it reports no dependency down"


def behind_a_lock(case: Case) -> Finding | str:
    """Only in place of a stall, since healthy workers wait for one another's locks all day."""
    if not (case.track.lock_wait and case.needs(case.replica.server("postgres"))):
        return "it is not seen to wait for a lock"
    unexcused = replace(case, awake_since=LONG_AGO, track=replace(case.track, excused_at=LONG_AGO))
    lock = case.track.lock_wait.lock
    if not isinstance(stalled(unexcused), Finding):
        return f"it is not stalled by {lock.text}"
    text = f"it {'waits' if lock.certain else 'may be waiting'} for {lock.text}"
    return Finding(Verdict.HELD, "lock_wait", text)


def stalled(case: Case) -> Finding | str:
    health, timings = case.health, case.timings
    if health is None:
        return "it gave no answer"
    if case.replica.check:
        return _unhealthy_by_docker(case, case.replica.check)
    if health.replica.phase == "running":
        fault = local_fault(
            health.local.consumers,
            stall_after_s=timings.stall_after_s,
            calm_s=case.calm_s,
            watched_s=case.watched_s,
        )
        return Finding(Verdict.STALLED, fault.reason, fault.text) if fault else _pace(case)
    if case.clock_s <= timings.stall_after_s:
        return _pace(case)
    if health.replica.phase == "starting":
        text = f"it is still starting after {span(health.replica.uptime_s)}"
        return Finding(Verdict.STALLED, "start_overrun", text)
    return Finding(Verdict.STALLED, "drain_overrun", "it is still draining past its deadline")


def _pace(case: Case) -> str:
    consumers = (
        f"{consumer.queue} has {span(excess_silence_s(consumer))} of excess silence, "
        f"{consumer.in_flight} of {consumer.concurrency} slots in use, {consumer.overdue} overdue"
        + (", and no fetch signal" if consumer.fetch_silence_s is None else "")
        for consumer in case.consumers
    )
    return "; ".join([*consumers, f"watched with no excuse for {span(max(0.0, case.clock_s))}"])


def _unhealthy_by_docker(case: Case, check: EngineCheck) -> Finding | str:
    # Such a check may mix in shared signals, so it must have run again since any excuse ended.
    unexcused_s = min([case.now - case.track.excused_at, *case.calm_s.values()])
    if check.status != "unhealthy" or unexcused_s <= check.cycle_s:
        return f"Docker says {check.status}; after a hold that counts in {span(check.cycle_s)}"
    return Finding(Verdict.STALLED, "docker_unhealthy", f"Docker says unhealthy: {check.detail}")


def failing(case: Case) -> Finding | str:
    health, least_s = case.health, case.timings.stall_after_s
    text = proven_failure(health, case.track.turns, least_s) if health else None
    if text and case.clock_s > least_s:
        return Finding(Verdict.FAILING, "fails_unlike_siblings", text)
    in_a_row = max((consumer.failed_in_a_row for consumer in case.consumers), default=0)
    return f"{in_a_row} failures in a row, and none of a task that a sibling keeps finishing"


def work_waiting(case: Case) -> str | None:
    for wait_list in case.health.shared.wait_lists if case.health else ():
        if wait_list.waiting:
            return f"{wait_list.waiting} job(s) wait in {wait_list.queue}"
        if (wait_list.late_s or 0) > case.timings.stall_after_s:
            return f"{wait_list.late} scheduled job(s) of {wait_list.queue} are overdue"
    unstarted = sum(consumer.unstarted for consumer in case.consumers)
    return f"{unstarted} job(s) that it has fetched wait" if unstarted else None


def otherwise(case: Case) -> Finding:
    health = case.health
    if health is None:
        detail = case.sample.detail if case.sample else ""
        return Finding(case.track.last_normal, "no_answer", f"its last check failed ({detail})")
    if check := case.replica.check:
        return Finding(Verdict.WORKING, "docker_check", f"Docker says {check.status}")
    consumers = health.local.consumers
    in_flight = sum(consumer.in_flight for consumer in consumers)
    full = [consumer.queue for consumer in consumers if consumer.full and consumer.in_flight]
    if case.stuck:
        verdict = Verdict.BUSY if full or holds_gil(health) else Verdict.WORKING
        return Finding(verdict, "job_stuck", case.stuck[0].text)
    if holds_gil(health):
        return Finding(Verdict.BUSY, "job_holds_gil", "a job within its limit holds the GIL")
    if consumers and all(consumer.paused for consumer in consumers):
        why = consumers[0].paused_reason or "on purpose"
        return Finding(Verdict.PAUSED, "paused", f"it is not fetching ({why})")
    if failure := fails_every_job(health):
        return Finding(Verdict.WORKING, "jobs_failing", failure_text(*failure))
    if full:
        return Finding(Verdict.BUSY, "slots_full", f"every slot of {', '.join(full)} holds a job")
    ages_s = [c.last_job_taken_age_s for c in consumers if c.last_job_taken_age_s is not None]
    if in_flight or (ages_s and min(ages_s) < case.timings.stall_after_s):
        return Finding(Verdict.WORKING, "taking_jobs", "it is taking jobs")
    if waiting := work_waiting(case):
        return Finding(Verdict.IDLE, "jobs_wait", f"it runs no job, though {waiting}")
    if not health.shared.wait_lists:
        return Finding(Verdict.IDLE, "no_jobs", "it runs no job, and reports no wait list")
    return Finding(Verdict.IDLE, "no_jobs", "it has no job to take")


RULES: tuple[Callable[[Case], Finding | str], ...] = (
    ignored,
    starting_or_draining,
    unobservable,
    held,
    frozen,
    isolated,
    behind_a_lock,
    stalled,
    failing,
)


class Diagnosis(Struct, frozen=True, kw_only=True):
    case: Case
    track: Track
    """The case's track, with this round counted."""
    finding: Finding
    """A fault only once it is confirmed."""
    doubtful: bool
    """It shows a fault, or is well on the way to one."""

    @property
    def replica(self) -> Replica:
        return self.case.replica

    @property
    def faulty(self) -> bool:
        return self.finding.verdict in FAULTS

    @property
    def near_a_fault(self) -> bool:
        """If so its stacks are fetched, to be at hand when the alert fires."""
        case, track = self.case, self.track
        if track.ailment or track.boot_id is None or case.replica.check:
            return False
        if case.health is None:
            return track.hung and track.silent is not None and track.silent.checks > 1
        early_s, held = case.timings.stall_after_s / 2, case.health.local.jobs
        if case.health.replica.phase == "starting":
            return case.health.replica.uptime_s > case.timings.start_grace_s - early_s
        jobs = held.listed if held else ()
        late = any((job.running_s or 0) > (job.timeout_s or math.inf) + early_s for job in jobs)
        return self.doubtful or (late and case.clock_s > 0)

    @property
    def crosses_at(self) -> float:
        """When a silence that is still within `stall_after` will pass it, if it goes on."""
        case = self.case
        consumers = case.consumers if self.doubtful else ()
        excess_s = max((excess_silence_s(c, case.clock_s) for c in consumers), default=0.0)
        left_s = case.timings.stall_after_s - excess_s
        return case.checked_at + left_s if excess_s and left_s >= 0 else math.inf


def diagnose(case: Case) -> Diagnosis:
    answers = (rule(case) for rule in RULES)
    match = next((answer for answer in answers if isinstance(answer, Finding)), None)
    verdict, track, at = match.verdict if match else None, case.track, case.checked_at
    finding = match or otherwise(case)
    track = replace(
        track,
        excused_at=max(track.excused_at, _excused_at(case, match)),
        last_normal=track.last_normal if match else finding.verdict,
        unobservable=extend(track.unobservable, at) if verdict is Verdict.UNOBSERVABLE else None,
        faulty=extend(track.faulty, at) if verdict in FAULTS else None,
        well=extend(track.well, at) if match is None and _is_well(case) else None,
    )
    streak = track.silent if verdict is Verdict.FROZEN else track.faulty
    if verdict in FAULTS and streak and not _confirmed(case, streak):
        count = f"check {min(streak.checks, case.timings.failures)} of {case.timings.failures}"
        finding = Finding(otherwise(case).verdict, "suspect", f"{finding.text}; {count}")
    doubtful = verdict in FAULTS or (match is None and track.well is None)
    return Diagnosis(case=case, track=track, finding=finding, doubtful=doubtful)


def _excused_at(case: Case, match: Finding | None) -> float:
    if match is None or match.verdict not in (Verdict.IGNORED, Verdict.UNOBSERVABLE, Verdict.HELD):
        return LONG_AGO
    if match.reason == "heartbeat_fresh":  # It was alive a lease ago, which is about this long.
        return case.now - case.timings.frozen_after_s / 2
    return case.now


def _confirmed(case: Case, streak: Streak) -> bool:
    """Enough checks in a row, and each dependency seen up by a probe begun after the first."""
    if case.replica.check and case.health:
        return True  # Docker has counted its own retries.
    return case.probed_since(streak.since) and case.timings.confirms(streak.checks, streak.lasted_s)


def _is_well(case: Case) -> bool:
    """Positive evidence, with no excuse applied. To show no fault yet is not to be well."""
    health = case.health
    if health is None or health.replica.phase != "running":
        return False
    if case.replica.check:
        return case.replica.check.status == "healthy"
    track, consumers, half_s = case.track, case.consumers, case.timings.stall_after_s / 2
    if track.ailment and any(c.paused and c.paused_reason in _NOT_YET_FETCHING for c in consumers):
        return False
    was_failing = track.ailment and track.ailment.verdict is Verdict.FAILING
    if was_failing and (
        has_only_failed(health)
        or any(turns.finisher for turns in track.turns.values())
        or any(consumer.failed_in_a_row >= OF_ONE_TASK for consumer in consumers)
    ):
        return False
    return not any(map(case.needs, track.down_since)) and all(
        consumer.running
        and not consumer.overdue
        and excess_silence_s(consumer) <= half_s
        and max(consumer.loop_silence_s or 0, consumer.unstarted_s or 0) <= half_s
        for consumer in consumers
    )
