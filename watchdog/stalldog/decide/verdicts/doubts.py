"""Why a replica with no confirmed fault is not known to be well. This decides nothing."""

from collections.abc import Sequence

from .crashes import Crash, in_a_row, place_of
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
