"""Which of two watchdogs acts.

The holder counts up a beat. A standby that sees the same beat for `TAKEOVER_S`, by its own clock,
takes the lease. Every write by a watchdog checks the holder in the same transaction, so one that
was frozen and replaced can record nothing, and therefore starts nothing.
"""

import os
import secrets
import socket
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .database import Database, StoreError

BEAT_S = 1.0
TAKEOVER_S = 3.0


class LeaseLost(Exception):
    """Another watchdog acts now."""


class Lease:
    def __init__(self, database: Database) -> None:
        self.held = False
        self._database = database
        self._name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        self._seen: tuple[str | None, int] | None = None
        self._seen_at = 0.0

    def try_to_take(self) -> bool:
        """False while another watchdog holds it. Raises if it is due and cannot be written."""
        [row] = self._database.read("SELECT holder, max(beat) FROM lease")
        if row[1] is None:
            self._database.close()  # Opening it puts a lost row back.
            return False
        if row != self._seen:
            self._seen, self._seen_at = row, time.monotonic()
        if row[0] not in (None, self._name) and time.monotonic() - self._seen_at < TAKEOVER_S:
            return False
        with self._database.write() as connection:
            update = "UPDATE lease SET holder = ?, beat = beat + 1 WHERE beat = ?"
            taken = connection.execute(update, [self._name, row[1]]).rowcount == 1
        self.held = taken
        return taken

    def keep(self) -> None:
        """Renew it. A watchdog that had to start without it gets it when the store allows."""
        if self.held:
            with self.write():
                return
        if not self.try_to_take():
            raise LeaseLost

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """A transaction that commits only while this process holds the lease, and renews it."""
        if not self.held:
            raise StoreError(f"{self._database.path}: the lease could not be written")
        with self._database.write() as connection:
            # Beat 0 is a database made anew, after the file was deleted from under us.
            update = "UPDATE lease SET holder = :me, beat = beat + 1 WHERE holder = :me OR beat = 0"
            if connection.execute(update, {"me": self._name}).rowcount != 1:
                self.held = False
                raise LeaseLost
            yield connection

    def release(self) -> None:
        with suppress(StoreError, LeaseLost), self.write() as connection:
            connection.execute("UPDATE lease SET holder = NULL")
        self.held = False
