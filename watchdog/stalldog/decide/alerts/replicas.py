"""The alerts about replicas: their faults, alone or together, and that one cannot be judged."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from stalldog_agent.text import clean
from stalldog_agent.values import Mode

from ...text import listed
from ..facts import Replica
from ..healing.govern import Refusal, choose_method
from ..healing.heals import Method
from ..verdicts.early import find_parked, is_late
from ..verdicts.hearing import own_mode
from ..verdicts.rules import Diagnosis
from ..verdicts.tracks import Finding, Verdict
from .incidents import Incident, Situation
from .lines import Line, line_of_fault

NAMES_LISTED = 20
_BRIEF_REFUSALS = ("waiting_turn", "backing_off")
_TO_BE_HEALED = "It will be healed unless it recovers first."


def replica_faults(situation: Situation) -> Iterator[Incident]:
    grouped = set(situation.wave.members) if situation.wave else set()
    for key, track in situation.tracks.items():
        fault, diagnosis = track.ailment, situation.diagnoses.get(key)
        if fault is None:
            continue
        old = situation.open.get(f"fault:{key}")
        if old and not (diagnosis and diagnosis.faulty):
            now = f"Now: {diagnosis.finding.text}" if diagnosis else "It is not found just now"
            text = f"{track.name} of {track.service} was {fault.verdict}, and is not yet seen to be"
            yield replace(old, text=f"{text} well. {now}.", command=None)
            continue
        if diagnosis is None or (key in grouped and not old):
            continue
        fault, refusal = diagnosis.finding if old else fault, situation.refusals.get(key)
        yield _fault(situation, diagnosis, fault, refusal, _response(situation, key))


def early_stalls(situation: Situation) -> Iterator[Incident]:
    """The same alert as `replica_faults` gives, which takes it over once the stall is confirmed."""
    ailing = {track.service for track in situation.tracks.values() if track.ailment}
    for diagnosis, fault in find_parked(situation.diagnoses.values()):
        if diagnosis.replica.service not in ailing:  # Or its heal might be refused.
            parked, replica = replace(diagnosis, finding=fault), diagnosis.replica
            choice = choose_method(parked, situation.mode(replica.key))
            refusal = choice if isinstance(choice, Refusal) else None
            response = _left_alone(replica, refusal) if refusal else _TO_BE_HEALED
            yield _fault(situation, parked, fault, refusal, response)
    for key, diagnosis in situation.diagnoses.items():
        old = situation.open.get(f"fault:{key}")
        if not old or old.lost or situation.tracks[key].ailment or diagnosis.replica.ignored:
            continue
        if is_late(diagnosis) or not diagnosis.track.well:
            yield old


def _fault(
    situation: Situation,
    diagnosis: Diagnosis,
    fault: Finding,
    refusal: Refusal | None,
    response: str,
) -> Incident:
    key, track = diagnosis.replica.key, diagnosis.track
    command = restart_command(diagnosis) if refusal else None
    line = line_of_fault(situation.seen, diagnosis) if diagnosis.faulty else Line()
    well = "no longer fails its jobs" if fault.verdict is Verdict.FAILING else "is fetching again"
    return Incident(
        key=f"fault:{key}",
        kind=f"replica_{fault.verdict}",
        severity="critical" if refusal and refusal.reason not in _BRIEF_REFUSALS else "warning",
        service=track.service,
        replica=track.name,
        reason=fault.reason,
        text=f"{track.name} of {track.service} is {fault.verdict}: {fault.text}."
        + f"{line.sentence} {response}"
        + (f" To restart it: {command}" if command else ""),
        command=command,
        evidence={
            "mode": situation.mode(key).value,
            "not_healed": refusal.reason if refusal else None,
            "would": _would(diagnosis) if diagnosis.faulty else {},
            "boot_id": track.boot_id,
            "health": msgspec.to_builtins(diagnosis.case.health),
            **line.evidence,
        },
        all_clear=f"{track.name} of {track.service} {well}",
    )


def _would(diagnosis: Diagnosis) -> dict[str, str]:
    """For each mode, the method that it would use here, or the reason why it has none."""
    choices = {mode: choose_method(diagnosis, mode) for mode in Mode}
    return {
        mode.value: choice.value if isinstance(choice, Method) else choice.reason
        for mode, choice in choices.items()
    }


def restart_command(diagnosis: Diagnosis | None) -> str | None:
    command = diagnosis.replica.restart_command if diagnosis else None
    return command and clean(command)


def _response(situation: Situation, key: str) -> str:
    if refusal := situation.refusals.get(key):
        case = situation.diagnoses[key].case
        own = case.replica.not_hearing and own_mode(case.health).exits
        return _left_alone(case.replica, refusal) + (" It may exit by itself." if own else "")
    heal = next((heal for heal in situation.heals if heal.key == key and not heal.outcome), None)
    if heal is None:
        return "Nothing is done for now."
    if heal.alone:
        return "It exited by itself."
    return "Restarting it." if heal.method is Method.RESTART else "Letting it exit."


def _left_alone(replica: Replica, refusal: Refusal) -> str:
    if replica.manager and refusal.reason not in _BRIEF_REFUSALS:
        return (
            f"The watchdog does not heal it: {refusal.text}. "
            f"{replica.manager} may still restart it, if its own check of it fails."
        )
    return f"It is left alone: {refusal.text}."


def unobservable_replicas(situation: Situation) -> Iterator[Incident]:
    for key, diagnosis in situation.diagnoses.items():
        case, streak, finding = diagnosis.case, diagnosis.track.unobservable, diagnosis.finding
        timings, replica = case.timings, diagnosis.replica
        # A process that has just frozen still has a fresh heartbeat.
        wait_s = timings.frozen_after_s if finding.reason == "heartbeat_fresh" else 0.0
        if replica.ignored or diagnosis.faulty or (case.health and not streak):
            continue
        if case.blind or not streak or streak.checks < timings.failures or streak.lasted_s < wait_s:
            yield from situation.keep(f"unobservable:{key}")
            continue
        yield Incident(
            key=f"unobservable:{key}",
            kind="replica_unobservable",
            service=replica.service,
            replica=replica.name,
            reason=finding.reason,
            text=f"{replica.name} of {replica.service} cannot be judged, so it will not be "
            f"healed: {finding.text}.",
            all_clear=f"{replica.name} of {replica.service} can be judged again",
        )


def waves(situation: Situation) -> Iterator[Incident]:
    if situation.wave is None or situation.wave.wide_at is None:
        return
    members = [situation.tracks[key] for key in situation.wave.members if key in situation.tracks]
    services = sorted({track.service for track in members})
    names = listed(services, NAMES_LISTED)
    faulty = (situation.diagnoses.get(key) for key in situation.wave.members)
    lines = ((it, line_of_fault(situation.seen, it)) for it in faulty if it and it.faulty)
    example, line = next(((it, line) for it, line in lines if line.sentence), (None, Line()))
    yield Incident(
        key="wave",
        kind="fleet_stalled",
        severity="critical",
        reason="stalled_together",
        text=f"Replicas of {len(services)} services stalled together ({names}). "
        "Look for a dependency that they share and the watchdog does not probe. "
        "Where the mode allows, one is healed as a trial, and the rest only if that helps."
        + (f" One of them is {example.replica.name}.{line.sentence}" if example else ""),
        evidence={"replicas": [track.name for track in members], **line.evidence},
        all_clear="The replicas that stalled together are well, or have alerts of their own",
    )
