"""Tells the replicas, through Redis: their mode, who may exit, and who has been seen to die."""

import asyncio
from collections.abc import Callable
from functools import cache, partial

from msgspec.json import encode
from redis import RedisError

from stalldog_agent import wire
from stalldog_agent.clients.connect import run_script, sync_client
from stalldog_agent.values import Mode

from ..background import in_thread, wait_for
from ..decide.facts import ServiceLimits
from ..decide.healing.heals import grant_life_s
from ..decide.policy import Policy
from ..decide.round import Decision

_TIMEOUT_S = 2.0
_REPEAT_S = 2.5
"""Between slow rounds and through outages, so that a Redis that is back hears soon."""
_ALIVE_S = 10.0
"""Long enough for a standby to take over before any replica decides alone."""


class Publisher:
    def __init__(
        self, url: str, namespace: str, limits: ServiceLimits, clock: Callable[[], float]
    ) -> None:
        self._redis = sync_client(url, _TIMEOUT_S)
        self._keys = wire.Keys(namespace)
        self._limits = limits
        self._clock = clock
        self._latest: tuple[Decision, Policy] | None = None
        self._deaths: set[str] = set()
        self._news = asyncio.Event()

    def announce(self, decision: Decision, policy: Policy) -> None:
        self._latest = decision, policy
        self._deaths.update(decision.deaths)
        self._news.set()

    async def run(self) -> None:
        while True:
            await wait_for(self._news, _REPEAT_S)
            self._news.clear()
            if self._latest:
                deaths, self._deaths = list(self._deaths), set()
                await in_thread(partial(self._send, self._fields(*self._latest), deaths))

    def _send(self, fields: dict[str, bytes], deaths: list[str]) -> None:
        try:
            if deaths:
                run_script(self._redis, "seen_dead", self._keys.heartbeats, *deaths)
            pairs = [item for pair in fields.items() for item in pair]
            run_script(self._redis, "write_orders", [self._keys.orders], *pairs)
        except RedisError:
            pass  # The probe reports the outage, and a dead process's lease runs out by itself.

    def _fields(self, decision: Decision, policy: Policy) -> dict[str, bytes]:
        now = self._clock()

        @cache
        def orders(service: str | None, label: Mode | None = None, may_exit: bool = True) -> bytes:
            modes = tuple(
                wire.ModeLayer(layer.mode, layer.until and layer.until - now)
                for layer in policy.layers(now, service, label)
            )
            timings = self._limits.of(service or "").timings
            return encode(
                wire.Orders(
                    modes=modes, may_exit=may_exit, timings=timings, watchdog_alive_s=_ALIVE_S
                )
            )

        diagnoses = decision.diagnoses.values()
        services = {change.service for change in policy.changes if change.service}
        services |= {*policy.configured_for, *(it.replica.service for it in diagnoses)}
        fields = {wire.service_field(service): orders(service) for service in services}
        fields[wire.DEFAULT_FIELD] = orders(None)
        for diagnosis in diagnoses:
            replica, replica_id = diagnosis.replica, diagnosis.track.replica_id
            if replica_id and not replica.ignored:
                field = wire.replica_field(replica_id)
                own = orders(replica.service, replica.label_mode, not replica.cannot_exit)
                # Replicas that share an id, and not their orders, get the harmless ones.
                clash = fields.get(field, own) != own
                fields[field] = orders(replica.service, replica.label_mode, False) if clash else own

        age_s = now - (decision.memory.last_round_at or now)
        for heal in decision.grants:
            grant = wire.Grant(
                for_s=grant_life_s(self._limits.of(heal.service).timings) - age_s,
                stop_grace_s=decision.diagnoses[heal.key].replica.stop_grace_s,
            )
            fields[wire.grant_field(heal.boot_id or "")] = encode(grant)
        return fields
