"""Which services are expected to have workers, and since when one has had too few."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..facts import LONG_AGO, Observation, ServiceLimits, Stop, Trouble
from ..policy import Policy
from .rules import Diagnosis
from .tracks import Verdict

_BY_A_SIGNAL = 128


class Presence(Struct, frozen=True, kw_only=True):
    listed_at: float = LONG_AGO
    """When a runtime last listed a replica of it that nobody had set aside."""
    key: str | None = None
    """Of one such, by which a service that has only changed its name is known."""
    by_engine: bool = False
    present: int = 0
    short_since: float | None = None
    stopped: bool = False
    """An operator stopped the last one to end."""


def by_service(diagnoses: Mapping[str, Diagnosis]) -> defaultdict[str, list[Diagnosis]]:
    services: defaultdict[str, list[Diagnosis]] = defaultdict(list)
    for diagnosis in diagnoses.values():
        if diagnosis.replica.ignored != "one_off":
            services[diagnosis.replica.service].append(diagnosis)
    return services


def follow_presence(
    before: Mapping[str, Presence],
    diagnoses: Mapping[str, Diagnosis],
    seen: Observation,
    policy: Policy,
    limits: ServiceLimits,
) -> dict[str, Presence]:
    services, followed = by_service(diagnoses), {}
    stated = {name for name, own in limits.services.items() if own.min_replicas}
    for service in {*before, *services, *stated}:
        own, presence = services.get(service, []), before.get(service)
        least = limits.of(service).min_replicas
        listed = [each for each in own if not each.replica.ignored]
        dismissed_at = policy.reset_at(service, by_name=True)
        if presence is None and dismissed_at == LONG_AGO:
            listed = listed or [each for each in own if _has_crashed(each, seen)]
        elif presence and not listed and _is_over(service, presence, diagnoses, seen, dismissed_at):
            presence = None
        if any(each.replica.expected for each in listed) or (listed and least):
            replica = listed[0].replica
            by_engine = service not in seen.named_services
            presence = replace(
                presence or Presence(), listed_at=seen.now, key=replica.key, by_engine=by_engine
            )
        elif presence is None and service in stated and service not in seen.stops:
            presence = Presence()
        if presence is None or least == 0:
            continue
        present = len({each.replica.whole for each in own if _is_present(each)})
        short = present < (least or 1)
        followed[service] = replace(
            presence,
            present=present,
            short_since=(presence.short_since or seen.now) if short else None,
            stopped=short and (presence.stopped or service in seen.stops),
        )
    return followed


def on_their_way(own: Sequence[Diagnosis]) -> int:
    unheard = (each for each in own if not (each.case.health or each.replica.exited))
    return sum(each.finding.verdict is Verdict.STARTING for each in unheard)


def _has_crashed(diagnosis: Diagnosis, seen: Observation) -> bool:
    """With no restart policy, one that crashes at its start is stopped before any round sees it."""
    replica = diagnosis.replica
    failed = replica.ignored == "stopped" and 0 < (replica.exit_code or 0) < _BY_A_SIGNAL
    return failed and replica.service not in seen.stops


def _is_over(
    service: str,
    presence: Presence,
    diagnoses: Mapping[str, Diagnosis],
    seen: Observation,
    dismissed_at: float,
) -> bool:
    namesake = diagnoses.get(presence.key or "")
    watched = seen.engine_ok is not None if presence.by_engine else service in seen.named_services
    return (
        seen.stops.get(service) is Stop.WITH_ITS_PROJECT
        or (namesake is not None and namesake.replica.service != service)
        or (presence.key is not None and not watched)
        or (presence.short_since is not None and dismissed_at > presence.short_since)
    )


def _is_present(diagnosis: Diagnosis) -> bool:
    """One that is faulty or cannot be judged is there, and has an alert of its own."""
    case, replica, track = diagnosis.case, diagnosis.replica, diagnosis.track
    if replica.exited or replica.ignored:
        return False
    if case.health:
        draining = case.health.replica.phase == "draining"
        return not draining or diagnosis.faulty or any(it.in_flight for it in case.consumers)
    if diagnosis.finding.verdict is Verdict.STARTING:
        return False
    if case.sample is None or case.sample.trouble is not Trouble.REFUSED or track.boot_id:
        return True
    # Its port is closed. A container that runs may have an image with no agent in it.
    if replica.incarnation is None:
        return replica.runs
    return track.heard_in != replica.incarnation
