"""The history in figures: what a team needs in order to choose a mode."""

import json
import math
from collections import Counter, defaultdict

from msgspec import Struct, field

from ..decide.verdicts.paces import suggested_limit_s
from .database import Database
from .history import STUCK_AT
from .incidents import FAULT_KINDS
from .records import read_memory


class Durations(Struct, frozen=True):
    median: float
    p95: float
    longest: float
    total: float
    each: list[float]
    """Oldest first. One that is still open counts up to the last round."""


class TaskFigures(Struct, frozen=True):
    queue: str
    name: str
    longest_s: float
    suggested_timeout_s: int


class Figures(Struct):
    stalls: int = 0
    stalls_by_replica: dict[str, int] = {}
    stuck_at: dict[str, int] = {}
    """How many stalls and stuck jobs each line of code has had, the most first."""
    tasks: list[TaskFigures] = []
    lasted_s: Durations | None = None
    ended: dict[str, int] = {}
    alerts: dict[str, dict[str, int]] = {}
    """For each kind: how many `fired`, and how many are still `open`."""
    heals: dict[str, dict[str, int]] = {}
    """By method, then by outcome."""
    restarts_held_back: int = 0
    would: dict[str, dict[str, int]] = {}
    """For the stalls in alert-only: by mode, then by its method or its reason for having none."""


class Report(Struct):
    since: float
    """Where the period begins, or the history if that is shorter."""
    services: dict[str, Figures]
    shared: Figures = field(default_factory=Figures)
    """Only its alerts, which are about no one service."""


def read_report(database: Database, since: float, last_round_at: float) -> Report:
    figures: defaultdict[str | None, Figures] = defaultdict(Figures)
    stalls: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)
    watched = "SELECT DISTINCT service FROM spells WHERE ended_at IS NULL OR ended_at >= ?"
    figures.update({service: Figures() for (service,) in database.read(watched, since)})

    for service, kind, outcome, would, count, still_open in database.read(
        "SELECT service, kind, outcome, would, count(*), count(*) - count(resolved_at)"
        " FROM incidents WHERE opened_at >= ? GROUP BY service, kind, outcome, would",
        since,
    ):
        own = figures[service]
        _add(own.alerts.setdefault(kind, {"fired": 0, "open": 0}), fired=count, open=still_open)
        if kind in FAULT_KINDS:
            _add(own.ended, open=still_open, **{outcome or "unrecorded": count - still_open})
        for mode, deed in json.loads(would or "{}").items():
            if mode != "alert-only":
                _add(own.would.setdefault(mode, {}), **{deed: count})

    for service, replica, lasted_s in database.read(
        "SELECT service, replica, round(coalesce(lasted_s,"
        " coalesce(resolved_at, ?) - coalesce(began_at, opened_at)), 1)"
        f" FROM incidents WHERE opened_at >= ? AND kind IN {FAULT_KINDS}"
        " ORDER BY opened_at",
        *(last_round_at, since),
    ):
        stalls[service].append((replica, lasted_s))

    marked = "SELECT service, name, mark, began_at, ended_at FROM spells WHERE mark IS NOT NULL"
    for service, name, mark, began_at, ended_at in database.read(
        f"{marked} AND began_at >= ?", since
    ):
        if mark == "held_back":
            figures[service].restarts_held_back += 1
        else:
            stalls[service].append((name, round((ended_at or last_round_at) - began_at, 1)))
            _add(figures[service].ended, **{"grouped" if ended_at else "open": 1})

    for service, method, outcome, count in database.read(
        "SELECT service, method, coalesce(outcome, 'under_way'), count(*) FROM heals"
        " WHERE started_at >= ? GROUP BY 1, 2, 3",
        since,
    ):
        figures[service].heals.setdefault(method, {})[outcome] = count

    for service, step, count in database.read(
        "SELECT service, text, count(*) FROM steps WHERE at >= ? AND text LIKE ?"
        " GROUP BY 1, 2 ORDER BY 3 DESC, 2",
        *(since, STUCK_AT + "%"),
    ):
        figures[service].stuck_at[step.removeprefix(STUCK_AT)] = count

    for service, paces in read_memory(database).paces.items():
        if service in figures:
            figures[service].tasks = [
                TaskFigures(it.queue, it.name, it.longest_s, suggested_limit_s(it.longest_s))
                for it in sorted(paces.values(), key=lambda pace: -pace.longest_s)
            ]

    for service, rows in stalls.items():
        own = figures[service]
        own.stalls = len(rows)
        own.stalls_by_replica = dict(Counter(name for name, _ in rows).most_common())
        own.lasted_s = _durations([lasted_s for _, lasted_s in rows])

    [(first_at,)] = database.read(
        "SELECT min(at) FROM (SELECT min(began_at) AS at FROM spells"
        " UNION SELECT min(opened_at) FROM incidents)"
    )
    services = {name: figures[name] for name in sorted(filter(None, figures))}
    return Report(max(since, first_at or last_round_at), services, figures[None])


def _add(counts: dict[str, int], /, **more: int) -> None:
    for name, count in more.items():
        if count:
            counts[name] = counts.get(name, 0) + count


def _durations(each: list[float]) -> Durations:
    ranked = sorted(each)
    median = round((ranked[len(ranked) // 2] + ranked[(len(ranked) - 1) // 2]) / 2, 1)
    p95 = ranked[math.ceil(0.95 * len(ranked)) - 1]
    return Durations(median, p95, ranked[-1], round(sum(each), 1), each)
