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
from ..facts import Cut, Observation
from ..verdicts.rules import Diagnosis
from ..verdicts.tracks import Finding, Track, Verdict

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
    """Called off before it had any effect. It alone is not counted."""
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

    def enter(self, stage: Stage, now: float) -> "Heal":
        return replace(self, stage=stage, stage_at=now)

    def end(self, outcome: Outcome, now: float, ending: str) -> "Heal":
        return replace(self, outcome=outcome, ended_at=now, ending=ending)


class Scene(Struct, frozen=True, kw_only=True):
    """What a heal's next step depends on."""

    seen: Observation
    timings: Timings
    patient: Diagnosis | None
    """None if the replica has vanished."""
    mode: Mode

    @property
    def now(self) -> float:
        return self.seen.now


def grant_life_s(timings: Timings) -> float:
    return max(2.0, 1.5 * timings.interval_s)


def offers_grant(heal: Heal, scene: Scene) -> bool:
    """A grant is short-lived, and is published again only while its grounds hold."""
    patient = scene.patient
    return (
        heal.outcome is None
        and heal.stage is Stage.GRANTED
        and scene.now - heal.stage_at < grant_life_s(scene.timings)
        and scene.mode.exits
        and scene.seen.store_problem is None
        and patient is not None
        and patient.finding.verdict is Verdict.STALLED
    )


def advance(heal: Heal, scene: Scene) -> Heal:
    if heal.stage is Stage.VERIFYING and heal.cut is None:
        heal = replace(heal, cut=scene.seen.cuts.get(heal.boot_id or ""))
    return _STEPS[heal.stage](heal, scene)


def _checking(heal: Heal, scene: Scene) -> Heal:
    if heal.after_grant and scene.patient and _process_ended(heal, scene.patient):
        return replace(heal.enter(Stage.VERIFYING, scene.now), method=Method.SELF_EXIT)
    if why := _grounds_gone(heal, scene):
        return heal.end(Outcome.DECLINED if heal.after_grant else Outcome.CANCELLED, scene.now, why)
    assert scene.patient
    if not _rechecked(heal, scene.patient, scene):
        return heal
    stage = Stage.GRANTED if heal.method is Method.SELF_EXIT else Stage.RESTARTING
    return replace(heal.enter(stage, scene.now), stop_s=_stop_s(heal, scene.patient))


def _grounds_gone(heal: Heal, scene: Scene) -> str | None:
    patient = scene.patient
    if patient is None or _process_ended(heal, patient):
        return "the process had gone by the last check"
    if patient.replica.ignored or not (
        heal.asked_by or patient.finding.verdict is heal.fault.verdict
    ):
        return f"by the last check it was {patient.finding.verdict}: {patient.finding.text}"
    allowed = scene.mode.exits if heal.method is Method.SELF_EXIT else scene.mode.restarts
    if not (allowed or heal.asked_by):
        return f"the mode changed to {scene.mode}"
    if scene.now - heal.stage_at > _CHECK_LIMIT_S:
        return "the last check did not end in time"
    replica = patient.replica
    obstacle = replica.cannot_exit if heal.method is Method.SELF_EXIT else replica.cannot_restart
    return scene.seen.store_problem or obstacle


def _rechecked(heal: Heal, patient: Diagnosis, scene: Scene) -> bool:
    """Is everything that the verdict rests on newer than the decision to heal?"""
    case, decided_at = patient.case, heal.stage_at
    recheck = scene.seen.rechecked.get(heal.key)
    if recheck is None or recheck.begun_at < decided_at:
        return False
    inspect_from = recheck.ended_at  # The runtime is asked last: it alone knows of an operator.
    if heal.method is Method.RESTART:  # Which would undo a stop, so its answer must not age.
        inspect_from = max(inspect_from, scene.now - max(1.0, scene.timings.interval_s))
    return (
        case.checked_at >= decided_at
        and all(it.at >= decided_at for name, it in case.readings.items() if case.needs(name))
        and (patient.replica.incarnation is None or patient.replica.seen_at >= inspect_from)
    )


def _stop_s(heal: Heal, patient: Diagnosis) -> float:
    """Wait for jobs that may yet finish. With none, a parked worker's shutdown may only hang."""
    health, grace_s = patient.case.health, patient.replica.stop_grace_s
    if grace_s is None:
        hurried = patient.replica.check or heal.asked_by
        grace_s = DOCKER_STOP_GRACE_S if hurried else UNTIMED_JOB_GRACE_S
    if patient.replica.check:
        return grace_s  # Nothing is known of what it is doing.
    can_finish = (
        health is not None
        and patient.finding.reason != "drain_overrun"
        and any(consumer.in_flight > consumer.overdue for consumer in health.local.consumers)
    )
    return grace_s if can_finish else min(grace_s, _IDLE_STOP_S)


def _granted(heal: Heal, scene: Scene) -> Heal:
    patient = scene.patient
    if patient is None or _process_ended(heal, patient):
        return heal.enter(Stage.VERIFYING, scene.now)
    if patient.finding.verdict is Verdict.DRAINING:
        return heal.enter(Stage.LEAVING, scene.now)
    if patient.replica.ignored:
        return heal.end(Outcome.OVERTAKEN, scene.now, patient.finding.text)
    # The last grant published must have run out, and the replica have been looked at since.
    lapsed_at = heal.stage_at + 2 * grant_life_s(scene.timings) + 0.5
    if (patient.case.checked_at if patient.case.sample else scene.now) < lapsed_at:
        return heal
    if patient.case.health is None:  # It may have begun to exit, unseen.
        return _leaving(heal, scene)
    if not patient.faulty or not scene.mode.exits:
        return heal.end(Outcome.CANCELLED, scene.now, "its grant was withdrawn")
    return _escalate(heal, patient, scene, "it did not take up its grant to exit")


