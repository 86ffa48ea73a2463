"""Opens the state database, brings its schema up to date, and runs transactions on it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from stalldog_agent.values import ConfigError

from .clock import Clock, kernel_boot_id, since_boot_s

FILE_NAME = "state.db"
LAST_ROUND = "SELECT max(at) FROM snapshots WHERE typeof(at) = 'real'"
_MIGRATIONS = sorted(
    Path(__file__).parent.glob("schema_*.sql"), key=lambda path: int(path.stem.split("_")[1])
)
SCHEMA_VERSION = len(_MIGRATIONS)


class StoreError(Exception):
    """The state cannot be read or written just now. The message says where and why."""


class Database:
    """Connects on first use, and again after an error, so a folder that recovers is picked up."""

    def __init__(self, folder: Path, *, patience_s: float, cache_kib: int = 2000) -> None:
        self.path = folder / FILE_NAME
        self.clock = Clock()
        self._patience_s = patience_s
        self._cache_kib = cache_kib
        self._connection: sqlite3.Connection | None = None
        self._files: object = None

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        with self._errors(), _transaction(self._connect()) as connection:
            yield connection

    def read(self, query: str, *parameters: object) -> list[Any]:
        try:
            with self._errors():
                return self._connect().execute(query, parameters).fetchall()
        except StoreError as error:
            # A read-only or full folder cannot take SQLite's side files. Read the file as it is.
            uri = f"{self.path.absolute().as_uri()}?immutable=1"
            with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
                return connection.execute(query, parameters).fetchall()
            raise error

    def close(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
            self._connection = None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                self.close()
            why = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"{self.path}: {why}") from None

    def _connect(self) -> sqlite3.Connection:
        # SQLite would go on writing for a file that was deleted or emptied, unseen by commands.
        if self._connection and self._files == _files(self.path):
            return self._connection
        emptied = self._connection and self.path.exists() and not self.path.stat().st_size
        self.close()
        if emptied:  # Closing has copied the last few pages into it, which make no database.
            os.truncate(self.path, 0)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self.path, timeout=self._patience_s, isolation_level=None)
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._connection, self._files = connection, _files(self.path)
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        if self._version(connection) < SCHEMA_VERSION:
            connection.execute("PRAGMA journal_mode = WAL")
            with _transaction(connection):
                for migration in _MIGRATIONS[self._version(connection) :]:
                    for statement in migration.read_text().split(";\n"):
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        # In WAL mode this survives any crash of the process, with no disk flush in each round.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute(f"PRAGMA cache_size = -{self._cache_kib}")

        if not connection.execute("SELECT 1 FROM lease").fetchone():
            connection.execute(
                "INSERT INTO lease SELECT NULL, 0 WHERE NOT EXISTS (SELECT 1 FROM lease)"
            )

        boot_id, query = kernel_boot_id(), "SELECT offset_s FROM clock WHERE kernel_boot_id = ?"
        if not connection.execute(query, [boot_id]).fetchone():
            with _transaction(connection):
                (latest,) = connection.execute(LAST_ROUND).fetchone()
                offset_s = max(self.clock(), latest or 0) - since_boot_s()
                connection.execute("DELETE FROM clock WHERE kernel_boot_id != ?", [boot_id])
                connection.execute(
                    "INSERT INTO clock SELECT ?, ? WHERE NOT EXISTS (SELECT 1 FROM clock)",
                    [boot_id, offset_s],
                )
        (self.clock.offset_s,) = connection.execute(query, [boot_id]).fetchone()

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > SCHEMA_VERSION:
            raise ConfigError(
                f"{self.path} has schema version {version}, and this release reads up to "
                f"{SCHEMA_VERSION}; upgrade it, or choose another WATCHDOG_STATE"
            )
        return version


@contextmanager
def _transaction(connection: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:  # Commits, or rolls back.
        yield connection


def _files(path: Path) -> object:
    """Whoever opens an emptied database gives it a new log."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    try:
        log_inode = os.stat(f"{path}-wal").st_ino
    except OSError:
        log_inode = None
    return stat.st_ino, stat.st_size > 0, log_inode
