"""Stores each round, and gives the next process its memory, whatever has befallen the state."""

import contextlib
from collections.abc import Callable
from sqlite3 import Connection

from msgspec.structs import replace

from ..decide.alerts.incidents import Alert, Incident
from ..decide.healing.heals import Heal
from ..decide.round import Decision, Memory
from ..status import Status
from . import records
from .database import Database, StoreError
from .history import History
from .lease import Lease
from .policy import COPY_NAME, StoredPolicy, read_copy, write_copy
from .unsaved import Unsaved

_HEALS_RECALLED = 1000


class Recorder:
    def __init__(self, database: Database, lease: Lease, retention_s: float) -> None:
        self._database, self._folder = database, database.path.parent
        self._lease = lease
        self._history = History(retention_s)
        self._unsaved = Unsaved()
        self._mended: dict[str, str] = {}
        self._to_set_aside: list[str] = []
        self._copied = read_copy(self._folder)
        self._has_run = (self._folder / COPY_NAME).exists()
        self.policy = StoredPolicy(database)
        self.policy.changes = self._copied or ()

    @property
    def damage(self) -> dict[str, str]:
        return self._mended | self.policy.unknown

    def recall(self) -> Memory:
        with contextlib.suppress(StoreError):
            for name in records.SNAPSHOTS:
                try:
                    records.read_snapshot(self._database, name)
                except records.Damaged as error:
                    self._to_set_aside.append(name)
                    self._mended["snapshot"] = f"{error}. It is set aside, and the policy is kept."
            if "memory" not in self._to_set_aside:
                return replace(records.read_memory(self._database), last_round_at=None)
            self._mended["snapshot"] += (
                " The budget and the open alerts are taken from the history. "
                "How long each task runs is learned anew."
            )
            return self._rebuild()
        return Memory()

    def refresh_policy(self) -> None:
        if self._has_run and not self._database.read("SELECT 1 FROM snapshots LIMIT 1"):
            if (copied := read_copy(self._folder)) not in (None, self._copied):
                self._copied = self.policy.changes = copied or ()  # A command has just written it.
            with self._lease.write() as connection:
                self.policy.restore(connection)
            self._mended.setdefault("emptied", self._emptied())
        self.policy.refresh()

    def record(
        self, decision: Decision, status: Status, more: Callable[[Connection], None]
    ) -> None:
        """Raises `StoreError`. Then give `keep_unsaved` what is decided in its place."""
        with self._lease.write() as connection:
            if "emptied" in self._mended:
                open_now = decision.memory.incidents.values()
                still = (it for it in open_now if it.opened_at < decision.seen.now)
                records.write_alerts(connection, (Alert("firing", 0, "", it) for it in still))
            records.set_aside(connection, self._to_set_aside)
            records.write_heals(connection, [*self._unsaved.heals, *decision.changed_heals])
            records.write_alerts(connection, [*self._unsaved.alerts, *decision.alerts])
            self._history.write(connection, decision, status)
            records.write_snapshots(connection, decision, status)
            more(connection)
        self._mended = {
            key: it for key, it in self._mended.items() if key not in decision.seen.damage
        }
        if lost := self._unsaved.dropped:
            self._mended["unsaved"] = (
                f"The history lacks the oldest {lost} of the alerts and heals from the time when "
                "the state could not be written. They are in the log."
            )
        self._unsaved, self._to_set_aside, self._has_run = Unsaved(), [], True
        if self._copied != self.policy.changes or "emptied" in decision.seen.damage:
            with contextlib.suppress(OSError):  # It is tried again in the next round.
                write_copy(self._folder, self.policy.changes)
                self._copied = self.policy.changes

    def keep_unsaved(self, decision: Decision) -> None:
        self._unsaved.add(decision)

    def _emptied(self) -> str:
        modes = [
            f"{change.mode} for {change.service or 'all services'}"
            for change in self.policy.changes
            if change.mode
        ]
        policy = f"The policy has been put back: {', '.join(reversed(modes))}."
        if not modes:
            policy = "No mode had been set by command."
            if self._copied is None:
                policy = "Any mode that was set by command is lost too; set it again."
        return (
            f"{self._database.path} has been emptied or deleted, and its history is lost. {policy}"
        )

    def _rebuild(self) -> Memory:
        read = self._database.read
        heals = read("SELECT body FROM heals ORDER BY started_at DESC LIMIT ?", _HEALS_RECALLED)
        incidents = read("SELECT body FROM incidents WHERE resolved_at IS NULL")
        return Memory(
            heals=tuple(records.decodable(reversed(heals), Heal)),
            incidents={
                it.key: replace(it, evidence=it.brief_evidence, lost=True)
                for it in records.decodable(incidents, Incident)
            },
        )
