"""What a benchmark finds, and whether that meets its target."""

import statistics
from collections.abc import Sequence

from msgspec import Struct


class AtMost(Struct, frozen=True, tag="at_most"):
    limit: float
    every_run: bool = False
    """Judge the worst run, not the median."""


class Ahead(Struct, frozen=True, tag="ahead"):
    """Our median is better than each of these peers', by at least this factor."""

    of: tuple[str, ...]
    times: float = 1


class Row(Struct, frozen=True, kw_only=True):
    """One line of the table. It keeps the value of every run."""

    what: str
    unit: str
    digits: int = 1
    ours: list[float]
    peers: dict[str, list[float]] = {}
    also: dict[str, list[float]] = {}
    """Figures of the same runs that the table leaves out."""
    targets: tuple[AtMost | Ahead, ...] = ()
    more_is_better: bool = False
    watched: float | None = None
    """How long a run waited. A value this large says that the event never came."""

    def meets(self, target: AtMost | Ahead) -> bool:
        ours = statistics.median(self.ours)
        if self.watched is not None and ours >= self.watched:
            return False
        if isinstance(target, AtMost):
            return (max(self.ours) if target.every_run else ours) <= target.limit
        for name in target.of:
            theirs = statistics.median(self.peers[name])
            high, low = (ours, theirs) if self.more_is_better else (theirs, ours)
            if high <= low or high < target.times * low:
                return False
        return True

    def number(self, value: float) -> str:
        if self.watched is not None and value >= self.watched:
            return f"over {self.watched:,.0f}"
        return f"{value:,.{self.digits}f}"

    def median(self, values: Sequence[float]) -> str:
        return f"{self.number(statistics.median(values))} {self.unit}".strip()

    def figure(self, values: Sequence[float]) -> str:
        low, high = self.number(min(values)), self.number(max(values))
        return self.median(values) + ("" if low == high else f" ({low} to {high})")

    def aim(self, target: AtMost | Ahead) -> str:
        if isinstance(target, AtMost):
            limit = f"{target.limit:g} {self.unit}".strip()
            return limit + (" in every run" if target.every_run and len(self.ours) > 1 else "")
        peers = ", ".join(target.of)
        return f"ahead of {peers}" if target.times == 1 else f"{target.times:g} times {peers}"


class Section(Struct, frozen=True, kw_only=True):
    """The rows of one benchmark, and the conditions under which it ran."""

    rows: list[Row]
    date: str
    machine: str
    load: float
    """The load average of the minute before the command began."""
    smoke: bool = False


class Results(Struct, frozen=True):
    version: int = 1
    sections: dict[str, Section] = {}
