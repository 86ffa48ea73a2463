"""Who waits in Postgres for whose lock. Workers and the watchdog both ask.

A session is a replica's if Postgres sees it come from one of that replica's TCP ports. Behind a
pooler, on a Unix socket, or to a role that may not look at it, no session can be told to be so.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass

from ..contract import Lock
from ..text import clean

# To read pg_locks holds up the lock manager, so this cheap view is asked first. It hides nearly all
# of another role's session.
MAY_ANY_WAIT = """
SELECT 1 FROM pg_stat_activity
WHERE datname = current_database() AND (wait_event_type = 'Lock' OR state IS NULL) LIMIT 1
"""
# A short wait for a row is ordinary; one for a table never is. The probe's own session is left out,
# since the app may connect in another way.
QUERY = """
WITH sessions AS (
  SELECT * FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()),
locks AS (SELECT * FROM pg_locks),
waits AS (
  SELECT pid, locktype AS kind, pg_blocking_pids(pid) AS blockers,
    coalesce(relation, (SELECT min(relation::bigint)::oid FROM locks rows
                        WHERE rows.pid = locks.pid AND rows.locktype = 'tuple')) AS relation
  FROM locks JOIN sessions USING (pid)
  WHERE NOT granted AND (locktype = 'relation' OR query_start < now() - interval '1 second'))
SELECT json_build_object(
  'waits', (SELECT json_agg(json_build_object(
    'pid', pid, 'kind', kind, 'blockers', blockers, 'relation', relation::regclass::text))
    FROM waits),
  'sessions', (SELECT json_agg(json_build_object(
    'pid', pid, 'port', client_port, 'user', usename, 'program', application_name, 'state', state))
    FROM sessions))::text
WHERE EXISTS (SELECT FROM waits)
"""


@dataclass(frozen=True)
class Session:
    pid: int
    port: int | None = None
    user: str | None = None
    program: str | None = None
    state: str | None = None


@dataclass(frozen=True)
class Wait:
    pid: int
    kind: str
    blockers: tuple[int, ...]
    relation: str | None = None


@dataclass(frozen=True)
class Locks:
    waits: tuple[Wait, ...] = ()
    sessions: tuple[Session, ...] = ()

    def sessions_at(self, ports: Collection[int]) -> set[int]:
        return {session.pid for session in self.sessions if session.port in ports}

    def waited_for(self, ports: Collection[int]) -> Lock | None:
        """The lock of somebody else's that holds up the replica with these ports, if one does.

        If its sessions cannot be told from others', any wait for a table may be its own.
        """
        own = self.sessions_at(ports)
        for wait in sorted(self.waits, key=lambda it: it.kind != "relation"):
            table = wait.kind == "relation"
            if wait.pid in own if own else table:
                holders = self._holders(wait)
                if holders and own.isdisjoint(holders):
                    pid = min(holders)
                    text = self._name(wait, pid)
                    return Lock(text=text, holder_pid=pid, table=table, certain=bool(own))
        return None

    def _holders(self, wait: Wait) -> set[int]:
        """Those at the end of the line, who wait for nobody. A migration is often in the middle."""
        blockers = {it.pid: it.blockers for it in self.waits}
        ahead: set[int] = set()
        unseen = set(wait.blockers)
        while unseen:
            ahead |= unseen
            unseen = {pid for it in unseen for pid in blockers.get(it, ())} - ahead
        return ahead - blockers.keys()

    def _name(self, wait: Wait, holder_pid: int) -> str:
        if wait.kind == "relation":
            what = f"a lock on the table {wait.relation}"
        elif wait.relation:
            what = f"a lock on a row of {wait.relation}"
        else:
            what = f"a lock of the kind {wait.kind}"
        holder = next((it for it in self.sessions if it.pid == holder_pid), Session(holder_pid))
        about = ", ".join(filter(None, [holder.program, holder.user, holder.state]))
        return clean(
            f"{what}, held up by Postgres process {holder_pid} ({about or 'unknown'})", 400
        )


def as_locks(answer: str) -> Locks:
    """From what `QUERY` gives."""
    found = {"waits": (), "sessions": (), **json.loads(answer)}
    return Locks(
        tuple(Wait(**{**wait, "blockers": tuple(wait["blockers"])}) for wait in found["waits"]),
        tuple(Session(**session) for session in found["sessions"]),
    )
