"""This process's lease in Redis, the locks of its jobs, and the rescue of dead processes' jobs.

Redis has the authority: each step is one script, so two rescuers, or a rescuer and an owner that
completes, cannot both win. All of it runs off the job loop, on a connection that no consumer uses.
"""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Iterable

import msgspec
from redis import Redis

from ..clients.connect import run_script
from ..settings import Settings
from ..wire import Keys

log = logging.getLogger("stalldog")

BEAT_S = 0.5
MAX_INTERRUPTIONS = 3
_BULLMQ_LOCK_S = 30.0


class Claim(msgspec.Struct, eq=False):
    """A BullMQ job that this process holds."""

    queue: str
    """The queue's key prefix, such as `bull:store:`."""
    id: str
    token: str
    starts: int
    """BullMQ's count of the job's starts, which tells this attempt from the next."""
    waiting: bool = False
    """Its handler has not begun, so it is not to blame if the process dies."""


class Heartbeat:
    def __init__(self, settings: Settings, boot_id: str) -> None:
        self.boot_id = boot_id
        self.keys = Keys(settings.namespace)
        self.lease_s = settings.heartbeat_lease_s or 10.0
        self.queues: dict[str, str] = {}
        """Each BullMQ queue's key prefix, by name."""
        self._replica_id = settings.replica_id
        self._claims: dict[Claim, Callable[[], object]] = {}
        self._tokens = itertools.count(1)
        self._born_ms: int | None = None
        self._beat_at = 0.0
        self._steady_s = 0.0

    @property
    def lock_ms(self) -> int:
        return round(max(_BULLMQ_LOCK_S, 3 * self.lease_s) * 1000)

    @property
    def steady(self) -> bool:
        """Has every live process had a full lease, just now, in which to renew its locks?"""
        return self._steady_s >= self.lease_s and time.monotonic() - self._beat_at < 2 * BEAT_S

    def new_token(self) -> str:
        return f"stalldog:{self.boot_id}:{next(self._tokens)}"

    def hold(self, claim: Claim, on_lost: Callable[[], object]) -> None:
        """Keep the job's lock alive. `on_lost` runs on the heartbeat's thread."""
        self._claims[claim] = on_lost

    def drop(self, claim: Claim) -> None:
        self._claims.pop(claim, None)

    def begun(self) -> list[Claim]:
        return [claim for claim in list(self._claims) if not claim.waiting]

    def record(self, claims: Iterable[Claim] | None = None) -> str:
        record = {
            "replica": self._replica_id,
            "lease_ms": round(self.lease_s * 1000),
            "beat_ms": round(BEAT_S * 1000),
            "queues": list(self.queues.values()),
            "most_interruptions": dict.fromkeys(self.queues.values(), MAX_INTERRUPTIONS),
            "claims": list(self._claims if claims is None else claims),
        }
        return msgspec.json.encode(record).decode()

    def rescue(self, redis: Redis) -> None:
        """Call it just after a beat."""
        for boot_id, replica, jobs in run_script(redis, "rescue", self.keys.heartbeats):
            if jobs:
                log.warning("rescued from dead %s (%s): %s", replica, boot_id, " ".join(jobs))

    def beat(self, redis: Redis) -> None:
        claims, asked_at = list(self._claims), time.monotonic()
        born_ms, steady_ms, lost = run_script(
            redis, "beat", self.keys.heartbeats, self.boot_id, self.record(claims), self.lock_ms
        )
        # If Redis came back empty, nobody took these jobs: the running handler is their only copy.
        emptied = self._born_ms not in (None, born_ms)
        self._born_ms, self._beat_at, self._steady_s = born_ms, asked_at, steady_ms / 1000
        for position in lost:
            on_lost = self._claims.pop(claims[position - 1], None)
            if on_lost and not emptied:
                on_lost()
