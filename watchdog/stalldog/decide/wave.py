"""Many services that stall together probably share a cause that nobody declared."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from .diagnose import Diagnosis
from .tracks import Track

MIN_SERVICES = 3


class Wave(Struct, frozen=True):
    since: float
    members: tuple[str, ...]
    """Replica keys."""


def follow_wave(
    wave: Wave | None,
    diagnoses: Mapping[str, Diagnosis],
    tracks: Mapping[str, Track],
    now: float,
    join_s: float,
) -> Wave | None:
    """`tracks` are those from before this round. A replica may join a wave for `join_s`."""

    def has_own_alert(key: str) -> bool:
        return key in tracks and tracks[key].ailment is not None

    fresh = [key for key, it in diagnoses.items() if it.doubtful and not has_own_alert(key)]
    if wave is None:
        services = {diagnoses[key].replica.service for key in fresh}
        confirmed = any(diagnoses[key].faulty for key in fresh)
        return Wave(now, tuple(fresh)) if confirmed and len(services) >= MIN_SERVICES else None

    if now - wave.since < join_s:
        return replace(wave, members=tuple(dict.fromkeys([*wave.members, *fresh])))
    members = tuple(key for key in wave.members if has_own_alert(key) or key in fresh)
    return replace(wave, members=members) if members else None
