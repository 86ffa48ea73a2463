"""How one heal proceeds, from the last look before acting to the proof that it worked.

checking -> granted -> leaving -> verifying
    |   <-----+----------+           ^          (back to checking: `auto` turns to a restart)
    +-> restarting ------------------+
"""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.contract import SELF_EXIT_CODE
from stalldog_agent.local_fault import Timings, excess_silence_s
from stalldog_agent.settings import DOCKER_STOP_GRACE_S, UNTIMED_JOB_GRACE_S
from stalldog_agent.values import Mode

from ...text import span
from ..facts import Cut, Limits, Observation
from ..verdicts.hearing import why_unheard
from ..verdicts.rules import Diagnosis
from ..verdicts.tracks import Finding, Track, Verdict

MAY_EXIT = frozenset({Verdict.STALLED, Verdict.FAILING})
_IDLE_STOP_S = 2.0
_CHECK_LIMIT_S = 30.0
_CALL_MARGIN_S = 30.0
_UNSTEADY_GRACES = 10
"""A process that crashes soon after each start shows no fault, and is never steady either."""


class Method(StrEnum):
    SELF_EXIT = "self-exit"
    RESTART = "restart"


class Stage(StrEnum):
    CHECKING = "checking"
    GRANTED = "granted"
    LEAVING = "leaving"
    RESTARTING = "restarting"
    VERIFYING = "verifying"


class Outcome(StrEnum):
    CURED = "cured"
    FAILED = "failed"
    """The new process has a fault too, or never got going."""
    LOST = "lost"
    """No new process came."""
    DECLINED = "declined"
    """The replica did not exit on its grant."""
    REFUSED = "refused"
    """The restart call changed nothing."""
    CANCELLED = "cancelled"
    """Called off before it had any effect, and not counted at all."""
    OVERTAKEN = "overtaken"
    """An operator stopped, paused or removed the replica."""


class Heal(Struct, frozen=True, kw_only=True):
    key: str
    service: str
    name: str
    boot_id: str | None
    incarnation: str | None
    fault: Finding
    method: Method
    started_at: float
    stage: Stage = Stage.CHECKING
    stage_at: float
    stop_s: float = 0.0
    """How long the process is given to stop."""
    after_grant: bool = False
    """The restart follows a grant that did not bring a new process."""
    untaken: bool = False
    """The replica was seen not to act on its grant, nor even to begin a drain."""
    alone: bool = False
    """The replica left by itself, and is counted afterwards."""
    asked_by: str | None = None
    """The operator who asked for it. Such a restart needs no fault, and is not counted."""
    problem: str | None = None
    """What went wrong, or needs an operator, whatever the outcome."""
    cut: Cut | None = None
    """Known soon after the old process has ended."""
    outcome: Outcome | None = None
    ended_at: float | None = None
    ending: str = ""

    @classmethod
    def begin(cls, key: str, track: Track, fault: Finding, method: Method, now: float) -> "Heal":
        return cls(
            key=key,
            service=track.service,
            name=track.name,
            boot_id=track.boot_id,
            incarnation=track.incarnation,
            fault=fault,
            method=method,
            started_at=now,
            stage_at=now,
        )

    @property
    def changed_nothing(self) -> bool:
        return self.untaken and self.outcome is Outcome.DECLINED

    def enter(self, stage: Stage, now: float) -> "Heal":
        return replace(self, stage=stage, stage_at=now)

    def end(self, outcome: Outcome, now: float, ending: str) -> "Heal":
        return replace(self, outcome=outcome, ended_at=now, ending=ending)


class HealContext(Struct, frozen=True, kw_only=True):
    """What a heal's next step depends on."""

    seen: Observation
    limits: Limits
    diagnosis: Diagnosis | None
    """None if the replica has vanished."""
    mode: Mode

    @property
    def now(self) -> float:
        return self.seen.now

    @property
    def timings(self) -> Timings:
        return self.limits.timings


def grant_life_s(timings: Timings) -> float:
    return max(2.0, 1.5 * timings.interval_s)


