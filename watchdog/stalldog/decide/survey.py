"""Diagnoses the whole fleet, once it is clear how far the watchdog's own senses can be trusted."""

from collections.abc import Mapping

from stalldog_worker.text import span

from .diagnose import Case, Diagnosis, diagnose
from .facts import Observation, Replica, Rules, Sample, Trouble
from .outages import Outage, own_readings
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
    if any(not reading.error or reading.misconfigured for reading in seen.readings.values()):
        return None
    if not samples or any(not it.silent or it.trouble is Trouble.REFUSED for it in samples):
        return None
    if len(samples) == 1 and not seen.readings and samples[0].trouble is Trouble.NO_ANSWER:
        return None  # The only thing there is to reach accepts our connections.
    text = "the watchdog is blind: it reaches no replica and no dependency"
    return Finding(Verdict.UNOBSERVABLE, "watchdog_blind", text)


def survey(
    seen: Observation,
    tracks: Mapping[str, Track],
    outages: Mapping[str, Outage],
    rules: Rules,
    awake_since: float,
    blind: Finding | None,
) -> dict[str, Diagnosis]:
    samples = {replica.key: _current_sample(seen, replica) for replica in seen.replicas}
    answering = {it.service for it in seen.replicas if (s := samples[it.key]) and not s.silent}
    readings, diagnoses = own_readings(seen), {}
    for replica in seen.replicas:
        sample = samples[replica.key]
        track = remember(tracks.get(replica.key), replica, sample, seen.now)
        diagnoses[replica.key] = diagnose(
            Case(
                now=seen.now,
                replica=replica,
                sample=sample,
                track=track,
                timings=rules.of(replica.service).timings,
                outages=outages,
                readings=readings,
                awake_since=awake_since,
                blind=blind,
                heartbeat_fresh=track.boot_id in seen.heartbeats,
                sibling_answers=replica.service in answering,
            )
        )
    return diagnoses


def _current_sample(seen: Observation, replica: Replica) -> Sample | None:
    """A sample that was asked of an earlier process says nothing about this one."""
    sample = seen.samples.get(replica.key)
    if sample is None or sample.incarnation != replica.incarnation:
        return None
    return None if replica.exited and sample.health else sample
