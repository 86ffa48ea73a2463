"""What is read from and written to each table."""

import hashlib
from collections.abc import Iterable
from sqlite3 import Connection

import msgspec
from msgspec.json import encode
from msgspec.structs import asdict, replace

from stalldog_agent.contract import Health
from stalldog_agent.stacks import Stacks

from ..decide.alerts.incidents import Alert
from ..decide.healing.heals import Heal
from ..decide.policy import Change
from ..decide.round import Decision, Memory
from ..decide.verdicts.rules import Case
from ..status import Status
from .database import Database


def read_memory(database: Database) -> Memory:
    rows = database.read("SELECT body FROM snapshots WHERE name = 'memory'")
    return msgspec.json.decode(rows[0][0], type=Memory) if rows else Memory()


def read_status(database: Database) -> Status | None:
    rows = database.read("SELECT body FROM snapshots WHERE name = 'status'")
    return msgspec.json.decode(rows[0][0], type=Status) if rows else None


def read_cases(database: Database) -> list[Case]:
    rows = database.read("SELECT body FROM snapshots WHERE name = 'cases'")
    return msgspec.json.decode(rows[0][0], type=list[Case]) if rows else []


def write_snapshots(connection: Connection, decision: Decision, status: Status) -> None:
    cases = [  # An endpoint's URL may hold a password.
        replace(diagnosis.case, replica=replace(diagnosis.replica, endpoint=None))
        for diagnosis in decision.diagnoses.values()
    ]
    for name, body in {"memory": decision.memory, "status": status, "cases": cases}.items():
        insert = "INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)"
        connection.execute(insert, [name, status.at, encode(body)])
    services = {(track.service,) for track in decision.memory.tracks.values()}
    connection.executemany("INSERT OR IGNORE INTO services VALUES (?)", services)


def read_services(database: Database) -> list[str]:
    """Every service that has ever been seen."""
    return [name for (name,) in database.read("SELECT name FROM services ORDER BY name")]


def read_policy_changes(database: Database) -> tuple[Change, ...]:
    columns = Change.__struct_fields__
    rows = database.read(f"SELECT {', '.join(columns)} FROM policy_changes ORDER BY id")
    return tuple(msgspec.convert(dict(zip(columns, row, strict=True)), Change) for row in rows)


def write_policy_change(connection: Connection, change: Change) -> None:
    connection.execute(
        "INSERT INTO policy_changes (verb, service, replica, mode, at, until, who, why)"
        " VALUES (:verb, :service, :replica, :mode, :at, :until, :who, :why)",
        msgspec.to_builtins(change),
    )


def read_heal_since(database: Database, request: Change) -> Heal | None:
    rows = database.read(
        "SELECT body FROM heals WHERE started_at >= ? AND (service, replica) = (?, ?)"
        " ORDER BY started_at LIMIT 1",
        *(request.at, request.service, request.replica),
    )
    return msgspec.json.decode(rows[0][0], type=Heal) if rows else None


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


def incident_id(key: str, opened_at: float) -> str:
    return hashlib.sha256(f"{key}@{opened_at}".encode()).hexdigest()[:12]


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
                "ref": incident_id(incident.key, incident.opened_at),
                "would": encode(would).decode() if would else None,
            },
        )
