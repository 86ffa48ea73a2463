"""Stored incidents, put together with what happened while each was open."""

import contextlib
import json
from typing import Any, NamedTuple

from ..decide.healing.heals import Heal
from ..decide.healing.news import cut_evidence
from ..decide.verdicts.tracks import FAULTS
from .database import Database
from .records import decodable

FAULT_KINDS = tuple(f"replica_{verdict}" for verdict in sorted(FAULTS))
_MOST_STEPS = 500
_MOST_HEALS = 50
_DURING = (
    "BETWEEN ?1 AND ?2 AND service = coalesce(?3, service) AND replica = coalesce(?4, replica)"
)
_DAMAGED = "Its stored record is damaged."


class _Row(NamedTuple):
    ref: str
    kind: str
    service: str | None
    replica: str | None
    opened_at: float
    resolved_at: float | None
    began_at: float | None
    lasted_s: float | None
    outcome: str | None
    ending: str | None
    body: bytes


class Incidents:
    def __init__(self, database: Database, last_round_at: float) -> None:
        self._read = database.read
        self._timestamp = database.clock.timestamp
        self._last_round_at = last_round_at

    def latest(
        self, since: float, service: str | None, most: int, *, with_heals: bool = False
    ) -> list[dict[str, Any]]:
        """Those that were open at any time since, newest first."""
        rows = self._rows(
            "coalesce(resolved_at >= ?, 1) AND (? IS NULL OR service = ?)",
            *(since, service, service, most),
        )
        listed = [self._brief(row) for row in rows]
        for row, incident in zip(rows, listed, strict=True):
            for name in ("health", "stacks", "logs"):
                incident["evidence"].pop(name, None)
            if with_heals:
                incident["heals"] = self._heals(self._scope(row), "NULL, NULL")
        return listed

    def in_full(self, id_prefix: str) -> list[dict[str, Any]]:
        """The latest two whose id begins so."""
        rows = self._rows("substr(ref, 1, ?) = ?", len(id_prefix), id_prefix, 2)
        return [self._with_story(row) for row in rows]

    def _rows(self, where: str, *parameters: object) -> list[_Row]:
        query = f"SELECT {', '.join(_Row._fields)} FROM incidents WHERE {where}"
        return [
            *map(_Row._make, self._read(f"{query} ORDER BY opened_at DESC LIMIT ?", *parameters))
        ]

    def _brief(self, row: _Row) -> dict[str, Any]:
        said = {"severity": "warning", "reason": row.kind, "text": _DAMAGED, "command": None}
        body, began_at = _object(row.body), row.began_at or row.opened_at
        lasted_s = row.lasted_s
        if lasted_s is None:
            lasted_s = (row.resolved_at or self._last_round_at) - began_at
        return {
            "id": row.ref,
            **{name: getattr(row, name) for name in ("kind", "service", "replica")},
            **{name: body.get(name, said[name]) for name in said},
            "evidence": body.get("evidence", {}),
            "began_at": self._timestamp(began_at),
            "opened_at": self._timestamp(row.opened_at),
            "resolved_at": row.resolved_at and self._timestamp(row.resolved_at),
            "lasted_s": round(lasted_s, 1),
            "ended": (row.outcome or "resolved") if row.resolved_at else "open",
            "ending": row.ending,
        }

    def _scope(self, row: _Row) -> tuple[object, ...]:
        """An alert that a heal failed, or that the watchdog gave up, comes after what led to it."""
        start = row.opened_at
        if row.service and row.kind not in FAULT_KINDS:
            [(start,)] = self._read(
                "SELECT coalesce(min(opened_at), ?1) FROM incidents"
                " WHERE opened_at <= ?1 AND coalesce(resolved_at >= ?1, 1) AND service = ?2"
                f" AND replica = coalesce(?3, replica) AND kind IN {FAULT_KINDS}",
                *(row.opened_at, row.service, row.replica),
            )
        return start, row.resolved_at or float("inf"), row.service, row.replica

    def _with_story(self, row: _Row) -> dict[str, Any]:
        incident, scope = self._brief(row), self._scope(row)
        steps = [(row.began_at, "first sign of the fault")] if row.began_at else []
        steps.append((row.opened_at, f"alert: {incident['text']}"))
        query = f"SELECT at, replica, text FROM steps WHERE at {_DURING} LIMIT {_MOST_STEPS}"
        found = self._read(query, *scope)
        steps += [(at, f"{replica}: {text}") for at, replica, text in found]
        if len(found) == _MOST_STEPS:
            steps.append((found[-1][0], f"only the first {_MOST_STEPS} steps are shown"))
        for at, verb, argument, who, why in self._read(
            "SELECT at, verb, coalesce(mode, replica), who, why FROM policy_changes"
            " WHERE at BETWEEN ?1 AND ?2"
            " AND coalesce(service = ?3, 1) AND coalesce(replica = ?4, 1)",
            *scope,
        ):
            command = " ".join(filter(None, [verb != "restart" and "policy", verb, argument]))
            steps.append((at, f"{who} ran: {command}" + (f" ({why})" if why else "")))
        heals = self._heals(scope, "health, logs")
        if len(heals) == _MOST_HEALS:
            steps.append((row.opened_at, f"only the last {_MOST_HEALS} heals are shown in full"))
        if row.resolved_at:
            steps.append((row.resolved_at, f"resolved: {row.ending}"))
        steps.sort(key=lambda step: step[0])
        timeline = [{"at": self._timestamp(at), "text": text} for at, text in steps]
        return incident | {"timeline": timeline, "heals": heals}

    def _heals(self, scope: tuple[object, ...], evidence: str) -> list[dict[str, Any]]:
        rows = self._read(
            f"SELECT replica, method, started_at, outcome, {evidence}, body FROM heals"
            f" WHERE started_at {_DURING} ORDER BY started_at DESC LIMIT {_MOST_HEALS}",
            *scope,
        )
        return [
            {
                "replica": replica,
                "method": method,
                "started_at": self._timestamp(started_at),
                "outcome": outcome,
                "stacks": answer.pop("stacks", []),
                "health": answer or None,
                "logs": logs,
                **_particulars(next(decodable([[body]], Heal), None)),
            }
            for replica, method, started_at, outcome, health, logs, body in reversed(rows)
            for answer in [_object(health)]
        ]


def _particulars(heal: Heal | None) -> dict[str, Any]:
    if heal is None:
        return {"by": "somebody", "ending": _DAMAGED, "cut": [], "more_cut": None}
    return {
        "by": heal.asked_by or ("the replica itself" if heal.alone else "the watchdog"),
        "ending": heal.ending,
        "cut": cut_evidence([heal]).get("cut", []),
        "more_cut": heal.cut.jobs.unlisted if heal.cut else None,
    }


def _object(body: bytes | None) -> dict[str, Any]:
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        return dict(json.loads(body or "{}"))
    return {}