def offers_grant(heal: Heal, context: HealContext) -> bool:
    """A grant is short-lived, and is published again only while its grounds hold."""
    diagnosis = context.diagnosis
    return (
        heal.outcome is None
        and heal.stage is Stage.GRANTED
        and context.now - heal.stage_at < grant_life_s(context.timings)
        and context.mode.exits
        and context.seen.store_problem is None
        and diagnosis is not None
        and diagnosis.finding.verdict in MAY_EXIT
    )


def advance(heal: Heal, context: HealContext) -> Heal:
    if heal.stage is Stage.VERIFYING and heal.cut is None:
        heal = replace(heal, cut=context.seen.cuts.get(heal.boot_id or ""))
    return _STEPS[heal.stage](heal, context)


def _checking(heal: Heal, context: HealContext) -> Heal:
    if heal.after_grant and context.diagnosis and _process_ended(heal, context.diagnosis):
        return replace(heal.enter(Stage.VERIFYING, context.now), method=Method.SELF_EXIT)
    if why := _grounds_gone(heal, context):
        outcome = Outcome.DECLINED if heal.after_grant else Outcome.CANCELLED
        return heal.end(outcome, context.now, why)
    assert context.diagnosis
    if not _rechecked(heal, context.diagnosis, context):
        return heal
    stage = Stage.GRANTED if heal.method is Method.SELF_EXIT else Stage.RESTARTING
    return replace(heal.enter(stage, context.now), stop_s=_stop_s(heal, context.diagnosis))


def _grounds_gone(heal: Heal, context: HealContext) -> str | None:
    diagnosis = context.diagnosis
    if diagnosis is None or _process_ended(heal, diagnosis):
        return "the process had gone by the last check"
    if diagnosis.replica.ignored or not (
        heal.asked_by or diagnosis.finding.verdict is heal.fault.verdict
    ):
        return f"by the last check it was {diagnosis.finding.verdict}: {diagnosis.finding.text}"
    allowed = context.mode.exits if heal.method is Method.SELF_EXIT else context.mode.restarts
    if not (allowed or heal.asked_by):
        return f"the mode changed to {context.mode}"
    if context.now - heal.stage_at > _CHECK_LIMIT_S:
        return "the last check did not end in time"
    replica = diagnosis.replica
    obstacle = replica.cannot_exit if heal.method is Method.SELF_EXIT else replica.cannot_restart
    return context.seen.store_problem or obstacle


def _rechecked(heal: Heal, diagnosis: Diagnosis, context: HealContext) -> bool:
    """Is everything that the verdict rests on newer than the decision to heal?"""
    case, decided_at = diagnosis.case, heal.stage_at
    recheck = context.seen.rechecked.get(heal.key)
    if recheck is None or recheck.begun_at < decided_at:
        return False
    inspect_from = recheck.ended_at  # The runtime is asked last: it alone knows of an operator.
    if heal.method is Method.RESTART:  # Which would undo a stop, so its answer must not age.
        inspect_from = max(inspect_from, context.now - max(1.0, context.timings.interval_s))
    return (
        case.checked_at >= decided_at
        and case.probed_since(decided_at)
        and (diagnosis.replica.incarnation is None or diagnosis.replica.seen_at >= inspect_from)
    )


def _stop_s(heal: Heal, diagnosis: Diagnosis) -> float:
    """Wait for jobs that may yet finish. With none, a parked worker's shutdown may only hang."""
    grace_s = diagnosis.replica.stop_grace_s
    if grace_s is None:
        hurried = diagnosis.replica.check or heal.asked_by
        grace_s = DOCKER_STOP_GRACE_S if hurried else UNTIMED_JOB_GRACE_S
    if diagnosis.replica.check or (diagnosis.replica.shares and heal.method is Method.RESTART):
        return grace_s  # Nothing is known of what it is doing, or of what the others are.
    return grace_s if _jobs_may_finish(diagnosis) else min(grace_s, _IDLE_STOP_S)


def _jobs_may_finish(diagnosis: Diagnosis) -> bool:
    has_jobs = any(consumer.in_flight > consumer.overdue for consumer in diagnosis.case.consumers)
    return has_jobs and diagnosis.finding.reason != "drain_overrun"


