"""The table of what each replica is told. It is the same over HTTP and through Redis."""

from functools import cache, partial
from typing import Any

from msgspec.json import encode

from stalldog_agent import wire
from stalldog_agent.values import Mode

from ..decide.healing.heals import grant_life_s
from ..decide.round import Decision
from ..decide.verdicts.tracks import Verdict

_ALIVE_S = 10.0
"""Long enough for a standby to take over before any replica decides alone."""


def table_of_orders(decision: Decision, now: float) -> dict[str, bytes]:
    """JSON by field, as docs/reference/formats.md gives it. Its durations count from `now`."""
    policy, limits = decision.policy, decision.limits

    @cache
    def orders(service: str | None, label: Mode | None = None, **own: Any) -> bytes:
        modes = tuple(
            wire.ModeLayer(layer.mode, layer.until and layer.until - now)
            for layer in policy.layers(now, service, label)
        )
        its = limits.of(service or "")
        own |= {"job_timeouts": its.job_timeouts, "watchdog_id": decision.seen.contact.watchdog_id}
        return encode(wire.Orders(modes, its.timings, _ALIVE_S, **own))

    diagnoses = decision.diagnoses.values()
    services = {change.service for change in policy.changes if change.service}
    services |= {*limits.services, *(diagnosis.replica.service for diagnosis in diagnoses)}
    fields = {wire.service_field(service): orders(service) for service in services}
    fields[wire.DEFAULT_FIELD] = orders(None)
    for diagnosis in diagnoses:
        replica, replica_id = diagnosis.replica, diagnosis.track.replica_id
        if replica_id and not replica.ignored:
            field = wire.replica_field(replica_id)
            its = partial(orders, replica.service, replica.label_mode)
            own = its(may_exit=not replica.cannot_exit, in_place=replica.in_place)
            # Replicas that share an id, and not their orders, get the harmless ones.
            clash = fields.get(field, own) != own
            fields[field] = its(may_exit=False) if clash else own

    age_s = now - decision.seen.now
    for heal in decision.grants:
        grant = wire.Grant(
            for_s=grant_life_s(limits.of(heal.service).timings) - age_s,
            stop_grace_s=decision.diagnoses[heal.key].replica.stop_grace_s,
            failing=heal.fault.verdict is Verdict.FAILING,
        )
        fields[wire.grant_field(heal.boot_id or "")] = encode(grant)
    return fields
