"""What the page shows. Times are seconds before now, so the browser's clock does not matter."""

from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import astuple

from stalldog_agent.text import clean

from ...decide.policy import Change, Policy
from ...decide.verdicts.tracks import FAULTS, WELL
from ...status import Status
from ...store import records
from ...store.database import Database, StoreError

_MOST_ROWS = 200
_MOST_MARKS = 5000
_SHOWN: tuple[str, ...] = ("verdict", "text", "action", "mode", "mode_source")
_SHOWN += ("in_flight", "concurrency", "last_job_taken_age_s")

Row = dict[str, Any]


def view(status: Status | None, state: Path, window_s: float) -> dict[str, Any]:
    if status is None:
        return {"active": False}
    changes: tuple[Change, ...] = ()
    history: defaultdict[tuple[str | None, str], Row] = defaultdict(_no_history)
    with closing(Database(state, patience_s=1)) as database:
        with suppress(StoreError):  # An alert says so, and the present is still worth showing.
            changes = records.read_policy_changes(database)
            _read_history(database, history, database.clock(), window_s)
        now = database.clock()

    layer = Policy(configured=status.configured_mode, changes=changes).layers(now, None)[0]
    dependencies = [
        {"name": clean(name), "verdict": verdict, "text": clean(detail or "")} | history[None, name]
        for name, verdict, detail in map(astuple, status.dependencies)
    ]
    rows = _replicas(status, history)
    shown = sorted(rows, key=_least_interesting_last)[:_MOST_ROWS]
    shown.sort(key=lambda row: (row["service"], row["verdict"] == "gone", row["name"]))
    return {
        "active": True,
        "age_s": max(0.0, now - status.at),
        "interval_s": status.interval_s,
        "window_s": window_s,
        "mode": {
            "name": layer.mode,
            "source": layer.source,
            "who": layer.change and layer.change.who,
            "why": layer.change and layer.change.why,
            "left_s": layer.until and layer.until - now,
        },
        "alerts": status.alerts[:_MOST_ROWS],
        "receivers": [receiver for receiver in status.receivers if receiver.problem],
        "dependencies": dependencies,
        "replicas": shown,
        "verdicts": [replica.verdict for replica in status.replicas],
        "faults": sorted(FAULTS),
        "well": sorted(WELL),
        "left_out": len(rows) - len(shown),
    }


def _no_history() -> Row:
    return {"spells": [], "heals": []}


def _read_history(
    database: Database, history: dict[tuple[str | None, str], Row], now: float, window_s: float
) -> None:
    spells = database.read(
        "SELECT service, name, state, text, began_at, ended_at FROM spells"
        " WHERE ended_at IS NULL OR ended_at > ? ORDER BY ended_at IS NULL DESC, id DESC LIMIT ?",
        *(now - window_s, _MOST_MARKS),
    )
    for service, name, state, text, began_at, ended_at in reversed(spells):
        until_s = None if ended_at is None else round(now - ended_at, 1)
        from_s = round(now - began_at, 1)
        spell = {"state": state, "text": text, "from_s": from_s, "until_s": until_s}
        history[service, name]["spells"].append(spell)
    for service, name, method, outcome, at in database.read(
        "SELECT service, replica, method, outcome, started_at FROM heals WHERE started_at > ?"
        " AND outcome IS NOT 'cancelled' ORDER BY started_at DESC LIMIT ?",
        *(now - window_s, _MOST_MARKS),
    ):
        heal = {"method": method, "outcome": outcome, "ago_s": round(now - at, 1)}
        history[service, name]["heals"].append(heal)


def _replicas(status: Status, history: dict[tuple[str | None, str], Row]) -> list[Row]:
    rows = [
        {"service": clean(replica.service), "name": clean(replica.replica)}
        | {name: getattr(replica, name) for name in _SHOWN}
        | history.pop((replica.service, replica.replica), _no_history())
        for replica in status.replicas
    ]
    # One that has gone keeps its row only if something happened to it.
    return rows + [
        {"service": clean(service), "name": clean(name), "verdict": "gone", "text": "", **past}
        for (service, name), past in history.items()
        if service and _eventful(past)
    ]


def _eventful(row: Row) -> bool:
    return bool(row["heals"]) or any(spell["state"] in FAULTS for spell in row["spells"])


def _least_interesting_last(row: Row) -> tuple[bool, bool, bool]:
    return row["verdict"] not in FAULTS, row["verdict"] != "unobservable", not _eventful(row)
