"""Which shared dependencies are down, or came back too recently to trust."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.contract import Dependency

from ..facts import SERVER_KINDS, Observation, Reading, Scope
from .tracks import Track, holds_gil


class Outage(Struct, frozen=True, kw_only=True):
    """The latest outage of one dependency. One that flaps has a single, long outage."""

    since: float
    down: bool
    last_down_at: float
    failed_checks: int
    checked_at: float
    error: str
    scope: Scope = Scope.SHARED
    host: str | None = None

    def holds(self, now: float, settle_s: float) -> bool:
        return self.down or now - self.last_down_at < settle_s


def still_holding(outages: Mapping[str, Outage], now: float, settle_s: float) -> dict[str, Outage]:
    return {name: outage for name, outage in outages.items() if outage.holds(now, settle_s)}


def follow_outages(
    outages: Mapping[str, Outage], seen: Observation, tracks: Mapping[str, Track], settle_s: float
) -> dict[str, Outage]:
    words = _words(seen, tracks)
    readings = {name: _by_word(name, said, seen.now) for name, said in words.items()}
    readings |= own_readings(seen)
    for name, said in words.items():
        # Our own probe may have another role, or a slot that is kept for it.
        refusal = next((word.error for word in said if word.refusing), None)
        if refusal and not readings[name].error:
            readings[name] = replace(readings[name], error=f"it refuses a replica: {refusal}")
    followed = {}
    for name in sorted({*outages, *readings}):
        outage, reading = outages.get(name), readings.get(name)
        if reading and reading.error:
            followed[name] = _still_down(outage, reading, seen.now, settle_s)
        elif outage and outage.down:
            followed[name] = replace(outage, down=False, last_down_at=seen.now)
        elif outage and (reading or outage.holds(seen.now, settle_s)):
            followed[name] = outage
    return followed


def own_readings(seen: Observation) -> dict[str, Reading]:
    """A probe that cannot work as configured says nothing about its dependency."""
    return {name: reading for name, reading in seen.readings.items() if not reading.misconfigured}


def _still_down(outage: Outage | None, reading: Reading, now: float, settle_s: float) -> Outage:
    if outage and outage.holds(now, settle_s):
        since, checks = outage.since, outage.failed_checks + (reading.at > outage.checked_at)
    else:
        since, checks = reading.at, 1
    return Outage(
        since=since,
        down=True,
        last_down_at=now,
        failed_checks=checks,
        checked_at=reading.at,
        error=reading.error or "",
        scope=reading.scope,
        host=reading.host,
    )


def _words(seen: Observation, tracks: Mapping[str, Track]) -> dict[str, list[Dependency]]:
    words: defaultdict[str, list[Dependency]] = defaultdict(list)
    for replica in seen.replicas:
        sample = seen.samples.get(replica.key)
        if sample and sample.health and not replica.ignored:
            said = sample.health.shared.dependencies
            if not said and holds_gil(sample.health) and replica.key in tracks:
                # It cannot look just now, which is no sign that an outage is over.
                said = dict.fromkeys(tracks[replica.key].down_since, Dependency(ok=False))
            for name, word in said.items():
                words[name].append(word)
    return words


def _by_word(name: str, said: list[Dependency], now: float) -> Reading:
    """Siblings with a foreign Redis may each have another, so there one's word is enough."""
    scope = Scope.SHARED if name in SERVER_KINDS else Scope.REPORTED
    down = [word for word in said if not word.ok]
    if len(down) < len(said) and not any(word.foreign for word in down):
        return Reading(now, scope=scope)
    who = "every replica" if len(down) == len(said) else "a replica"
    return Reading(now, f"{who} says so: {down[0].error or 'no detail'}", scope=scope)