def restart_would_cut(diagnosis: Diagnosis) -> bool:
    """An attached replica's job may be cut only by a limit that somebody has stated."""
    health, stated = diagnosis.case.health, diagnosis.replica.stop_grace_s is not None
    return bool(health and health.replica.attached) and not stated and _jobs_may_finish(diagnosis)


def _granted(heal: Heal, context: HealContext) -> Heal:
    diagnosis = context.diagnosis
    if diagnosis is None or _process_ended(heal, diagnosis):
        return heal.enter(Stage.VERIFYING, context.now)
    if diagnosis.finding.verdict is Verdict.DRAINING:
        return heal.enter(Stage.LEAVING, context.now)
    if diagnosis.replica.ignored:
        return heal.end(Outcome.OVERTAKEN, context.now, diagnosis.finding.text)
    # The last grant published must have run out, and the replica have been looked at since.
    lapsed_at = heal.stage_at + 2 * grant_life_s(context.timings) + 0.5
    if (diagnosis.case.checked_at if diagnosis.case.sample else context.now) < lapsed_at:
        return heal
    if diagnosis.case.health is None:  # It may have begun to exit, unseen.
        return _leaving(heal, context)
    if not diagnosis.faulty or not context.mode.exits:
        return heal.end(Outcome.CANCELLED, context.now, "its grant was withdrawn")
    if diagnosis.case.health.replica.phase == "draining":
        return _leaving(heal, context)
    why = f"it did not take up its grant to exit: {_why_it_stayed(diagnosis, context)}."
    return _escalate(replace(heal, untaken=True), diagnosis, context, why)


def _why_it_stayed(diagnosis: Diagnosis, context: HealContext) -> str:
    health, watchdog_id = diagnosis.case.health, context.seen.contact.watchdog_id
    assert health
    if why := why_unheard(health, context.mode, context.limits, watchdog_id):
        return why
    if health.local.ok and diagnosis.finding.verdict is Verdict.STALLED:
        return "its own check finds no fault, as when it has timings of its own that are longer"
    if problem := next(iter(health.local.problems), None):
        return f"in it, {problem.task} fails ({problem.error})"
    if health.replica.orders_via:
        return "it hears the watchdog, so its own log should say why"
    return "its answer does not show that it hears the watchdog"


def _leaving(heal: Heal, context: HealContext) -> Heal:
    diagnosis = context.diagnosis
    if diagnosis is None or _process_ended(heal, diagnosis):
        return heal.enter(Stage.VERIFYING, context.now)
    if diagnosis.faulty:
        return _escalate(heal, diagnosis, context, "it was granted an exit and never made it")
    if diagnosis.track.well or diagnosis.replica.ignored:
        return heal.end(Outcome.OVERTAKEN, context.now, diagnosis.finding.text)
    if _unseen_too_long(diagnosis, context):
        return heal.end(Outcome.DECLINED, context.now, diagnosis.finding.text)
    return heal


def _escalate(heal: Heal, diagnosis: Diagnosis, context: HealContext, why: str) -> Heal:
    cannot_restart = diagnosis.replica.cannot_restart or restart_would_cut(diagnosis)
    if context.mode is Mode.AUTO and not cannot_restart:
        checking = heal.enter(Stage.CHECKING, context.now)
        return replace(checking, method=Method.RESTART, fault=diagnosis.finding, after_grant=True)
    return replace(heal.end(Outcome.DECLINED, context.now, why), problem=why)


def _restarting(heal: Heal, context: HealContext) -> Heal:
    seen, diagnosis = context.seen, context.diagnosis
    failure = Outcome.LOST if diagnosis and diagnosis.replica.exited else Outcome.REFUSED
    if report := seen.reports.get(heal.key):
        heal = replace(heal, problem=report.error or report.note)
        if report.restarted:
            return heal.enter(Stage.VERIFYING, context.now)
        return heal.end(failure, context.now, report.error or "")
    if heal.key in seen.restarting:
        return heal
    # Another watchdog process made the call, or died about to. It is never made twice.
    if diagnosis is None or (_process_ended(heal, diagnosis) and not diagnosis.replica.exited):
        return heal.enter(Stage.VERIFYING, context.now)
    margin_s = min(_CALL_MARGIN_S, context.timings.start_grace_s)
    if context.now - heal.stage_at < heal.stop_s + margin_s:
        return heal
    why = "the watchdog stopped during the restart call, which did not bring a new process"
    return replace(heal.end(failure, context.now, why), problem=why)


