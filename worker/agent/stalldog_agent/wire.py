"""Our Redis keys and their values, format 1. docs/reference/formats.md describes them.

No key that a decision rests on has a TTL, since `volatile-lru` evicts those first. Times come from
Redis's own clock.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from .local_fault import Timings
from .values import Mode

DEFAULT_NAMESPACE = "stalldog"
_LONGEST_ID = 64


class Keys:
    def __init__(self, namespace: str) -> None:
        self.prefix = f"{namespace}:v1:"
        self.orders = self.prefix + "orders"
        self.leases = self.prefix + "leases"
        self.claims = self.prefix + "claims"
        self.clock = self.prefix + "clock"
        self.routes = self.prefix + "routes"
        self.limits = self.prefix + "limits"
        self.schedules = self.prefix + "schedules"
        self.nothing = self.prefix + "nothing"
        """Never set. To delete it is a write that costs nothing, and that only a master takes."""
        self.heartbeats = [self.leases, self.claims, self.clock]

    def farewell(self, boot_id: str) -> str:
        return f"{self.prefix}farewell:{boot_id}"


@dataclass(frozen=True)
class ModeLayer:
    mode: Mode
    for_s: float | None = None


@dataclass(frozen=True)
class Orders:
    """What the watchdog tells a replica. Durations count from when it was written."""

    modes: tuple[ModeLayer, ...]
    """Strongest first, so that a timed mode expires even if the watchdog has gone."""
    timings: Timings
    watchdog_alive_s: float
    may_exit: bool = True
    in_place: bool = False
    """An exit would end other programs too, so the process is to replace itself instead."""
    job_timeouts: dict[str, float] = field(default_factory=dict)
    watchdog_id: str | None = None
    """The replica repeats it in its answers, which shows that it hears this watchdog."""

    def mode_after(self, age_s: float) -> Mode:
        live = (layer.mode for layer in self.modes if layer.for_s is None or age_s < layer.for_s)
        return next(live, Mode.ALERT_ONLY)


@dataclass(frozen=True)
class Grant:
    """Leave for one process to exit."""

    for_s: float
    stop_grace_s: float | None = None
    failing: bool = False
    """It is for failing every job, which no process can know to be its own fault."""


def as_orders(value: Any) -> Orders:
    """From decoded JSON. Unknown fields are ignored; a wrong known one raises `ValueError`."""
    try:
        timings = {key: it for key, it in value["timings"].items() if key in vars(Timings())}
        modes, may_exit = value["modes"], value.get("may_exit", True)
        limits = value.get("job_timeouts", {}).items()
        if not (isinstance(modes, list) and isinstance(may_exit, bool)):
            raise TypeError
        return Orders(
            modes=tuple(ModeLayer(Mode(it["mode"]), _optional(it.get("for_s"))) for it in modes),
            timings=Timings(**{key: as_number(it) for key, it in timings.items()}),
            watchdog_alive_s=as_number(value["watchdog_alive_s"]),
            may_exit=may_exit,
            in_place=value.get("in_place") is True,
            job_timeouts={name: it for name, it in limits if as_number(it) > 0},
            watchdog_id=_as_id(value.get("watchdog_id")),
        )
    except (AttributeError, KeyError, TypeError):
        raise ValueError("these are no orders") from None


def as_grant(value: Any) -> Grant:
    if not isinstance(value, dict):
        raise ValueError("this is no grant")
    for_s, grace_s = as_number(value.get("for_s")), _optional(value.get("stop_grace_s"))
    return Grant(for_s, grace_s, value.get("failing") is True)


def as_number(value: Any) -> Any:
    if type(value) not in (int, float) or not abs(value) < math.inf:
        raise ValueError("a number is wanted")
    return value


def _optional(value: object) -> Any:
    return None if value is None else as_number(value)


def _as_id(value: object) -> str | None:
    """No decision rests on it, so a wrong one does not spoil the orders."""
    return value if isinstance(value, str) and len(value) <= _LONGEST_ID else None


def replica_field(replica_id: str) -> str:
    return f"replica:{replica_id}"


def service_field(service: str) -> str:
    return f"service:{service}"


def grant_field(boot_id: str) -> str:
    return f"grant:{boot_id}"


DEFAULT_FIELD = "default"
