"""Incidents in the words of somebody who tells of the night: what, what was done, how it ended."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from stalldog_agent.text import clean

from ...status import OpenAlert
from ...store.incidents import FAULT_KINDS
from ...text import counted, listed, natural

Told = dict[str, Any]

_NOUNS = {
    "replica_stalled": "stall",
    "replica_frozen": "frozen replica",
    "replica_isolated": "isolated replica",
    "replica_failing": "failing replica",
    "replica_unobservable": "unjudged replica",
    "job_stuck": "stuck job",
    "heal_failed": "failed heal",
    "dependency_down": "outage",
}
_ABOUT_HEALS = (*FAULT_KINDS, "heal_failed", "gave_up", "heals_blocked", "fleet_stalled")
_RESULTS = {
    None: "is under way",
    "cured": "cured it",
    "failed": "did not help",
    "lost": "brought no new process",
    "declined": "did not end its process",
    "refused": "could not be made",
    "overtaken": "was overtaken by an operator",
}
_ENDINGS = {
    "open": "Still open",
    "healed_by_self_exit": "Cured",
    "healed_by_restart": "Cured",
    "restarted_by_hand": "Restarted by hand",
    "restarted_by_engine": "Restarted by the engine",
    "recovered": "Recovered by itself",
    "grouped": "Became part of a wider stall",
    "gone": "Removed",
    "stopped": "Stopped",
}
_ONE_CARD = 3
"""So many alerts of a kind, or more."""
_TOGETHER_S = 120.0
_NAMED = 3


def story(incident: Told) -> Told:
    """Of an incident with its heals, as the store gives it."""
    evidence, kind = incident["evidence"], incident["kind"]
    about = incident["replica"] or evidence.get("dependency") or evidence.get("queue")
    heals = [it for it in incident["heals"] if it["outcome"] != "cancelled"]
    heals = heals if kind in _ABOUT_HEALS or incident["replica"] else []
    cut = sum(len(heal["cut"]) + (heal["more_cut"] or 0) for heal in heals)
    kept = ("id", "kind", "severity", "service", "began_at", "resolved_at", "lasted_s")
    return {name: incident[name] for name in kept} | {
        "title": _title(kind, about or incident["service"]),
        "what": _first_sentence(incident["text"]),
        "line": evidence.get("line"),
        "done": _done(heals, incident),
        "cut": f"{counted(cut, 'job')} cut or stranded." if cut else None,
        "end": _ENDINGS.get(incident["ended"], "Over"),
    }


def bursts(stories: Sequence[Told]) -> list[Told]:
    """Newest first, as they come. Many of a kind that began together are one entry."""
    groups: list[list[Told]] = []
    last_of: dict[str, list[Told]] = {}
    for told in stories:
        group = last_of.get(told["kind"])
        if group is None or _began(group[-1]) - _began(told) > _TOGETHER_S:
            groups.append(group := [])
            last_of[told["kind"]] = group
        group.append(told)
    entries = [entry for group in groups for entry in _as_one(group)]
    return sorted(
        entries, key=lambda entry: (not entry["resolved_at"], _began(entry)), reverse=True
    )


def cards(alerts: Iterable[OpenAlert]) -> list[Told]:
    """The open alerts, critical ones first."""
    found: list[Told] = []
    for kind, same in groupby(sorted(alerts, key=_by_kind_and_name), key=lambda it: it.kind):
        members: list[Told] = [
            {"title": _title(kind, alert.replica or alert.service), "alert": alert}
            for alert in same
        ]
        if len(members) < _ONE_CARD:
            found += [{"title": member["title"], "members": [member]} for member in members]
        else:
            services = [member["alert"].service for member in members]
            found.append({"title": _title_of_many(kind, services), "members": members})
    for card in found:
        card["severity"] = min(member["alert"].severity for member in card["members"])
    return sorted(found, key=lambda card: card["severity"])


def _by_kind_and_name(alert: OpenAlert) -> tuple[object, ...]:
    return alert.kind, natural(alert.service or ""), natural(alert.replica or "")


def _began(told: Told) -> float:
    return datetime.fromisoformat(told["began_at"]).timestamp()


def _as_one(group: list[Told]) -> list[Told]:
    if len(group) < _ONE_CARD:
        return group
    first, ends = min(group, key=_began), sorted(told["end"] for told in group)
    whole = {
        "id": first["id"],
        "title": _title_of_many(first["kind"], [told["service"] for told in group]),
        "severity": min(told["severity"] for told in group),
        "began_at": first["began_at"],
        "resolved_at": min(told["resolved_at"] or "" for told in group) or None,
        "lasted_s": max(_began(told) + told["lasted_s"] for told in group) - _began(first),
        "end": ", ".join(f"{len([*same])} {end.lower()}" for end, same in groupby(ends)),
        "members": sorted(group, key=lambda told: natural(told["title"])),
    }
    return [whole]


def _title(kind: str, about: str | None) -> str:
    noun = _NOUNS.get(kind, kind.replace("_", " ")).capitalize()
    return f"{noun}: {clean(about)}" if about else noun


def _title_of_many(kind: str, services: Sequence[str | None]) -> str:
    many = counted(len(services), _NOUNS.get(kind, f"{kind.replace('_', ' ')} alert"))
    names = sorted({clean(service) for service in services if service}, key=natural)
    return f"{many}: {listed(names, _NAMED)}" if names else many


def _first_sentence(text: str) -> str:
    """An error that it quotes in brackets may have sentences of its own."""
    return re.split(r"(?<=\.) (?![^(]*\))", text, maxsplit=1)[0]


def _done(heals: Sequence[Told], incident: Told) -> str | None:
    if not heals:
        if incident["evidence"].get("not_healed") == "alert_only":
            return "No heal was made: the mode was alert-only."
        if incident["kind"] == "dependency_down":
            return "Heals of the replicas that need it were held back."
        return "No heal was made." if incident["kind"] in _ABOUT_HEALS else None
    deeds = []
    for (method, by, outcome), same in groupby(
        heals, key=lambda heal: (heal["method"], heal["by"], heal["outcome"])
    ):
        count, granted = len([*same]), method == "self-exit" and by == "the watchdog"
        deed = (
            f"a {method} {'granted by' if granted else 'by'} {by} {_RESULTS.get(outcome, outcome)}"
        )
        deeds.append(deed + (f" ({count} times)" if count > 1 else ""))
    return "A" + ", then ".join(deeds)[1:] + "."
