"""Keeps the latest word on one dependency, whatever its probes do."""

import asyncio
import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Protocol
from urllib.parse import urlsplit

from msgspec.structs import replace

from stalldog_agent.clients.locks import Locks
from stalldog_agent.text import describe
from stalldog_agent.values import ConfigError

from ..background import in_thread
from ..decide.facts import Reading, Scope
from .network_probe import NetworkProbe

MOST_AT_ONCE = 16
"""At a probe each round, enough for a look-up that hangs for half a minute."""
_HANGS = "the probe hangs"
_SLOW_REMEMBERED_S = 60.0


class Probe(Protocol):
    url: str

    def __call__(self) -> frozenset[str] | None:
        """Blocks. Raises `ConfigError` if it can never work, and anything else for an outage.

        Returns the boot ids with a fresh heartbeat, if this dependency keeps them.
        """

    def close(self) -> None: ...


class Prober:
    """One probe at a time while the dependency is up, however slow. In an outage they overlap."""

    def __init__(
        self,
        make_probe: Callable[[], Probe],
        timeout_s: float,
        clock: Callable[[], float],
        wake: Callable[[], object],
    ) -> None:
        """`timeout_s` is the probe's own for one step. `wake` hears an outage begin or end."""
        self.heartbeats: frozenset[str] = frozenset()
        self.locks: Locks | None = None
        self._make_probe = make_probe
        self._clock = clock
        self._wake = wake
        self._timeout_s = timeout_s
        self._kept = make_probe()
        self._kept_is_busy = False
        self._running: dict[asyncio.Task[None], float] = {}
        """With the time at which each began."""
        scope = Scope.DECLARED if isinstance(self._kept, NetworkProbe) else Scope.SHARED
        self._latest = Reading(0.0, scope=scope, host=urlsplit(self._kept.url).hostname)
        self._untaken_failure: Reading | None = None
        self._back_at = -math.inf
        """When the last outage was seen to end. A probe that began earlier may have met it."""
        self._slow_at = clock()  # The first probe also connects, and imports its client.

    def start(self) -> asyncio.Task[None] | None:
        """Returns the new probe, or None if those that are running will do."""
        now, newest_at = self._clock(), max(self._running.values(), default=-math.inf)
        overtaken = newest_at < max(self._latest.at, self._back_at)
        due = overtaken or (self._is_down and now - newest_at > self._timeout_s / 2)
        if not due or len(self._running) >= MOST_AT_ONCE:
            return None
        task = asyncio.create_task(self._probe(now, afresh=self._kept_is_busy))
        self._kept_is_busy = True
        timer = task.get_loop().call_later(1.5 * self._timeout_s, self._judge, task)
        task.add_done_callback(lambda _: timer.cancel())
        task.add_done_callback(self._running.pop)
        self._running[task] = now
        return task

    async def probe_afresh(self) -> None:
        """On a new connection: a server that is out of them still answers on the old ones."""
        await self._probe(self._clock(), afresh=True)

    def take_reading(self) -> Reading:
        """The latest, except that no failure goes unseen."""
        reading, self._untaken_failure = self._untaken_failure or self._latest, None
        return replace(reading, at=self._clock()) if reading.error == _HANGS else reading

    def close(self) -> None:
        if not self._kept_is_busy:  # Not from under a thread that is using it.
            self._kept.close()
        for task in self._running:
            task.cancel()

    @property
    def _is_down(self) -> bool:
        return bool(self._latest.error) and not self._latest.misconfigured

    def _judge(self, probe: asyncio.Task[None], *, is_last_look: bool = False) -> None:
        if probe.done():
            return
        at = self._running[probe]
        if is_last_look or at - self._slow_at > _SLOW_REMEMBERED_S:
            self._note(at, _HANGS)
        else:  # The steps of a server that is known to be slow may add up to longer.
            last_look = partial(self._judge, probe, is_last_look=True)
            probe.get_loop().call_later(self._timeout_s, last_look)

    async def _probe(self, at: float, *, afresh: bool) -> None:
        try:
            heartbeats, locks = await in_thread(self._ask_afresh if afresh else self._ask_kept)
        except Exception as error:
            self._note(at, describe(error), misconfigured=isinstance(error, ConfigError))
        else:
            if self._clock() - at > self._timeout_s / 4:
                self._slow_at = self._clock()
            if at >= self._latest.at:
                self.heartbeats, self.locks = heartbeats, locks
            self._note(at, None)
        if not afresh:
            self._kept_is_busy = False

    def _ask_kept(self) -> tuple[frozenset[str], Locks | None]:
        return _ask(self._kept)

    def _ask_afresh(self) -> tuple[frozenset[str], Locks | None]:
        with closing(self._make_probe()) as probe:
            return _ask(probe)

    def _note(self, at: float, error: str | None, *, misconfigured: bool = False) -> None:
        if error and at < self._back_at:
            return
        reading = replace(self._latest, at=at, error=error, misconfigured=misconfigured)
        was_down = self._is_down
        # Even after a newer answer, which may have come on an old connection.
        if error and not was_down:
            self._untaken_failure = reading
        if at < self._latest.at:
            return
        self._latest = reading
        if error:
            self.locks = None
        if misconfigured:
            self.heartbeats = frozenset()
        if was_down != self._is_down:
            self._back_at = self._clock() if was_down else self._back_at
            self._wake()


def _ask(probe: Probe) -> tuple[frozenset[str], Locks | None]:
    return probe() or frozenset(), getattr(probe, "locks", None)
