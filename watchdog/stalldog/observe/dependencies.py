"""The watchdog's own probes of what all replicas share."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from stalldog_agent.clients.locks import Locks

from ..config import Config
from ..config.declared import Declared
from ..decide.facts import Reading
from .network_probe import NetworkProbe
from .prober import Probe, Prober

if TYPE_CHECKING:
    from .redis_probe import RedisProbe

TIMEOUT_S = 2.0
"""For each step of a probe but the look-up of a name, on which no client sets a limit."""


def connect_redis(url: str, config: Config) -> "RedisProbe":
    from .redis_probe import RedisProbe  # A watchdog with no Redis need not carry its client.

    return RedisProbe(url, config.namespace, TIMEOUT_S)


def probes_for(config: Config) -> dict[str, Callable[[], Probe]]:
    probes: dict[str, Callable[[], Probe]] = {}
    for url, name in config.servers("redis").items():
        probes[name] = partial(connect_redis, url, config)
    for url, name in config.servers("postgres").items():
        from stalldog_agent.clients.postgres import PostgresProbe

        probes[name] = partial(PostgresProbe, url, TIMEOUT_S)
    for declared in config.declared:
        if declared.container is None:
            probes[declared.name] = _network_probe(declared)
    return probes


def _network_probe(declared: Declared) -> Callable[[], Probe]:
    """Always the same one, which keeps no connection, and knows whether it has ever worked."""
    probe = NetworkProbe(declared, TIMEOUT_S)
    return lambda: probe


class Dependencies:
    def __init__(
        self,
        probes: Mapping[str, Callable[[], Probe]],
        clock: Callable[[], float],
        wake: Callable[[], object] = lambda: None,
    ) -> None:
        self._prober_of = partial(Prober, timeout_s=TIMEOUT_S, clock=clock, wake=wake)
        self._probers = {name: self._prober_of(make) for name, make in probes.items()}
        self._configured = frozenset(probes)

    @property
    def heartbeats(self) -> frozenset[str]:
        return frozenset().union(*(prober.heartbeats for prober in self._probers.values()))

    @property
    def locks(self) -> dict[str, Locks]:
        return {name: prober.locks for name, prober in self._probers.items() if prober.locks}

    def also_probe(self, declared: Iterable[Declared]) -> None:
        """Those that the replicas declare, which come and go with them."""
        wanted = {need.name: need for need in declared}
        for name in self._probers.keys() - wanted.keys() - self._configured:
            self._probers.pop(name).close()
        for name, need in wanted.items():
            if name not in self._probers:
                self._probers[name] = self._prober_of(_network_probe(need))

    def start_probes(self) -> list[asyncio.Task[None] | None]:
        return [prober.start() for prober in self._probers.values()]

    async def probe_afresh(self, names: Collection[str]) -> None:
        named = (prober for name, prober in self._probers.items() if name in names)
        await asyncio.gather(*(prober.probe_afresh() for prober in named))

    def take_readings(self) -> dict[str, Reading]:
        return {name: prober.take_reading() for name, prober in self._probers.items()}

    def close(self) -> None:
        for prober in self._probers.values():
            prober.close()
