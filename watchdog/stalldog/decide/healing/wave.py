"""Many services that stall together probably share a cause that nobody declared."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from ..verdicts.rules import Diagnosis
from ..verdicts.tracks import Track

MIN_SERVICES = 3


class Wave(Struct, frozen=True):
    since: float
    members: tuple[str, ...]
    """Replica keys."""
    wide_at: float | None = None
    """When enough services last had confirmed faults. Until then it is only suspected."""


def follow_wave(
    wave: Wave | None,
    diagnoses: Mapping[str, Diagnosis],
    tracks: Mapping[str, Track],
    now: float,
    join_s: float,
) -> Wave | None:
    """`tracks` are those from before this round. Faults within `join_s` count as together."""

    def are_many(keys: Iterable[str]) -> bool:
        known = (diagnoses[key].track if key in diagnoses else tracks[key] for key in keys)
        return len({track.service for track in known}) >= MIN_SERVICES

    ailing = {key: at for key, track in tracks.items() if (at := track.ailing_since) is not None}
    doubtful = (key for key, diagnosis in diagnoses.items() if diagnosis.doubtful)
    fresh = {key: diagnoses[key] for key in doubtful if key not in ailing}
    members = [key for key in wave.members if key in ailing or key in fresh] if wave else []
    known = set(members)
    newcomers = {key: at for key, at in ailing.items() if now - at < join_s and key not in known}
    newcomers |= {key: now for key in fresh if key not in known}

    if any(diagnosis.faulty for diagnosis in fresh.values()) and are_many(newcomers):
        wave, members = wave or Wave(min(newcomers.values()), ()), [*members, *newcomers]
    elif wave is None:
        return None
    elif now - wave.since < 2 * join_s:
        members += (key for key in newcomers if key in fresh)

    if are_many(key for key in members if key in ailing or fresh[key].faulty):
        return Wave(wave.since, tuple(members), wide_at=now)
    # What is left of a wave has a while to be healed in turn, and then gets alerts of its own.
    lingers = members and wave.wide_at is not None and now - wave.wide_at < 2 * join_s
    return replace(wave, members=tuple(members)) if lingers or are_many(members) else None
