"""The alerts about replicas: their faults, their heals, and giving up on them."""

import shlex
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from stalldog_agent.text import clean
from stalldog_agent.values import Mode

from ...text import listed
from ..facts import Replica
from ..healing.govern import Refusal, choose_method
from ..healing.heals import Method, Outcome
from ..healing.news import cut_evidence, cut_text
from ..verdicts.hearing import own_mode
from ..verdicts.rules import Diagnosis
from ..verdicts.tracks import Verdict
from .incidents import Concern, Incident, Situation
from .lines import Line, line_of_fault

_NAMES_LISTED = 20
_BRIEF_REFUSALS = ("waiting_turn", "backing_off")
_LASTING_REFUSALS = ("cannot_exit", "cannot_restart", "failing_once", "isolated_once")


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
        fault = diagnosis.finding if old else fault
        refusal, health = situation.refusals.get(key), diagnosis.case.health
        command = _restart_command(diagnosis) if refusal else None
        line = line_of_fault(situation.seen, diagnosis) if diagnosis.faulty else Line()
        well = (
            "no longer fails its jobs" if fault.verdict is Verdict.FAILING else "is fetching again"
        )
        yield Incident(
            key=f"fault:{key}",
            kind=f"replica_{fault.verdict}",
            severity="critical" if refusal and refusal.reason not in _BRIEF_REFUSALS else "warning",
            service=track.service,
            replica=track.name,
            reason=fault.reason,
            text=f"{track.name} of {track.service} is {fault.verdict}: {fault.text}."
            + f"{line.sentence} "
            + _response(situation, key)
            + (f" To restart it: {command}" if command else ""),
            command=command,
            evidence={
                "mode": situation.mode(key).value,
                "not_healed": refusal.reason if refusal else None,
                "would": _would(diagnosis) if diagnosis.faulty else {},
                "boot_id": track.boot_id,
                "health": msgspec.to_builtins(health),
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


def _restart_command(diagnosis: Diagnosis | None) -> str | None:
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


def heal_problems(situation: Situation) -> Iterator[Incident]:
    troubled = {heal.key: heal for heal in situation.heals if heal.problem}
    for heal in situation.heals:
        # The replica's own alert said that it would be healed, so that one is only a warning.
        refusal = situation.refusals.get(heal.key)
        if heal.outcome is Outcome.FAILED and refusal and refusal.reason in _LASTING_REFUSALS:
            problem = f"it did not help, and the replica is now left alone: {refusal.text}."
            troubled.setdefault(heal.key, replace(heal, problem=problem))
    for key, heal in troubled.items():
        track = situation.tracks.get(key)
        if track is None or track.ailing_since is None or heal.started_at < track.ailing_since:
            continue
        command = _restart_command(situation.diagnoses.get(key))
        yield Incident(
            key=f"heal:{key}",
            kind="heal_failed",
            severity="critical",
            service=heal.service,
            replica=heal.name,
            reason=heal.outcome or "needs_attention",
            text=f"The {heal.method} of {heal.name} needs attention: {heal.problem}"
            + cut_text([heal]),
            evidence=cut_evidence([heal]),
            command=command if heal.outcome else None,
            all_clear=f"{heal.name} of {heal.service} is fetching again",
        )
    for key, track in situation.tracks.items():
        if track.ailment and key not in troubled:  # Its heals have aged out of the budget's window.
            for old in situation.keep(f"heal:{key}"):
                command = old.command and _restart_command(situation.diagnoses.get(key))
                yield replace(old, command=command)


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


def services_given_up(situation: Situation) -> Iterator[Incident]:
    for service in situation.given_up:
        ailing = {
            key: track.name
            for key, track in situation.tracks.items()
            if track.service == service and track.ailment
        }
        why = next((refusal.text for refusal in map(situation.refusals.get, ailing) if refusal), "")
        command = reset_command(situation, service)
        heals = [heal for heal in situation.heals if heal.service == service]
        yield Incident(
            key=f"gave_up:{service}",
            kind="gave_up",
            severity="critical",
            service=service,
            reason="budget_spent",
            text=f"The watchdog gave up on {service}: {why}, and still not well: "
            f"{listed(list(ailing.values()), _NAMES_LISTED)}.{cut_text(heals)} "
            f"To let it try again: {command}",
            evidence=cut_evidence(heals),
            command=command,
            all_clear=f"The watchdog is armed again for {service}",
        )


def services_blocked(situation: Situation) -> Iterator[Concern]:
    """A trial that is neither cured nor being tried again keeps its siblings waiting for good."""
    refusals = [(situation.tracks[key].service, why) for key, why in situation.refusals.items()]
    moving = {heal.service for heal in situation.heals if heal.outcome is None}
    moving |= {service for service, why in refusals if why.reason == "backing_off"}
    waiting = {service: why for service, why in refusals if why.reason == "trial_uncured"}
    for service in sorted(waiting.keys() - moving):
        command = reset_command(situation, service)
        incident = Incident(
            key=f"blocked:{service}",
            kind="heals_blocked",
            severity="critical",
            service=service,
            reason="trial_uncured",
            text=f"Stalled replicas of {service} are left alone: {waiting[service].text}, and "
            f"cannot be tried again. To go on regardless: {command}",
            command=command,
            all_clear=f"No replica of {service} waits on a trial any more",
        )
        yield Concern(incident, wait_s=situation.limits.of(service).timings.start_grace_s)


def reset_command(situation: Situation, service: str) -> str:
    words = shlex.join(["policy", "reset", f"--service={service}"])
    return clean(f"{situation.seen.contact.cli} {words}")


def waves(situation: Situation) -> Iterator[Incident]:
    if situation.wave is None or situation.wave.wide_at is None:
        return
    members = [situation.tracks[key] for key in situation.wave.members if key in situation.tracks]
    services = sorted({track.service for track in members})
    names = listed(services, _NAMES_LISTED)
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
