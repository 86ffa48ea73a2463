"""What the page shows. It has the watchdog's time, so the browser's clock does not matter."""

import time
from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict

from stalldog_agent.text import clean, redact

from ...config import Config
from ...decide.verdicts.doubts import DOUBTS
from ...decide.verdicts.tracks import FAULTS, WELL
from ...status import Status
from ...store.database import Database, StoreError
from ...store.incidents import Incidents
from ...text import counted, natural, span
from ..access import is_exposed
from .headline import headline
from .stories import bursts, cards, story
from .timeline import Past, Timeline, read_timeline

_MOST_ROWS = 200
_MOST_INCIDENTS = 200
_SHOWN: tuple[str, ...] = ("verdict", "condition", "text", "action", "mode", "mode_source")
_SHOWN += ("in_flight", "concurrency", "last_job_taken_age_s", "waiting", "oldest_job_s")
_WORST_FIRST = ({*FAULTS, "crashing"}, {*DOUBTS, "unobservable"})

Row = dict[str, Any]


def build_view(
    status: Status, database: Database, window_s: float, config: Config, incident: str | None
) -> dict[str, Any]:
    timeline, stored, found, notes = Timeline({}, [], None, window_s), None, None, []
    try:
        incidents = Incidents(database, status.at)
        database.read("SELECT 1")  # It sets the clock.
        now = database.clock()
        if incident is None:
            timeline = read_timeline(database, now, status.at, window_s)
            stored = incidents.latest(now - window_s, None, _MOST_INCIDENTS + 1, with_heals=True)
        else:
            found = next((it for it in incidents.in_full(incident) if it["id"] == incident), None)
    except StoreError as error:  # The present is still worth showing.
        notes.append(f"The history cannot be read: {error}.")
    now, (text, tone), mode = database.clock(), headline(status), status.modes[0]

    rows = [*_dependencies(status, timeline), *_replicas(status, timeline)]
    gone = [row for row in rows if row["verdict"] == "gone" and not row["summary"]]
    rows = sorted((row for row in rows if row["verdict"] != "gone" or row["summary"]), key=_order)
    replicas = [row for row in rows if row["service"]]
    left_out = max(0, len(replicas) - _MOST_ROWS)
    notes += _omissions(timeline, window_s, config.retention_s, status.cli, left_out, len(gone))
    if stored and len(stored) > _MOST_INCIDENTS:
        more = f"{status.cli} incidents --limit 10000"
        notes.append(f"Only the latest {_MOST_INCIDENTS} incidents are listed. For all: {more}")
    return {
        "active": True,
        "unix_s": time.time(),
        "age_s": max(0.0, now - status.at),
        "interval_s": status.interval_s,
        "window_s": window_s,
        "headline": {"text": clean(text), "tone": tone},
        "cli": status.cli,
        "mode": asdict(mode) | {"name": mode.mode},
        "modes": status.modes,
        "alerts": status.alerts[:_MOST_ROWS],
        "cards": cards(status.alerts),
        "receivers": [receiver for receiver in status.receivers if receiver.problem],
        "incidents": stored and bursts([story(it) for it in stored[:_MOST_INCIDENTS]]),
        "incident": found and _in_full(found, config, status.cli),
        "dependencies": [row for row in rows if not row["service"]],
        "replicas": replicas[:_MOST_ROWS],
        "unwatched": timeline.unwatched,
        "watched_s": min(window_s, timeline.first_s)
        - sum(it.lasted_s for it in timeline.unwatched),
        "verdicts": [replica.verdict for replica in status.replicas],
        "faults": sorted(FAULTS),
        "doubts": sorted(DOUBTS),
        "well": sorted(WELL),
        "left_out": left_out,
        "notes": notes,
    }


def _in_full(incident: Row, config: Config, cli: str) -> Row:
    """An app's log may hold its users' data, so a page that anybody may reach does not have it."""
    withheld = f"This page has no token, so it shows no log. See: {cli} incidents {incident['id']}"
    for part in incident["evidence"], *incident["heals"]:
        if part.get("logs"):
            part["logs"] = withheld if is_exposed(config) else redact(part["logs"])
    return incident | {"story": story(incident)}


def _row(service: str | None, name: str, past: Past | None, **present: object) -> Row:
    past = past or Past()
    who = {"service": service and clean(service), "name": clean(name), "summary": past.summary}
    return {"condition": present["verdict"], "text": "", **who, **present, **to_builtins(past)}


def _dependencies(status: Status, timeline: Timeline) -> Iterator[Row]:
    for it in status.dependencies:
        past = timeline.pasts.pop((None, it.name), None)
        yield _row(None, it.name, past, verdict=it.state, text=clean(it.detail or ""))


def _replicas(status: Status, timeline: Timeline) -> Iterator[Row]:
    """And then whatever has a past and has gone."""
    for it in status.replicas:
        past = timeline.pasts.pop((it.service, it.replica), None)
        yield _row(it.service, it.replica, past, **{name: getattr(it, name) for name in _SHOWN})
    for (service, name), past in timeline.pasts.items():
        yield _row(service, name, past, verdict="gone")


def _order(row: Row) -> tuple[object, ...]:
    trouble = [row["condition"] not in conditions for conditions in _WORST_FIRST]
    quiet = row["condition"] in (*WELL, "up", "gone", "ignored")
    return *trouble, quiet, not row["summary"], natural(row["service"] or ""), natural(row["name"])


def _omissions(
    timeline: Timeline, window_s: float, retention_s: float, cli: str, left_out: int, gone: int
) -> Iterator[str]:
    if timeline.cut_s:
        yield (
            f"There are too many changes to draw, so the timeline has only the last "
            f"{span(timeline.cut_s)}. The incidents before that are still listed."
        )
    if retention_s < window_s:
        yield f"History is kept for only {span(retention_s)}, by the setting retention."
    if left_out:
        yield f"Not shown: {counted(left_out, 'replica')} with the least trouble. See: {cli} status"
    if gone:
        yield f"Not shown: {counted(gone, 'replica')} that had no trouble and went away."