def _verifying(heal: Heal, context: HealContext) -> Heal:
    diagnosis, now, grace_s = context.diagnosis, context.now, context.timings.start_grace_s
    removed = diagnosis is None and not place_remains(heal, context.seen)
    if removed and not context.seen.runtime_problems:
        return heal.end(Outcome.OVERTAKEN, now, "it was removed")
    if not (diagnosis and diagnosis.case.health) and _others_drain(heal, context.seen):
        return heal.enter(Stage.VERIFYING, now)
    if diagnosis is None or _stayed_down(heal, diagnosis):
        if now - heal.stage_at < grace_s:
            return heal
        why = f"no new process came within {span(grace_s)}; does it have a restart policy?"
        return replace(heal.end(Outcome.LOST, now, why), problem=why)
    if diagnosis.replica.ignored:
        return heal.end(Outcome.OVERTAKEN, now, diagnosis.finding.text)
    if not _process_ended(heal, diagnosis) and now - heal.stage_at < grace_s:
        return heal  # Our facts are still about the old process.
    if _steady(diagnosis, context.timings):
        return heal.end(Outcome.CURED, now, "the new process fetches steadily")
    if diagnosis.faulty or _unseen_too_long(diagnosis, context):
        return heal.end(Outcome.FAILED, now, f"it did not help: {diagnosis.finding.text}")
    unexcused_s = now - max(heal.stage_at, diagnosis.track.excused_at)
    if not diagnosis.track.well and unexcused_s > _UNSTEADY_GRACES * grace_s:
        return heal.end(Outcome.FAILED, now, "the new process never ran steadily")
    return heal


def place_remains(heal: Heal, seen: Observation) -> bool:
    """May a successor come, under any key? Not once the runtime has lost its whole container."""
    return heal.incarnation is None or bool(_keys_in_its_place(heal, seen))


def _keys_in_its_place(heal: Heal, seen: Observation) -> set[str]:
    place = heal.service, heal.incarnation
    return {it.key for it in seen.replicas if (it.service, it.incarnation) == place}


def _others_drain(heal: Heal, seen: Observation) -> bool:
    """Dramatiq's processes end together, so the new one comes only when the last has finished."""
    samples = map(seen.samples.get, _keys_in_its_place(heal, seen) - {heal.key})
    return any(it and it.health and it.health.replica.phase == "draining" for it in samples)


def _stayed_down(heal: Heal, diagnosis: Diagnosis) -> bool:
    replica = diagnosis.replica
    ours = heal.method is Method.SELF_EXIT and replica.exit_code == SELF_EXIT_CODE
    return replica.ignored == "stopped" and ours and not replica.told_to_stop


def _process_ended(heal: Heal, diagnosis: Diagnosis) -> bool:
    track = diagnosis.track
    if heal.boot_id is None:  # An operator may restart a process that never answered.
        return track.incarnation != heal.incarnation
    return track.boot_id != heal.boot_id


def _unseen_too_long(diagnosis: Diagnosis, context: HealContext) -> bool:
    streak = diagnosis.track.unobservable
    if streak is None or diagnosis.case.blind:
        return False
    never = diagnosis.finding.reason == "never_answered"  # That verdict has had its grace already.
    return never or streak.lasted_s > context.timings.start_grace_s


def _steady(diagnosis: Diagnosis, timings: Timings) -> bool:
    """Well for `stall_after`, and each loop has had a reply late in that time, and on time."""
    well = diagnosis.track.well
    if well is None or well.lasted_s < timings.stall_after_s:
        return False
    return all(
        (consumer.fetch_silence_s or 0) <= well.lasted_s - timings.stall_after_s / 2
        and not excess_silence_s(consumer)
        for consumer in diagnosis.case.consumers
    )


_STEPS: dict[Stage, Callable[[Heal, HealContext], Heal]] = {
    Stage.CHECKING: _checking,
    Stage.GRANTED: _granted,
    Stage.LEAVING: _leaving,
    Stage.RESTARTING: _restarting,
    Stage.VERIFYING: _verifying,
}
