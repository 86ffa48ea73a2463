"""Stored incidents, put together with what happened while each was open."""

import json
from typing import Any

import msgspec

from ..decide.healing.heals import Heal
from ..decide.healing.news import cut_evidence
from .database import Database

_COLUMNS = "ref, opened_at, resolved_at, began_at, lasted_s, outcome, ending, body"
_MOST_STEPS = 500
_MOST_HEALS = 10


class Incidents:
    def __init__(self, database: Database, last_round_at: float) -> None:
        self._read = database.read
        self._timestamp = database.clock.timestamp
        self._last_round_at = last_round_at

    def latest(self, since: float, service: str | None, most: int) -> list[dict[str, Any]]:
        """Newest first. One that is open is listed however old it is."""
        rows = self._read(
            f"SELECT {_COLUMNS} FROM incidents WHERE (opened_at >= ? OR resolved_at IS NULL)"
            " AND (? IS NULL OR service = ?) ORDER BY opened_at DESC LIMIT ?",
            *(since, service, service, most),
        )
        listed = [self._brief(*row) for row in rows]
        for incident in listed:
            for name in ("health", "stacks", "logs"):
                incident["evidence"].pop(name, None)
        return listed

    def in_full(self, id_prefix: str) -> list[dict[str, Any]]:
        """The latest two whose id begins so."""
        rows = self._read(
            f"SELECT {_COLUMNS} FROM incidents WHERE substr(ref, 1, ?) = ?"
            " ORDER BY opened_at DESC LIMIT 2",
            *(len(id_prefix), id_prefix),
        )
        return [self._with_story(row) for row in rows]

    def _brief(self, *row: Any) -> dict[str, Any]:
        ref, opened_at, resolved_at, began_at, lasted_s, outcome, ending, body = row
        incident = json.loads(body)
        if lasted_s is None:
            lasted_s = (resolved_at or self._last_round_at) - (began_at or opened_at)
        return {
            "id": ref,
            **{name: incident[name] for name in ("kind", "severity", "service", "replica")},
            **{name: incident[name] for name in ("reason", "text", "command", "evidence")},
            "opened_at": self._timestamp(opened_at),
            "resolved_at": resolved_at and self._timestamp(resolved_at),
            "lasted_s": round(lasted_s, 1),
            "ended": (outcome or "resolved") if resolved_at else "open",
            "ending": ending,
        }

    def _with_story(self, row: tuple[Any, ...]) -> dict[str, Any]:
        incident, (_, opened_at, resolved_at, began_at, *_) = self._brief(*row), row
        # An alert that a heal failed, or that the watchdog gave up, comes after what led to it.
        [(start,)] = self._read(
            "SELECT coalesce(min(opened_at), ?1) FROM incidents WHERE key LIKE 'fault:%'"
            " AND service = ?2 AND replica = coalesce(?3, replica)"
            " AND ?1 BETWEEN opened_at AND coalesce(resolved_at, ?1)",
            *(opened_at, incident["service"], incident["replica"]),
        )
        scope = (start, resolved_at or float("inf"), incident["service"], incident["replica"])
        during = "BETWEEN ?1 AND ?2 AND service = coalesce(?3, service)"
        during += " AND replica = coalesce(?4, replica)"

        steps = [(began_at, "first sign of the fault")] if began_at else []
        steps.append((opened_at, f"alert: {incident['text']}"))
        query = f"SELECT at, replica, text FROM steps WHERE at {during} LIMIT {_MOST_STEPS}"
        steps += [(at, f"{replica}: {text}") for at, replica, text in self._read(query, *scope)]
        for at, verb, argument, who, why in self._read(
            "SELECT at, verb, coalesce(mode, replica), who, why FROM policy_changes"
            " WHERE at BETWEEN ?1 AND ?2"
            " AND coalesce(service = ?3, 1) AND coalesce(replica = ?4, 1)",
            *scope,
        ):
            command = " ".join(filter(None, [verb != "restart" and "policy", verb, argument]))
            steps.append((at, f"{who} ran: {command}" + (f" ({why})" if why else "")))
        if resolved_at:
            steps.append((resolved_at, f"resolved: {incident['ending']}"))
        steps.sort(key=lambda step: step[0])

        heals = self._read(
            "SELECT replica, method, started_at, outcome, health, logs, body FROM heals"
            f" WHERE started_at {during} ORDER BY started_at LIMIT {_MOST_HEALS}",
            *scope,
        )
        return incident | {
            "timeline": [{"at": self._timestamp(at), "text": text} for at, text in steps],
            "heals": [
                {
                    "replica": replica,
                    "method": method,
                    "started_at": self._timestamp(started_at),
                    "outcome": outcome,
                    "stacks": answer.pop("stacks", []),
                    "health": answer or None,
                    "logs": logs,
                    "cut": cut_evidence([msgspec.json.decode(body, type=Heal)]).get("cut", []),
                }
                for replica, method, started_at, outcome, health, logs, body in heals
                for answer in [json.loads(health or "{}")]
            ],
        }
