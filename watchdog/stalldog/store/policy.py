"""The operators' changes of policy: their table, and a copy that outlasts the database."""

import contextlib
import os
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal

import msgspec

from stalldog_agent.text import clean
from stalldog_agent.values import Mode

from ..decide.facts import LONG_AGO
from ..decide.policy import Change, Policy, in_force
from .database import Database

COPY_NAME = "policy.json"
_COLUMNS = Change.__struct_fields__
_SELECT = f"SELECT id, {', '.join(_COLUMNS)} FROM policy_changes ORDER BY id"
_INSERT = f"INSERT OR IGNORE INTO policy_changes (id, {', '.join(_COLUMNS)})"
_INSERT += f" VALUES (:id, :{', :'.join(_COLUMNS)})"
_STAND_IN = "stands in for a stored mode that this release does not know"


class _Copy(msgspec.Struct):
    version: Literal[1]
    changes: tuple[Change, ...]


class StoredPolicy:
    """Only the changes that still have an effect. It reads the table again only for a new row."""

    def __init__(self, database: Database) -> None:
        self.changes: tuple[Change, ...] = ()
        self.unknown: dict[str, str] = {}
        """A sentence for each row that cannot be used, until an operator has overruled it."""
        self._database = database
        self._newest: object = None

    def refresh(self) -> None:
        read = self._database.read
        newest = read("SELECT id, at FROM policy_changes ORDER BY id DESC LIMIT 1")
        if newest != self._newest:
            changes, unknown = _decode(read(_SELECT))
            self.changes = in_force([*changes.values()], self._database.clock())
            policy = Policy(changes=self.changes)
            self.unknown = {
                f"policy_unknown:{id}": _sentence(row, stood_in=id in changes)
                for id, row in unknown.items()
                if (changes[id] in self.changes if id in changes else _stands(row, policy))
            }
            self._newest = newest

    def restore(self, connection: Connection) -> None:
        """Into an emptied table, before any change that has been made since."""
        for id, change in enumerate(self.changes, -len(self.changes)):
            connection.execute(_INSERT, msgspec.to_builtins(change) | {"id": id})
        self._newest = None


def write_change(connection: Connection, change: Change) -> None:
    connection.execute(_INSERT, msgspec.to_builtins(change) | {"id": None})


def forget_changes(connection: Connection, before: float, now: float) -> None:
    changes, _ = _decode(connection.execute(_SELECT).fetchall())
    kept = set(in_force([*changes.values()], now))
    old = connection.execute("SELECT id FROM policy_changes WHERE at < ?", [before]).fetchall()
    gone = [row for row in old if changes.get(row[0]) not in kept]
    connection.executemany("DELETE FROM policy_changes WHERE id = ?", gone)


def read_copy(folder: Path) -> tuple[Change, ...] | None:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        return msgspec.json.decode((folder / COPY_NAME).read_bytes(), type=_Copy).changes
    return None


def write_copy(folder: Path, changes: tuple[Change, ...]) -> None:
    new = folder / f"{COPY_NAME}.{os.getpid()}"
    try:
        new.write_bytes(msgspec.json.encode(_Copy(1, changes)))
        new.replace(folder / COPY_NAME)
    finally:
        new.unlink(missing_ok=True)


def _decode(rows: list[Any]) -> tuple[dict[int, Change], dict[int, dict[str, Any]]]:
    """The mode before an unknown one may heal more, so `alert-only` takes that one's place."""
    changes, unknown = {}, {}
    for id, *values in rows:
        row = dict(zip(_COLUMNS, values, strict=True))
        try:
            changes[id] = msgspec.convert(row, Change)
        except msgspec.ValidationError:
            unknown[id] = row
            if row["verb"] == "set":
                changes[id] = Change(
                    verb="set",
                    service=row["service"] and str(row["service"]),
                    mode=Mode.ALERT_ONLY,
                    at=_time(row["at"]) or 0.0,
                    until=_time(row["until"]),
                    who="the watchdog",
                    why=_STAND_IN,
                )
    return changes, unknown


def _time(value: object) -> float | None:
    return value if isinstance(value, float) else None


def _stands(row: dict[str, Any], policy: Policy) -> bool:
    return policy.reset_at(str(row["service"])) <= (_time(row["at"]) or LONG_AGO)


def _sentence(row: dict[str, Any], *, stood_in: bool) -> str:
    said = clean(" ".join(str(row[name]) for name in ("verb", "mode") if row[name]), 100)
    scope = clean(str(row["service"] or "all services"), 100)
    outcome = "It is set aside. The command policy reset ends this alert."
    if stood_in:
        outcome = "The mode there is alert-only until the next policy set or policy clear."
    what = f'A stored change of policy for {scope} ("{said}")'
    return f"{what} is damaged, or is from a newer release. {outcome}"
