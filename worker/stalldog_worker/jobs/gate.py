"""Whether this process may take another job, from any of its queues."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping

from stalldog_agent.monitor.probe import Probe

_REST_S = 5.0


class Gate:
    def __init__(self, probes: Mapping[str, Probe]) -> None:
        # A fetch is its own test of Redis.
        self._probes = [probe for name, probe in probes.items() if name != "redis"]
        self._changed = asyncio.Event()
        self._resting_until = -math.inf
        self.draining = False
        self.has_suspect = False
        """A job on its last try has its turn. No two of them ever run together."""
        self.reserved_until = -math.inf
        """For that job to run alone."""
        self.fetches = 0
        self.workers = 0

    @property
    def shut_because(self) -> str | None:
        if self.draining:
            return "draining"
        now = time.monotonic()
        if now < self.reserved_until:
            return "running_alone"
        for probe in self._probes:
            # Handlers that keep their connections work on while the server refuses new ones.
            if not (probe.ok or probe.refusing):
                return "dependency_down"
        return "dependency_down" if now < self._resting_until else None

    async def outage_since(self, moment: float) -> str | None:
        """The name of a dependency that is out by a fresh check, or has been since `moment`."""
        checks = [asyncio.wrap_future(probe.check_soon()) for probe in self._probes]
        if checks:
            await asyncio.wait(checks, timeout=5)
        probe = next((it for it in self._probes if it.excuses(moment)), None)
        if probe and (probe.ok or probe.refusing):  # Or the same job would fail again at once.
            self._resting_until = time.monotonic() + _REST_S
        return probe.name if probe else None

    def notify(self) -> None:
        self._changed.set()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
