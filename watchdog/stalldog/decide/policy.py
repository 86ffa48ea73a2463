"""Which mode is in force for a replica, and where it comes from."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from stalldog_agent.values import Mode

from .facts import LONG_AGO

Verb = Literal["set", "clear", "reset", "restart"]
_REQUEST_KEPT_S = 60.0


class Change(Struct, frozen=True, kw_only=True):
    """One command of an operator's."""

    verb: Verb
    service: str | None
    """None stands for all services."""
    replica: str | None = None
    """The name of the one to restart."""
    mode: Mode | None = None
    at: float
    until: float | None = None
    who: str = ""
    why: str = ""


def in_force(changes: Sequence[Change], now: float) -> tuple[Change, ...]:
    """Those that can still have an effect, oldest first as they come."""
    kept, was_reset = [], set[str | None]()
    decided_until: dict[str | None, float] = {}
    for change in reversed(changes):
        if change.verb == "restart":
            counts = now - change.at < _REQUEST_KEPT_S
        elif change.verb == "reset":
            counts = change.service not in was_reset
            was_reset.add(change.service)
        else:
            until, later = change.until or math.inf, decided_until.get(change.service, now)
            counts = change.verb == "set" and until > later
            decided_until[change.service] = max(until, later)
        if counts:
            kept.append(change)
    return tuple(reversed(kept))


class Layer(Struct, frozen=True):
    mode: Mode
    source: str
    change: Change | None = None

    @property
    def until(self) -> float | None:
        return self.change.until if self.change else None


class Policy(Struct, frozen=True, kw_only=True):
    configured: Mode = Mode.ALERT_ONLY
    configured_for: dict[str, Mode] = {}
    changes: tuple[Change, ...] = ()
    """Oldest first."""

    def layers(self, now: float, service: str | None, label: Mode | None = None) -> list[Layer]:
        """The mode in force, then each that takes over when the one before it expires."""
        layers: list[Layer] = []
        for layer in self._strongest_first(service, label):
            if layer.until is None:
                return [*layers, layer]
            if now < layer.until:
                layers.append(layer)
        raise AssertionError("the configured mode never expires")

    def reset_at(self, service: str, *, by_name: bool = False) -> float:
        scopes = (service,) if by_name else (None, service)
        resets = (c.at for c in self.changes if c.verb == "reset" and c.service in scopes)
        return max(resets, default=LONG_AGO)

    def _strongest_first(self, service: str | None, label: Mode | None) -> Iterator[Layer]:
        if service is not None:
            yield from self._set_for(service, "policy set for the service")
        yield from self._set_for(None, "policy set for all")
        if label:
            yield Layer(label, "label")
        yield Layer(self.configured_for.get(service or "", self.configured), "configuration")

    def _set_for(self, service: str | None, source: str) -> Iterator[Layer]:
        for change in reversed(self.changes):
            if change.service == service and change.verb == "clear":
                return
            if change.service == service and change.mode:
                yield Layer(change.mode, source, change)