def _leaving(heal: Heal, scene: Scene) -> Heal:
    patient = scene.patient
    if patient is None or _process_ended(heal, patient):
        return heal.enter(Stage.VERIFYING, scene.now)
    if patient.faulty:
        return _escalate(heal, patient, scene, "it was granted an exit and never made it")
    if patient.track.well or patient.replica.ignored:
        return heal.end(Outcome.OVERTAKEN, scene.now, patient.finding.text)
    if _unseen_too_long(patient, scene):
        return heal.end(Outcome.DECLINED, scene.now, patient.finding.text)
    return heal


def _escalate(heal: Heal, patient: Diagnosis, scene: Scene, why: str) -> Heal:
    if scene.mode is Mode.AUTO and not patient.replica.cannot_restart:
        checking = heal.enter(Stage.CHECKING, scene.now)
        return replace(checking, method=Method.RESTART, fault=patient.finding, after_grant=True)
    return replace(heal.end(Outcome.DECLINED, scene.now, why), problem=why)


def _restarting(heal: Heal, scene: Scene) -> Heal:
    seen, patient = scene.seen, scene.patient
    if report := seen.reports.get(heal.key):
        heal = replace(heal, problem=report.error or report.note)
        if report.restarted:
            return heal.enter(Stage.VERIFYING, scene.now)
        stopped = patient is not None and patient.replica.exited
        return heal.end(Outcome.LOST if stopped else Outcome.REFUSED, scene.now, report.error or "")
    if heal.key in seen.restarting:
        return heal
    # Another watchdog process made the call, or died about to. It is never made twice.
    if patient is None or (_process_ended(heal, patient) and not patient.replica.exited):
        return heal.enter(Stage.VERIFYING, scene.now)
    if scene.now - heal.stage_at < heal.stop_s + min(_CALL_MARGIN_S, scene.timings.start_grace_s):
        return heal
    why = "the watchdog stopped during the restart call, which did not bring a new process"
    outcome = Outcome.LOST if patient.replica.exited else Outcome.REFUSED
    return replace(heal.end(outcome, scene.now, why), problem=why)


def _verifying(heal: Heal, scene: Scene) -> Heal:
    patient, now, grace_s = scene.patient, scene.now, scene.timings.start_grace_s
    removed = patient is None and heal.incarnation is not None
    if removed and not scene.seen.runtime_problems:
        return heal.end(Outcome.OVERTAKEN, now, "it was removed")
    if patient is None or _stayed_down(heal, patient):
        if now - heal.stage_at < grace_s:
            return heal
        why = f"no new process came within {span(grace_s)}; does it have a restart policy?"
        return replace(heal.end(Outcome.LOST, now, why), problem=why)
    if patient.replica.ignored:
        return heal.end(Outcome.OVERTAKEN, now, patient.finding.text)
    if not _process_ended(heal, patient) and now - heal.stage_at < grace_s:
        return heal  # Our facts are still about the old process.
    if _steady(patient, scene.timings):
        return heal.end(Outcome.CURED, now, "the new process fetches steadily")
    if patient.faulty or _unseen_too_long(patient, scene):
        return heal.end(Outcome.FAILED, now, f"it did not help: {patient.finding.text}")
    unexcused_s = now - max(heal.stage_at, patient.track.excused_at)
    if not patient.track.well and unexcused_s > _UNSTEADY_GRACES * grace_s:
        return heal.end(Outcome.FAILED, now, "the new process never ran steadily")
    return heal


def _stayed_down(heal: Heal, patient: Diagnosis) -> bool:
    replica = patient.replica
    ours = heal.method is Method.SELF_EXIT and replica.exit_code == SELF_EXIT_CODE
    return replica.ignored == "stopped" and ours


def _process_ended(heal: Heal, patient: Diagnosis) -> bool:
    track = patient.track
    if heal.boot_id is None:  # An operator may restart a process that never answered.
        return track.incarnation != heal.incarnation
    return track.boot_id != heal.boot_id


def _unseen_too_long(patient: Diagnosis, scene: Scene) -> bool:
    streak = patient.track.unobservable
    if streak is None or patient.case.blind:
        return False
    never = patient.finding.reason == "never_answered"  # That verdict has had its grace already.
    return never or streak.lasted_s > scene.timings.start_grace_s


def _steady(patient: Diagnosis, timings: Timings) -> bool:
    """Well for `stall_after`, and each loop has had a reply late in that time, and on time."""
    well, health = patient.track.well, patient.case.health
    if well is None or health is None or well.lasted_s < timings.stall_after_s:
        return False
    return all(
        (it.fetch_silence_s or 0) <= well.lasted_s - timings.stall_after_s / 2
        and not excess_silence_s(it)
        for it in health.local.consumers
    )


_STEPS: dict[Stage, Callable[[Heal, Scene], Heal]] = {
    Stage.CHECKING: _checking,
    Stage.GRANTED: _granted,
    Stage.LEAVING: _leaving,
    Stage.RESTARTING: _restarting,
    Stage.VERIFYING: _verifying,
}
