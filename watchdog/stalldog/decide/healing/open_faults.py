"""When a replica's fault begins and ends, as an operator would count it: one stall, one alert."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ..verdicts.rules import Diagnosis
from ..verdicts.tracks import Track, Verdict
from .admission import Admission
from .heals import Heal, Outcome, Stage, place_remains


def follow_open_faults(
    admission: Admission, before: Mapping[str, Track], heals: Sequence[Heal]
) -> dict[str, Track]:
    """This round's tracks, with those of vanished replicas that are not yet to be forgotten."""
    latest = {heal.key: heal for heal in heals if heal.outcome is not Outcome.CANCELLED}
    tracks = {
        key: _follow(admission, diagnosis, latest.get(key))
        for key, diagnosis in admission.diagnoses.items()
    }
    for key, track in before.items():
        if key not in tracks and track.ailment:
            gone = replace(track, gone_since=track.gone_since or admission.seen.now)
            if _still_missed(admission, gone, latest.get(key)):
                tracks[key] = gone
    return tracks


def _follow(admission: Admission, diagnosis: Diagnosis, heal: Heal | None) -> Track:
    track, now = diagnosis.track, admission.seen.now
    under_way = heal is not None and heal.outcome is None
    if heal and heal.stage is Stage.VERIFYING and under_way:
        if heal.fault.reason == "isolated":
            track = replace(track, isolation_restart_at=heal.started_at)
        elif heal.fault.verdict is Verdict.FAILING:
            track = replace(track, failing_heal_at=heal.started_at)

    if track.ailment is None:
        left_alone = heal.fault if heal and under_way and heal.alone else None
        fault = diagnosis.finding if diagnosis.faulty else left_alone
        return replace(track, ailment=fault, ailing_since=now) if fault else track
    set_aside = diagnosis.replica.ignored and not (heal and heal.outcome is Outcome.LOST)
    if not under_way and (_recovered(diagnosis) or set_aside):
        return replace(
            track, ailment=None, ailing_since=None, isolation_restart_at=None, failing_heal_at=None
        )
    return track


def _recovered(diagnosis: Diagnosis) -> bool:
    well = diagnosis.track.well
    return well is not None and well.checks >= diagnosis.case.timings.failures


def _still_missed(admission: Admission, track: Track, heal: Heal | None) -> bool:
    assert track.gone_since is not None
    if admission.seen.runtime_problems or (heal and heal.outcome is None):
        return True
    if heal and heal.outcome is Outcome.LOST and place_remains(heal, admission.seen):
        return not any(
            diagnosis.replica.service == track.service
            and diagnosis.track.first_seen_at > heal.started_at
            for diagnosis in admission.diagnoses.values()
        )
    # A name drops out of DNS for a moment while its container restarts.
    timings = admission.limits.of(track.service).timings
    return admission.seen.now - track.gone_since < timings.failures * timings.interval_s
