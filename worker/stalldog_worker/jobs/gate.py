"""Whether this process may take another job, from any of its queues."""

import asyncio
from collections.abc import Callable, Mapping

from ..health.probe import Probe


class Gate:
    def __init__(self, probes: Mapping[str, Probe]) -> None:
        # A fetch is its own test of Redis.
        self._probes = [probe for name, probe in probes.items() if name != "redis"]
        self._changed = asyncio.Event()
        self.draining = False
        self.reserved = False
        """For one job that must run alone."""
        self.fetches = 0
        self.workers = 0

    @property
    def shut_because(self) -> str | None:
        if self.draining:
            return "draining"
        if self.reserved:
            return "running_alone"
        return None if all(probe.ok for probe in self._probes) else "dependency_down"

    async def outage_since(self, moment: float) -> str | None:
        """The name of a dependency that is down by a fresh check, or has been since `moment`."""
        checks = [asyncio.wrap_future(probe.check_soon()) for probe in self._probes]
        if checks:
            await asyncio.wait(checks, timeout=5)
        return next((probe.name for probe in self._probes if probe.down_since(moment)), None)

    def notify(self) -> None:
        self._changed.set()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
