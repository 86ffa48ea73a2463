"""Forgets old history, a little at a time so that no round is held up. What is open is kept."""

from sqlite3 import Connection

from .policy import forget_changes

_BATCH = 500
_OLD = {
    "incidents": "opened_at < :limit AND resolved_at < :limit",
    "heals": "started_at < :limit AND ended_at < :limit",
    "spells": "ended_at < :limit",
    "steps": "at < :limit",
}


def forget_before(connection: Connection, limit: float, now: float) -> bool:
    """Returns whether it has finished."""
    most = 0
    for table, old in _OLD.items():
        batch = f"SELECT rowid FROM {table} WHERE {old} LIMIT {_BATCH}"
        done = connection.execute(f"DELETE FROM {table} WHERE rowid IN ({batch})", {"limit": limit})
        most = max(most, done.rowcount)
    if most < _BATCH:
        forget_changes(connection, limit, now)
    connection.execute(
        "DELETE FROM tallies WHERE name = 'replica_faults' AND (service, label) NOT IN"
        " (SELECT service, name FROM spells WHERE ended_at IS NULL AND service IS NOT NULL)"
    )
    return most < _BATCH
