"""The base class of every adapter."""

from __future__ import annotations

import math
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .. import log
from ..contract import WaitList
from ..monitor.meter import Meter
from ..text import clean, describe
from .arguments import Checks, as_checks
from .broker import Broker


class Library(NamedTuple):
    name: str
    least: tuple[int, int]
    """The oldest version that is known to give the fetch signal."""

    def lacks(self, what: str) -> str:
        version = str(getattr(sys.modules.get(self.name.lower()), "__version__", ""))
        installed = f"{self.name} {version}" if version else f"this {self.name}"
        needed = f"{self.name} {self.least[0]}.{self.least[1]} or later"
        if tuple(map(int, re.findall(r"\d+", version))) >= self.least:
            needed += ", up to the newest in docs/tested.md"
        return f"{installed} lacks {what}; the signal needs {needed}"


class Watched:
    """One fetch loop. A subclass feeds `meter`, and keeps the flags true to its library."""

    library: Library | None = None

    def __init__(self, queues: Iterable[str], concurrency: int, checks: Checks | None) -> None:
        name = clean(",".join(queues), 256) or "none"
        self.meter = Meter(name, concurrency=concurrency, fetch_every_s=None)
        self.checks = as_checks(checks)
        self.fetch_every_s: float | None = None
        self.back_off_s = 0.0
        """The longest that the library sleeps before it tries a lost connection again."""
        self.started = True
        self.closing = False
        self.closed = False
        self.tells_when_closed = False
        """If so, a close that hangs can be told from one that has ended."""
        self.crashed = False
        """It has closed for an error, even if its library then exits with code 0."""
        self.stop_grace_s = self.stall_after_s = math.inf
        self.told_to_stop = False
        """By somebody else, also in the middle of our own drain."""
        self.led_by_parent = False
        """Its exit makes the parent process stop all of the others."""
        self.broker: Broker | None = None
        self.fetch_error: Exception | None = None
        """What the queue now answers to a fetch, if that is an error."""
        self._troubled_at = self._connected_at = -math.inf
        self._no_signal: str | None = None
        self._closing_since: float | None = None
        """Or since its last job, if that is later."""

    @property
    def watching(self) -> bool:
        """False if the agent could not start. A wrapper must then change nothing."""
        return self.meter.memory is not None

    def look(self) -> None:
        """Copy facts from the library, off its own thread and so at no cost for each job."""

    def drain(self) -> None:
        """Begin the library's own shutdown, and return."""
        raise NotImplementedError

    def wait_lists(self, client: Any) -> Iterable[WaitList]:
        """`client` is the probe's own: a `Batch` for Redis, or a `RabbitLink`.

        Put the questions to a batch at once, and take the answers only as the result is iterated.
        One call to Redis then serves all loops.
        """
        return ()

    def put_back(self) -> None:
        """The process is about to exit, and its library may still hold what it prefetched."""

    def end_children(self) -> None:
        """The process is about to exit, with no more cleaning up."""

    def troubled(self) -> None:
        """The connection has failed, so the library may now be sleeping on purpose."""
        self._troubled_at = time.monotonic()

    def was_troubled_since(self, moment: float) -> bool:
        return self._troubled_at >= moment

    def was_connected(self, at: float) -> None:
        """All of the library ran at that time, so it sleeps for no earlier failure."""
        self._connected_at = at

    @contextmanager
    def hook(self) -> Iterator[None]:
        """Around our part of a call that the library makes. An error costs only the signal."""
        try:
            yield
        except Exception as error:
            self.hook_failed(error)

    def hook_failed(self, error: Exception) -> None:
        """For a call that each job makes, where `hook` would cost more than all the rest."""
        self.lacks(f"a hook ({describe(error)})")

    def lacks(self, what: str) -> None:
        self.give_no_signal(self.library.lacks(what) if self.library else f"it lacks {what}")

    def give_no_signal(self, why: str, *, warn: bool = True) -> None:
        """For good. `why` also says what would give the signal."""
        if not self._no_signal:
            self._no_signal = self.meter.no_signal = why
            if warn:
                self._warn(why)

    def _warn(self, why: str) -> None:
        line = "stalldog: %s gives no fetch signal, so it is never healed for silence: %s"
        log.warning(line, self.meter.queue, why)

    def _why_unprobed(self) -> str | None:
        if not (self.broker and self.broker.probe.misconfigured) or "broker" in self.checks:
            return None
        return cannot_probe(self.broker.probe.why_misconfigured)

    def update(self) -> None:
        with self.hook():
            self.look()
        reading = self.broker.probe.read() if self.broker else None
        if reading and reading.last_down_age_s is not None:
            self._troubled_at = max(self._troubled_at, time.monotonic() - reading.last_down_age_s)
            self.started = True  # What is left of its start-up is a back-off like any other.
        if self.closing:
            self._excuse_closing()
        else:
            self._closing_since = None
        unprobed = self._why_unprobed()
        if unprobed and not self.meter.no_signal:
            self._warn(unprobed)
        self.meter.no_signal = self._no_signal or unprobed
        if self.meter.no_signal or self.fetch_every_s is None:
            self.meter.fetch_every_s = None
        else:
            failed_at = self._troubled_at if self._troubled_at > self._connected_at else -math.inf
            backing_off = self.meter.quiet_since < failed_at + self.back_off_s
            self.meter.fetch_every_s = self.fetch_every_s + (self.back_off_s if backing_off else 0)

    def _excuse_closing(self) -> None:
        meter, now = self.meter, time.monotonic()
        meter.turns_every_s = None
        meter.unstarted(0, None)
        if self._closing_since is None or meter.has_time_left(self.stall_after_s, untimed=True):
            self._closing_since = now
        lasted_s = now - self._closing_since
        if self.closed:
            meter.pause("closed")
            if self.crashed:  # The app has had time to exit, or to start it again.
                meter.running = lasted_s < meter.start_grace_s
        elif not self.tells_when_closed:
            meter.pause("closing")
        elif lasted_s < self.stop_grace_s:
            meter.pause("closing", self.stop_grace_s - lasted_s)


def cannot_probe(error: str) -> str:
    return f"its broker cannot be probed ({error}); the signal needs that to be corrected"
