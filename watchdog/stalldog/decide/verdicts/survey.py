"""Diagnoses the whole fleet, once it is clear how far the watchdog's own senses can be trusted."""

from collections.abc import Mapping

from msgspec.structs import replace

from stalldog_agent.contract import Health, Identity, Local, Shared

from ...text import span
from ..facts import (
    SERVER_KINDS,
    EngineCheck,
    Observation,
    Reading,
    Replica,
    Sample,
    Scope,
    ServiceLimits,
    Trouble,
)
from .failures import follow_turns
from .lock_waits import follow_lock_wait
from .outages import Outage, own_readings
from .paces import Paces, learn, stuck_jobs
from .rules import Case, Diagnosis, diagnose
from .tracks import Finding, Track, Verdict, remember


def lateness(last_round_at: float | None, now: float, interval_s: float) -> Finding | None:
    if last_round_at is None or now - last_round_at <= 2 * interval_s + 3:
        return None
    text = f"the watchdog was blind for {span(now - last_round_at)}: it was suspended or starved"
    return Finding(Verdict.UNOBSERVABLE, "watchdog_late", text)


def blindness(seen: Observation) -> Finding | None:
    """If nothing at all answers, the fault is likelier the watchdog's own than everyone's."""
    samples = [
        sample
        for replica in seen.replicas
        if not replica.ignored and (sample := seen.samples.get(replica.key))
    ]
    probed = [reading for reading in seen.readings.values() if not reading.by_engine]
    if any(not reading.error or reading.misconfigured for reading in probed):
        return None
    if any(replica.check and not replica.ignored for replica in seen.replicas):
        return None  # The engine speaks for those.
    troubles = {sample.trouble for sample in samples}
    if not troubles or not troubles <= {Trouble.NO_ANSWER, Trouble.UNREACHABLE}:
        return None
    if len(samples) == 1 and not probed and Trouble.NO_ANSWER in troubles:
        return None  # The only thing there is to reach accepts our connections.
    text = "the watchdog is blind: it reaches no replica and no dependency"
    return Finding(Verdict.UNOBSERVABLE, "watchdog_blind", text)


def survey(
    seen: Observation,
    tracks: Mapping[str, Track],
    outages: Mapping[str, Outage],
    limits: ServiceLimits,
    awake_since: float,
    blind: Finding | None,
    paces: Mapping[str, Paces],
) -> dict[str, Diagnosis]:
    samples = {replica.key: _current_sample(seen, replica) for replica in seen.replicas}
    answered = {key for key, sample in samples.items() if sample and not sample.silent}
    answering = {replica.service for replica in seen.replicas if replica.key in answered}
    readings, diagnoses = own_readings(seen), {}
    known: dict[str, Outage | Reading] = {**outages, **readings}
    for replica in seen.replicas:
        sample, own = samples[replica.key], limits.of(replica.service)
        health, timings = sample.health if sample else None, own.timings
        track = remember(tracks.get(replica.key), replica, sample, seen.now)
        needed = _dependencies_of(replica, track, known)
        if (postgres := replica.server("postgres")) in needed:
            wait = follow_lock_wait(track.lock_wait, sample, postgres, seen, timings.settle_s)
            track = track if wait is track.lock_wait else replace(track, lock_wait=wait)
        if health and (track.turns or any(task.failed_in_a_row for task in health.local.tasks)):
            held = any(
                outages[name].holds(seen.now, timings.settle_s) for name in needed & {*outages}
            )
            siblings = _answers_of_siblings(replica, seen, samples)
            turns = {} if held else follow_turns(track.turns, health, siblings, seen.now)
            track = replace(track, turns=turns)
        case = Case(
            now=seen.now,
            replica=replica,
            sample=sample,
            track=track,
            timings=timings,
            outages={name: outage for name, outage in outages.items() if name in needed},
            readings={name: reading for name, reading in readings.items() if name in needed},
            awake_since=awake_since,
            blind=blind,
            heartbeat_fresh=track.boot_id in seen.heartbeats,
            sibling_answers=replica.service in answering,
            stuck=stuck_jobs(health, paces.get(replica.service, {}), own.stuck_after_s),
        )
        diagnoses[replica.key] = diagnose(case)
    return diagnoses


def learn_paces(
    before: Mapping[str, Paces], seen: Observation, outages: Mapping[str, Outage]
) -> dict[str, Paces]:
    paces = dict(before)
    for replica in seen.replicas:
        sample = seen.samples.get(replica.key)
        if sample and sample.health and sample.health.local.tasks and not replica.ignored:
            own, tasks = paces.get(replica.service, {}), sample.health.local.tasks
            paces[replica.service] = learn(own, tasks, outages.values(), seen.now)
    return paces


def _answers_of_siblings(
    replica: Replica, seen: Observation, samples: Mapping[str, Sample | None]
) -> dict[str, Health]:
    return {
        other.name: sample.health
        for other in seen.replicas
        if other.service == replica.service and other.key != replica.key and not other.ignored
        if (sample := samples[other.key]) and sample.health
    }


def _dependencies_of(
    replica: Replica, track: Track, known: Mapping[str, Outage | Reading]
) -> set[str]:
    """An outage never excuses the dependency itself, nor Redis's Postgres or the reverse."""
    names = replica.host_names
    itself = {name for name in known if name in names or known[name].host in names}
    is_server = any(known[name].scope is Scope.SHARED for name in itself)
    servers = () if is_server else known.keys() & map(replica.server, SERVER_KINDS)
    return {*replica.depends_on, *track.reports, *servers} - itself


def _current_sample(seen: Observation, replica: Replica) -> Sample | None:
    if replica.check and not replica.exited:
        return Sample(seen.now, _as_health(replica, replica.check))
    sample = seen.samples.get(replica.key)
    if sample is None or sample.incarnation != replica.incarnation:
        return None  # What was asked of an earlier process says nothing about this one.
    return None if replica.exited and sample.health else sample


def _as_health(replica: Replica, check: EngineCheck) -> Health:
    """As much of the contract as Docker's word gives: a process, and whether it has started."""
    identity = Identity(
        id=replica.name,
        boot_id=f"{replica.key}@{replica.incarnation}",
        uptime_s=0,  # Docker has its own start period, and ends it by itself.
        phase="starting" if check.status == "starting" else "running",
    )
    return Health(
        contract=1,
        status="unhealthy" if check.status == "unhealthy" else "healthy",
        replica=identity,
        local=Local(ok=check.status != "unhealthy", consumers=()),
        shared=Shared(ok=True),
    )
