"""The alerts about healing itself: a heal that went wrong, and a service that gets no more."""

import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from stalldog_agent.text import clean

from ...text import listed
from ..healing.heals import Heal, Outcome
from ..healing.news import cut_evidence, cut_text
from ..verdicts.tracks import Track
from .incidents import Concern, Incident, Situation
from .replicas import NAMES_LISTED, restart_command

_NO_WAY = ("cannot_exit", "cannot_restart")
_LASTING_REFUSALS = (*_NO_WAY, "failing_once", "isolated_once")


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
        command = restart_command(situation.diagnoses.get(key))
        text = f"The {heal.method} of {heal.name} needs attention: {heal.problem}{cut_text([heal])}"
        incident = _heal_failed(key, heal, heal.outcome or "needs_attention", text)
        command = command if heal.outcome else None
        yield replace(incident, evidence=cut_evidence([heal]), command=command)
    for key, track in situation.tracks.items():
        if track.ailment and key not in troubled:  # Its heals have aged out of the budget's window.
            for old in situation.keep(f"heal:{key}"):
                command = old.command and restart_command(situation.diagnoses.get(key))
                yield replace(old, command=command)


def broken_promises(situation: Situation) -> Iterator[Incident]:
    """An alert that said a heal would come is only a warning, so it would wake nobody."""
    for key, refusal in situation.refusals.items():
        told, track = situation.open.get(f"fault:{key}"), situation.tracks[key]
        if not (told and told.severity == "warning" and refusal.reason in _NO_WAY):
            continue
        made = (it for it in situation.heals if it.outcome is not Outcome.CANCELLED)
        if not any(it.key == key and it.started_at >= (track.ailing_since or 0) for it in made):
            text = f"{track.name} of {track.service} cannot be healed after all: {refusal.text}."
            command = restart_command(situation.diagnoses[key])
            yield replace(_heal_failed(key, track, "refused", text), command=command)


def _heal_failed(key: str, of: Heal | Track, reason: str, text: str) -> Incident:
    return Incident(
        key=f"heal:{key}",
        kind="heal_failed",
        severity="critical",
        service=of.service,
        replica=of.name,
        reason=reason,
        text=text,
        all_clear=f"{of.name} of {of.service} is fetching again",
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
            f"{listed(list(ailing.values()), NAMES_LISTED)}.{cut_text(heals)} "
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
