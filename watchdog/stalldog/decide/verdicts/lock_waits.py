"""Which replicas wait in Postgres for somebody else's lock. No restart would free it."""

from msgspec import Struct

from stalldog_agent.contract import Lock

from ..facts import Observation, Sample

_SHORTEST_MEMORY_S = 8.0
"""A worker whose wait times out is gone from the line until its next try."""


class LockWait(Struct, frozen=True):
    lock: Lock
    since: float
    last_at: float


def follow_lock_wait(
    before: LockWait | None,
    sample: Sample | None,
    postgres: str,
    seen: Observation,
    settle_s: float,
) -> LockWait | None:
    """The replica's own word comes first, since its role can see its sessions."""
    if sample is None or sample.health is None:
        return before
    said, locks = sample.health.shared.dependencies.get(postgres), seen.locks.get(postgres)
    if said and said.sees_locks:
        lock = said.lock
    else:
        ports = sample.health.local.ports
        lock = locks.waited_for(ports) if locks else None
        if before and not before.lock.certain and locks and locks.sessions_at(ports):
            before = None  # It was a guess, from before the replica gave its ports.
    wait = before
    if lock:
        at = sample.at - lock.age_s
        same = before is not None and before.lock.holder_pid == lock.holder_pid
        wait = LockWait(lock, before.since if before and same else at, at)
    return wait if wait and sample.at - wait.last_at < max(settle_s, _SHORTEST_MEMORY_S) else None
