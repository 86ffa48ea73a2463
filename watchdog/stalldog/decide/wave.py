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
    """`tracks` are those from before this round. Faults within `join_s` count as together."""
    ailing = {key: it.ailing_since for key, it in tracks.items() if it.ailing_since is not None}
    fresh = [key for key, it in diagnoses.items() if it.doubtful and key not in ailing]
    if wave is None:
        recent = {key: at for key, at in ailing.items() if key in diagnoses and now - at < join_s}
        members = (*recent, *fresh)
        services = {diagnoses[key].replica.service for key in members}
        if len(services) >= MIN_SERVICES and any(diagnoses[key].faulty for key in fresh):
            return Wave(min([now, *recent.values()]), members)
        return None

    if now - wave.since < 2 * join_s:
        wave = replace(wave, members=tuple(dict.fromkeys([*wave.members, *fresh])))
    members = tuple(key for key in wave.members if key in ailing or key in fresh)
    return replace(wave, members=members) if members else None
