"""The alerts about a service whose replicas do not stay, or are not there. Neither heals."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stalldog_agent.text import clean

from ...text import span
from ..verdicts.crashes import IN_A_LOOP, Crash, in_a_row, place_of
from ..verdicts.outages import still_holding
from ..verdicts.presence import Presence, by_service, on_their_way
from ..verdicts.rules import Diagnosis
from .healing import reset_command
from .incidents import Concern, Incident, Situation

_QUIET_GRACES = 2
"""At the default that is longer than Docker's longest wait between two starts."""
_AS_WHEN = "as when a worker has ended, or is in a crash loop at its start"
_LOG_KEPT = 8000
_DOCKERS_TIME = re.compile(r"^[\d-]+T[\d:.]+Z ", re.MULTILINE)
_ERROR_LINE = re.compile(r"^\S*(Error|Exception)\b|\b(FATAL|CRITICAL|panic|Fatal)\b|[Ee]rror: ")


def crash_loops(situation: Situation) -> Iterator[Incident | Concern]:
    services, now = by_service(situation.diagnoses), situation.seen.now
    looping = {it.service for it in situation.open.values() if it.kind == "crash_loop"}
    for service in {crash.life.service for crash in situation.crashes} | {*filter(None, looping)}:
        timings, own = situation.limits.of(service).timings, services[service]
        crashes = [crash for crash in situation.crashes if crash.life.service == service]
        chain, places = in_a_row(crashes), {crash.place for crash in crashes}
        quiet_s = _QUIET_GRACES * max(timings.start_grace_s, chain[-1].lived_s if chain else 0)
        recent = bool(crashes) and now - crashes[-1].at < quiet_s
        known = [each for each in own if place_of(each.replica) in places]
        down = any(not (each.case.health or each.replica.ignored) for each in known)
        # An operator has stopped or replaced them, as a runtime can tell.
        ended = bool(crashes) and all(crash.life.incarnation for crash in crashes)
        ended = ended and not any(_may_start_again(each) for each in known)
        if (recent or down) and not ended:
            for key in f"crash_loop:{service}", f"exit_loop:{service}":
                for old in situation.keep(key):
                    calm_s = now - crashes[-1].at if crashes and not down else 0.0
                    text = (
                        f"{service} was in a crash loop, and no process of it has ended for "
                        f"{span(calm_s)}. This alert resolves when that is {span(quiet_s)}."
                    )
                    yield replace(old, text=text) if calm_s > quiet_s / 2 else old
            if recent and len(chain) >= IN_A_LOOP and f"crash_loop:{service}" not in situation.open:
                incident = _crash_loop(situation, service, chain)
                logs_of = chain[-1].life.key if chain[-1].life.incarnation else None
                yield Concern(incident, checks=timings.failures, logs_of=logs_of)


def _may_start_again(diagnosis: Diagnosis) -> bool:
    return not (diagnosis.replica.ignored and diagnosis.replica.told_to_stop)


def _crash_loop(situation: Situation, service: str, chain: Sequence[Crash]) -> Incident:
    last = chain[-1]
    how = "before it ever answered"
    if last.life.boot_id:
        how = f"about {span(max(1, round(last.lived_s)))} after it started"
    if last.exit_code is not None:
        how += f", with exit code {last.exit_code}"
    logs = (situation.seen.logs.get(last.life.key) or "")[-_LOG_KEPT:]
    lines = _DOCKERS_TIME.sub("", logs).splitlines()
    said = next(filter(_ERROR_LINE.search, reversed(lines)), None)
    # It may have nothing to do, as `rq worker --burst` has on an empty queue.
    content = all(crash.exit_code == 0 for crash in chain[-IN_A_LOOP:])
    return Incident(
        key=f"{'exit_loop' if content else 'crash_loop'}:{service}",
        kind="crash_loop",
        severity="warning" if content else "critical",
        service=service,
        replica=last.life.name,
        reason="crash_loop" if last.life.boot_id else "crash_at_start",
        text=f"{last.life.name} of {service} is in a crash loop: {len(chain)} processes have ended "
        f"one after another in {span(situation.seen.now - chain[0].at)}, the last {how}. "
        + (f"Its log says: {clean(said, 300)}" if said else "Its log should say why."),
        evidence={"crashes": len(chain), "exit_code": last.exit_code, "logs": logs or None},
        all_clear=f"No replica of {service} is in a crash loop any more",
    )


def missing_replicas(situation: Situation) -> Iterator[Incident]:
    seen, services = situation.seen, by_service(situation.diagnoses)
    healing = {heal.service for heal in situation.heals if heal.outcome is None}
    told = {it.service for it in situation.open.values() if it.kind == "crash_loop"}
    for service, presence in situation.presence.items():
        if presence.short_since is None:
            continue
        limits, own = situation.limits.of(service), services[service]
        yield from situation.keep(f"missing:{service}")
        yield from situation.keep(f"none_left:{service}")
        outages = still_holding(situation.outages, seen.now, limits.timings.settle_s)
        unsure = situation.blind or (presence.by_engine and not seen.engine_ok) or outages
        if unsure or service in healing | told or f"none_left:{service}" in situation.open:
            continue
        # A deploy stops the old ones, and after `compose up` the new ones may wait for a migration.
        graces = 4 if presence.listed_at < situation.awake_since else 2 if presence.stopped else 1
        short_s = seen.now - max(presence.short_since, situation.awake_since)
        coming = presence.present + on_their_way(own) >= (limits.min_replicas or 1)
        leaving = any(each.replica.ignored == "stopping" for each in own)
        if short_s >= graces * limits.timings.start_grace_s and not (coming or leaving):
            yield _missing(situation, service, presence, own)


def _missing(
    situation: Situation, service: str, presence: Presence, own: Sequence[Diagnosis]
) -> Incident:
    least, present = situation.limits.of(service).min_replicas, presence.present
    paused = any(each.replica.ignored == "paused" for each in own)
    chosen = least is None and (paused or (presence.stopped and not own))
    clues = [_clue(each) for each in own if not each.case.health or not present]
    clue = next(iter(clues), None)
    if clue is None and service in situation.seen.unresolved:
        clue = f"{situation.seen.unresolved[service]}, {_AS_WHEN}"
    if clue is None and presence.stopped:
        clue = "an operator has removed the last one"
    state = f"only {present} of the {least} replicas that it should" if present else None
    command = reset_command(situation, service)
    advice = "" if least else f" If that is meant to last: {command}"
    return Incident(
        key=f"{'missing' if present or chosen else 'none_left'}:{service}",
        kind="replicas_missing",
        severity="warning" if chosen else "critical",
        service=service,
        reason="too_few" if present else "no_workers",
        text=f"{service} has had {state or 'no workers at all'} for "
        f"{span(situation.seen.now - (presence.short_since or 0))}"
        + (f": {clue}." if clue else ".")
        + advice,
        evidence={"present": present, "min_replicas": least or 1},
        all_clear=f"{service} has the replicas that it should, or is no longer expected to",
    )


def _clue(diagnosis: Diagnosis) -> str:
    replica, sample = diagnosis.replica, diagnosis.case.sample
    if replica.exited and not replica.told_to_stop:
        return f"{replica.name} ended with exit code {replica.exit_code or 0}"
    if replica.ignored:
        return f"an operator has {replica.ignored} {replica.name}"
    if sample and not sample.health:
        return f"{sample.detail}, {_AS_WHEN}"
    return f"{replica.name} has closed its consumers, and does not exit"
