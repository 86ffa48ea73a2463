"""A parked loop that can be named before its stall is confirmed. This never causes a heal."""

import math
from collections.abc import Collection, Iterator

from stalldog_agent.contract import Consumer
from stalldog_agent.local_fault import Timings, describe_silence, excess_silence_s

from .rules import Diagnosis
from .tracks import Finding, Verdict
from .wait_lists import serves

_OF_A_STALL = 0.35
_LEAST_EXCESS_S = 3.5
"""A healthy client needs 3 s to give up a lost connection, as does TCP for four lost packets."""
_LATE_S = 1.0
_AT_ONCE_MS = 250


def _limit_s(timings: Timings) -> float:
    return max(_LEAST_EXCESS_S, _OF_A_STALL * timings.stall_after_s)


def _idle_loops(diagnosis: Diagnosis) -> Iterator[tuple[Consumer, float]]:
    """Of a replica that runs nothing: each loop that fetches every second, and how late it is."""
    case, track = diagnosis.case, diagnosis.track
    running = case.health and case.health.replica.phase == "running"
    if not running or track.ailment or any(it.in_flight for it in case.consumers):
        return
    for consumer in case.consumers:
        if (consumer.fetch_every_s or math.inf) <= 1 and excess_silence_s(consumer):
            yield consumer, excess_silence_s(consumer, case.clock_s)


def is_late(diagnosis: Diagnosis) -> bool:
    return any(excess_silence_s(consumer) > _LATE_S for consumer in diagnosis.case.consumers)


def may_be_named(diagnosis: Diagnosis) -> bool:
    return any(late_s > _LATE_S for _, late_s in _idle_loops(diagnosis))


def due_at(diagnosis: Diagnosis) -> float:
    """When it could be named, if its silence goes on."""
    limit_s = _limit_s(diagnosis.case.timings)
    left = (limit_s - late_s for _, late_s in _idle_loops(diagnosis) if 0 < late_s <= limit_s)
    return diagnosis.case.checked_at + min(left, default=math.inf)


def find_parked(diagnoses: Collection[Diagnosis]) -> Iterator[tuple[Diagnosis, Finding]]:
    """At most one. Where others are late too, the cause may be shared, and gets one alert later."""
    late = [each for each in diagnoses if is_late(each) and not each.track.ailment]
    if len(late) == 1 and (finding := _parked(late[0])):
        yield late[0], finding


def _parked(diagnosis: Diagnosis) -> Finding | None:
    case, health = diagnosis.case, diagnosis.case.health
    assert health
    probes = health.shared.dependencies.values()
    quick = (it.ok and it.latency_ms is not None and it.latency_ms < _AT_ONCE_MS for it in probes)
    if not (probes and all(quick)) or diagnosis.track.lock_wait:
        return None
    wait_lists = [it for it in health.shared.wait_lists if not it.paused]
    for consumer, late_s in _idle_loops(diagnosis):
        jobs = sum(it.waiting for it in wait_lists if serves(consumer, it.queue))
        if jobs and late_s > _limit_s(case.timings) and case.probed_since(case.now - late_s):
            text = f"{describe_silence(consumer)}, while {jobs} job(s) wait"
            return Finding(Verdict.STALLED, "fetch_parked", text)
    return None
