"""The watchdog's own probes of what all replicas share."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from msgspec.structs import replace

from stalldog_agent.clients.locks import Locks
from stalldog_agent.text import describe
from stalldog_agent.values import ConfigError

from ..background import KeyedTasks, in_thread
from ..config import Config
from ..config.declared import Declared
from ..decide.facts import Reading, Scope
from .network_probe import NetworkProbe

if TYPE_CHECKING:
    from .redis_probe import RedisProbe

TIMEOUT_S = 2.0
_HANGING_AFTER_S = 2 * TIMEOUT_S + 1


class Probe(Protocol):
    url: str

    def __call__(self) -> frozenset[str] | None:
        """Blocks. Raises `ConfigError` if it can never work, and anything else for an outage.

        Returns the boot ids with a fresh heartbeat, if this dependency keeps them.
        """

    def close(self) -> None: ...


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
            probes[declared.name] = partial(NetworkProbe, declared, TIMEOUT_S)
    return probes


class Dependencies:
    def __init__(
        self, probes: Mapping[str, Callable[[], Probe]], clock: Callable[[], float]
    ) -> None:
        self._heartbeats: dict[str, frozenset[str]] = {}
        self._configured = probes
        self._make = dict(probes)
        self._kept = {name: make() for name, make in probes.items()}
        self._clock = clock
        self._tasks = KeyedTasks()
        self._begun_at: dict[str, float] = {}
        self._latest: dict[str, Reading] = {}
        self._untaken_failures: dict[str, Reading] = {}

    @property
    def heartbeats(self) -> frozenset[str]:
        return frozenset().union(*self._heartbeats.values())

    @property
    def locks(self) -> dict[str, Locks]:
        found = {name: getattr(probe, "locks", None) for name, probe in self._kept.items()}
        return {name: locks for name, locks in found.items() if locks}

    def also_probe(self, declared: Iterable[Declared]) -> None:
        """Those that the replicas declare, which come and go with them."""
        self._make = {need.name: partial(NetworkProbe, need, TIMEOUT_S) for need in declared}
        self._make |= self._configured
        self._kept = {name: self._kept.get(name) or make() for name, make in self._make.items()}

    def start_probes(self) -> list[asyncio.Task[None] | None]:
        return [
            self._tasks.start(name, partial(self._routine, name, probe))
            for name, probe in self._kept.items()
        ]

    async def probe_afresh(self, names: Collection[str]) -> None:
        """On new connections: a server that is out of them still answers on the old ones."""
        fresh = {name: make() for name, make in self._make.items() if name in names}
        await asyncio.gather(*map(self._probe, fresh, fresh.values()))
        for probe in fresh.values():
            probe.close()

    def take_readings(self) -> dict[str, Reading]:
        """The latest of each, except that no failure goes unseen and no probe goes missing."""
        now = self._clock()
        readings = {name: Reading(at=0.0) for name in self._kept} | self._latest
        for name, at in self._begun_at.items():
            if now - at > _HANGING_AFTER_S:
                readings[name] = Reading(now, "the probe hangs")
        failures, self._untaken_failures = self._untaken_failures, {}
        readings |= failures
        return {name: _placed(readings[name], probe) for name, probe in self._kept.items()}

    def close(self) -> None:
        for name, probe in self._kept.items():
            if name not in self._begun_at:  # Not from under a thread that is using it.
                probe.close()
        self._tasks.cancel()

    async def _routine(self, name: str, probe: Probe) -> None:
        self._begun_at[name] = self._clock()
        await self._probe(name, probe)
        del self._begun_at[name]

    async def _probe(self, name: str, probe: Probe) -> None:
        at = self._clock()
        try:
            heartbeats = await in_thread(probe)
            self._heartbeats[name], reading = heartbeats or frozenset(), Reading(at)
        except Exception as error:
            reading = Reading(at, describe(error), misconfigured=isinstance(error, ConfigError))
            self._untaken_failures[name] = reading
        if reading.misconfigured:
            self._heartbeats.pop(name, None)
        if name not in self._latest or at >= self._latest[name].at:
            self._latest[name] = reading


def _placed(reading: Reading, probe: Probe) -> Reading:
    scope = Scope.DECLARED if isinstance(probe, NetworkProbe) else Scope.SHARED
    return replace(reading, scope=scope, host=urlsplit(probe.url).hostname)
