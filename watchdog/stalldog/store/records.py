"""What is read from and written to each table."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Connection
from typing import Any, TypeVar

import msgspec
from msgspec.json import encode
from msgspec.structs import asdict, replace

from stalldog_agent.contract import Health
from stalldog_agent.stacks import Stacks
from stalldog_agent.text import describe

from ..decide.alerts.incidents import Alert
from ..decide.facts import ServiceLimits
from ..decide.healing.heals import Heal
from ..decide.policy import Change
from ..decide.round import Decision, Memory
from ..decide.verdicts.rules import Case
from ..status import Status
from .database import Database, StoreError

T = TypeVar("T")
SNAPSHOTS: dict[str, Any] = {"status": Status, "cases": list[Case], "limits": ServiceLimits}
SNAPSHOTS |= {"memory": Memory}
_UNREADABLE = (ValueError, TypeError, RecursionError)


class Damaged(StoreError):
    """The database is sound, and something in it is not."""


def read_snapshot(database: Database, name: str) -> Any:
    rows = database.read("SELECT CAST(body AS BLOB) FROM snapshots WHERE name = ?", name)
    try:
        return msgspec.json.decode(rows[0][0], type=SNAPSHOTS[name]) if rows else None
    except _UNREADABLE as error:
        what = f"The snapshot '{name}' in {database.path}"
        raise Damaged(
            f"{what} is damaged, or is from a newer release ({describe(error)})"
        ) from None


def read_memory(database: Database) -> Memory:
    return read_snapshot(database, "memory") or Memory()


def read_status(database: Database) -> Status | None:
    status: Status | None = read_snapshot(database, "status")
    return status


def read_cases(database: Database) -> list[Case]:
    return read_snapshot(database, "cases") or []


def set_aside(connection: Connection, names: Iterable[str]) -> None:
    """The last damaged one of each name is kept, for whoever wants to know what happened."""
    rename = "UPDATE OR REPLACE snapshots SET name = 'damaged ' || name WHERE name = ?"
    connection.executemany(rename, ([name] for name in names))


def decodable(rows: Iterable[Sequence[Any]], kind: type[T]) -> Iterator[T]:
    """Each row's body, but for those that are damaged or from a newer release."""
    for (body,) in rows:
        with contextlib.suppress(*_UNREADABLE):
            yield msgspec.json.decode(body, type=kind)


def write_snapshots(connection: Connection, decision: Decision, status: Status) -> None:
    cases = [  # An endpoint's URL may hold a password.
        replace(diagnosis.case, replica=replace(diagnosis.replica, endpoint=None))
        for diagnosis in decision.diagnoses.values()
    ]
    bodies = {"memory": decision.memory, "status": status, "cases": cases}
    for name, body in (bodies | {"limits": decision.limits}).items():
        insert = "INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)"
        connection.execute(insert, [name, status.at, encode(body)])
    services = {(track.service,) for track in decision.memory.tracks.values()}
    connection.executemany("INSERT OR IGNORE INTO services VALUES (?)", services)


def read_services(database: Database) -> list[str]:
    """Every service that has ever been seen."""
    return [name for (name,) in database.read("SELECT name FROM services ORDER BY name")]


def read_heal_since(database: Database, request: Change) -> Heal | None:
    rows = database.read(
        "SELECT body FROM heals WHERE started_at >= ? AND (service, replica) = (?, ?)"
        " ORDER BY started_at LIMIT 1",
        *(request.at, request.service, request.replica),
    )
    return next(decodable(rows, Heal), None)


def write_heals(connection: Connection, heals: Iterable[Heal]) -> None:
    for heal in heals:
        connection.execute(
            "INSERT INTO heals (key, service, replica, method, started_at, ended_at, outcome, body)"
            " VALUES (:key, :service, :name, :method, :started_at, :ended_at, :outcome, :body)"
            " ON CONFLICT (started_at, service, replica) DO UPDATE"
            " SET method = :method, ended_at = :ended_at, outcome = :outcome, body = :body",
            {**msgspec.to_builtins(heal), "body": encode(heal)},
        )


def write_evidence(
    connection: Connection, heal: Heal, health: Health | None, stacks: Stacks | None, logs: str
) -> None:
    """The stacks are one more field of the answer."""
    answer = msgspec.to_builtins(health) or {}
    answer |= {"stacks": stacks.stacks} if stacks else {}
    connection.execute(
        "UPDATE heals SET health = ?, logs = ? WHERE (started_at, service, replica) = (?, ?, ?)",
        [encode(answer) if answer else None, logs, heal.started_at, heal.service, heal.name],
    )


def write_alerts(connection: Connection, alerts: Iterable[Alert]) -> None:
    for alert in alerts:
        incident, resolved = alert.incident, alert.event == "resolved"
        would = incident.evidence.get("mode") == "alert-only" and incident.evidence.get("would")
        connection.execute(
            "INSERT INTO incidents"
            " (key, kind, service, replica, opened_at, resolved_at, ending, body, ref, would)"
            " VALUES (:key, :kind, :service, :replica, :opened_at, :at, :end, :body, :ref, :would)"
            " ON CONFLICT (opened_at, key) DO UPDATE SET resolved_at = :at, ending = :end",
            {
                **asdict(incident),
                "at": alert.at if resolved else None,
                "end": alert.text if resolved else None,
                "body": encode(incident),
                "ref": incident.id,
                "would": encode(would).decode() if would else None,
            },
        )
