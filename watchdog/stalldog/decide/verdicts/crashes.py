"""Which processes have ended with nobody having asked them to, soon after they began."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.contract import SELF_EXIT_CODE

from ..facts import LONG_AGO, Observation, Replica, ServiceLimits, Trouble
from .outages import Outage
from .rules import Diagnosis

IN_A_LOOP = 4
"""One bad job may kill three processes before it fails for good."""
_SHORT_GRACES = 10
"""A life is short, and a crash recent, within so many times `start_grace`."""
_MOST_KEPT = 50


class Life(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The process that is in one place: a container, or else an address."""

    service: str
    key: str
    name: str
    incarnation: str | None
    restarts: int | None
    first_seen_at: float
    born_at: float
    last_seen_at: float
    boot_id: str | None = None
    leaving: bool = False
    stopped: bool = False
    answered_at: float = LONG_AGO
    """When any process in this place last did."""


class Crash(Struct, frozen=True):
    life: Life
    place: str
    at: float
    exit_code: int | None = None

    @property
    def lived_s(self) -> float:
        return max(0.0, self.life.last_seen_at - self.life.born_at)


def place_of(replica: Replica) -> str:
    """The key of one that is known only by address changes with its first answer."""
    if replica.incarnation or replica.endpoint is None:
        return replica.key
    return f"{replica.service}@{replica.endpoint.address}:{replica.endpoint.port}"


def follow_lives(
    before: Mapping[str, Life], diagnoses: Mapping[str, Diagnosis], seen: Observation
) -> tuple[dict[str, Life], list[Crash]]:
    """Each place's process, and those that have ended unasked since the last round."""
    lives, ends, now = {}, list[Crash](), seen.now
    for diagnosis in diagnoses.values():
        place = place_of(diagnosis.replica)
        if diagnosis.replica.ignored != "one_off" and not _is_between_lives(diagnosis):
            lives[place] = life = _life(before.get(place), diagnosis, now)
            if old := before.get(place):
                ends += _ends(place, old, life, diagnosis.replica, now)
    # Where a runtime knows a service too, an address is only a glimpse of one of its containers.
    known = {replica.service for replica in seen.replicas if replica.incarnation}
    for place, old in before.items():
        # Docker's DNS names only the containers that run. One that it removes has been asked.
        if place not in lives and not (old.incarnation or old.leaving or old.service in known):
            ends.append(Crash(old, place, now))
    return lives, ends


def _is_between_lives(diagnosis: Diagnosis) -> bool:
    """A container loses its address while it is down, which its name may be slow to show."""
    sample = diagnosis.case.sample
    return diagnosis.replica.runs and sample is not None and sample.trouble is Trouble.UNREACHABLE


def _life(old: Life | None, diagnosis: Diagnosis, now: float) -> Life:
    replica, health = diagnosis.replica, diagnosis.case.health
    life = old
    if (
        life is None
        or (life.incarnation, life.restarts) != (replica.incarnation, replica.restarts)
        or (health and life.boot_id not in (None, health.replica.boot_id))
    ):
        life = Life(
            service=replica.service,
            key=replica.key,
            name=replica.name,
            incarnation=replica.incarnation,
            restarts=replica.restarts,
            first_seen_at=now,
            born_at=now,
            last_seen_at=now,
            answered_at=old.answered_at if old else LONG_AGO,
        )
    life = replace(life, stopped=replica.ignored == "stopped")
    if health is None:
        return life if life.boot_id or replica.exited else replace(life, last_seen_at=now)
    return replace(
        life,
        key=replica.key,
        name=replica.name,
        born_at=min(life.born_at, diagnosis.case.checked_at - health.replica.uptime_s),
        last_seen_at=now,
        boot_id=health.replica.boot_id,
        leaving=health.replica.phase == "draining",
        answered_at=now,
    )


def _ends(place: str, old: Life, new: Life, replica: Replica, now: float) -> Iterator[Crash]:
    replaced = old.boot_id and new.boot_id not in (None, old.boot_id)
    if old.restarts is not None and new.restarts is not None and new.restarts > old.restarts:
        yield Crash(old, place, now, replica.exit_code)
        # Docker tries again within a tenth of a second at first, so a round may find several.
        for _ in range(min(IN_A_LOOP, new.restarts - old.restarts - 1)):
            yield Crash(replace(new, born_at=now, boot_id=None), place, now, replica.exit_code)
    elif new.stopped and not old.stopped:
        if replica.exit_code and not replica.told_to_stop:  # Swarm starts another in its place.
            yield Crash(old, place, now, replica.exit_code)
    elif replaced and old.incarnation == new.incarnation and not old.leaving:
        yield Crash(old, place, now)


def follow_crashes(
    before: Sequence[Crash],
    ends: Sequence[Crash],
    *,
    seen: Observation,
    diagnoses: Mapping[str, Diagnosis],
    outages: Mapping[str, Outage],
    healed: set[str | None],
    limits: ServiceLimits,
) -> tuple[Crash, ...]:
    """`healed` has the boot id of each process that a heal was meant to end."""
    now = seen.now
    if not (before or ends):
        return ()
    answering = (diagnosis.case.health for diagnosis in diagnoses.values())
    living = {health.replica.boot_id for health in answering if health}

    def counts(crash: Crash) -> bool:
        life, timings = crash.life, limits.of(crash.life.service).timings
        short_s = _SHORT_GRACES * timings.start_grace_s
        if max(crash.lived_s, now - crash.at) > short_s or crash.exit_code == SELF_EXIT_CODE:
            return False
        if crash.exit_code == 0 and now - life.answered_at < short_s:
            return False  # It is recycled, as after a number of jobs.
        if life.boot_id is None:
            return life.incarnation is not None or crash.lived_s < timings.start_grace_s
        told = life.boot_id in seen.goodbyes and not crash.exit_code
        return not (told or life.boot_id in healed or (life.boot_id in living and crash.at < now))

    def is_own(crash: Crash) -> bool:
        """Many apps end themselves while their database or broker is down."""
        diagnosis = diagnoses.get(crash.life.key)
        timings = limits.of(crash.life.service).timings
        its = diagnosis.case.outages if diagnosis else outages
        return not any(
            outage.holds(now, timings.settle_s)
            for name, outage in its.items()
            # Where replicas disagree, each absence of this one is an outage by the others' word.
            if name in seen.readings or outage.failed_checks >= timings.failures
        )

    return tuple(filter(counts, [*before, *filter(is_own, ends)]))[-_MOST_KEPT:]


def in_a_row(crashes: Sequence[Crash]) -> list[Crash]:
    """Of one service. Replicas that die together are one crash, and no loop."""
    chain: list[Crash] = []
    for crash in crashes:
        if not chain or crash.life.first_seen_at >= chain[-1].life.last_seen_at:
            chain.append(crash)
    return chain
