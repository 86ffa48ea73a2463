"""Why a replica with no confirmed fault is not known to be well. This decides nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ..facts import LONG_AGO, Observation, ServiceLimits
from ..policy import Policy
from .crashes import Crash, in_a_row, place_of
from .presence import Presence
from .rules import Diagnosis
from .tracks import FAULTS, WELL, Track, Verdict

_DOUBT_BY_REASON = {
    "no_answer": "silent",
    "suspect": "suspect",
    "job_stuck": "stuck",
    "jobs_failing": "jobs-fail",
}
"""By the reasons that leave a replica its last good verdict."""
DOUBTS = frozenset({*_DOUBT_BY_REASON.values(), "crashing", "recovering"})


def doubt_about(diagnosis: Diagnosis, track: Track, crashes: Sequence[Crash]) -> str | None:
    finding = diagnosis.finding
    if finding.verdict in (*FAULTS, Verdict.IGNORED, Verdict.HELD):
        return None
    if finding.verdict is not Verdict.DRAINING and _is_crashing(diagnosis, crashes):
        return "crashing"
    recovering = "recovering" if track.ailment and finding.verdict in WELL else None
    return _DOUBT_BY_REASON.get(finding.reason, recovering)


def _is_crashing(diagnosis: Diagnosis, crashes: Sequence[Crash]) -> bool:
    """It has not answered since a crash, or has yet to outlive the last of several."""
    if not (own := [crash for crash in crashes if crash.place == place_of(diagnosis.replica)]):
        return False
    case, chain = diagnosis.case, in_a_row(own)
    if case.health is None or case.health.replica.phase == "starting":
        return case.track.boot_id is None or case.health is not None
    outlived_s = max(case.timings.stall_after_s, 2 * chain[-1].lived_s)
    return len(chain) > 1 and case.health.replica.uptime_s < outlived_s


def absent_services(
    seen: Observation,
    presence: Mapping[str, Presence],
    crashes: Sequence[Crash],
    policy: Policy,
    limits: ServiceLimits,
) -> dict[str, str]:
    """Before any alert does, these show that the replicas which are found are not all."""
    found = Counter(replica.service for replica in seen.replicas if not replica.ignored)
    never_dismissed = (
        name for name in seen.named_services if policy.reset_at(name, by_name=True) == LONG_AGO
    )
    least = {name: limits.of(name).min_replicas for name in {*presence, *never_dismissed}}
    absent = {
        name: "missing" for name, it in least.items() if found[name] < (1 if it is None else it)
    }
    places = set(map(place_of, seen.replicas)) if crashes else ()
    for service in {crash.life.service for crash in crashes}:
        # DNS does not name a container while it is down. One end may be a scaling down.
        chain = in_a_row([crash for crash in crashes if crash.life.service == service])
        last, grace_s = chain[-1], limits.of(service).timings.start_grace_s
        between_lives = last.life.incarnation is None and last.place not in places
        if len(chain) > 1 and between_lives and seen.now - last.at < 2 * grace_s:
            absent[service] = "crashing"
    return absent
