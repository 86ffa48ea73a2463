"""Where replicas run: at an address, under Docker, or as our own child processes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

from ..config.declared import Declared
from ..decide.facts import Reading, Replica, RestartReport, Stop

LOG_LINES = 100


class RuntimeContext(NamedTuple):
    """What the watchdog's process lends to each runtime."""

    clock: Callable[[], float]
    wake: Callable[[], object] = lambda: None
    """Brings the next round forward."""
    url: str | None = None
    """Where a process on this host reaches ours. None if it serves no HTTP."""


class Runtime(ABC):
    name: str
    can_restart = True

    def __init__(self, context: RuntimeContext) -> None:
        self.replicas: dict[str, Replica] = {}
        """The latest that is known, by key."""
        self.problem: str | None = None
        self.services: frozenset[str] | None = None
        """Those that its settings name. None for a runtime that finds them."""
        self.unresolved: dict[str, str] = {}
        self.stops: dict[str, Stop] = {}
        self.declared: set[Declared] = set()
        """The TCP and HTTP dependencies that its replicas declare."""
        self.readings: dict[str, Reading] = {}
        """The present state of each dependency that is a container."""
        self._clock, self._wake = context.clock, context.wake

    @abstractmethod
    async def refresh(self) -> None:
        """Bring `replicas` and `problem` up to date. It may be slow, and does not raise."""

    async def inspect(self, key: str) -> None:
        """The same for one replica, from the source and never from a cache."""
        await self.refresh()

    async def logs(self, key: str) -> str:
        """The last `LOG_LINES` lines, or why there are none."""
        return "(this runtime has no access to logs)"

    async def restart(
        self, replica: Replica, stop_s: float, may_follow: Collection[str]
    ) -> RestartReport:
        """SIGTERM, SIGKILL after `stop_s`, and start. `replicas` is up to date on return.

        `may_follow` are the keys of the replicas that may be restarted too, if this breaks them.
        """
        return RestartReport(f"{self.name} cannot restart a replica", restarted=False)

    async def close(self) -> None:
        return
