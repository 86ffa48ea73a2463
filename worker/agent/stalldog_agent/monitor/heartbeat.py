"""This process's lease in Redis, by which others tell that it lives.

Redis has the authority: each step is one script, so two rescuers, or a rescuer and an owner that
completes, cannot both win. All of it runs off the job loop, on a connection that no consumer uses.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .. import log
from ..contract import HeldJob, WaitList
from ..settings import Settings
from ..wire import Keys
from .problems import Problems

if TYPE_CHECKING:
    from ..clients.connect import Scripts

BEAT_S = 0.5
_BULLMQ_LOCK_S = 30.0


class Heartbeat:
    """Of a process that holds no job in its own name. The job library adds those."""

    def __init__(self, settings: Settings, boot_id: str | None = None) -> None:
        self.settings = settings
        self.boot_id = boot_id or os.urandom(6).hex()
        self.has_ended = False
        self.keys = Keys(settings.namespace)
        self.lease_s = settings.heartbeat_lease_s or 10.0

    @property
    def lock_ms(self) -> int:
        return round(max(_BULLMQ_LOCK_S, 3 * self.lease_s) * 1000)

    def record(self, **more: object) -> str:
        record = {
            "replica": self.settings.replica_id,
            "lease_ms": round(self.lease_s * 1000),
            "beat_ms": round(BEAT_S * 1000),
            "queues": [],
            "claims": [],
        }
        return json.dumps({**record, **more}, default=vars, separators=(",", ":"))

    def beat(self, run: Scripts) -> None:
        self.send(run, self.record())

    def send(self, run: Scripts, record: str) -> Any:
        return run("beat", self.keys.heartbeats, self.boot_id, record, self.lock_ms)

    def rescue(self, run: Scripts) -> None:
        """Forget the processes that are dead, and requeue their jobs. Call it just after a beat."""
        for boot_id, replica, jobs in run("rescue", self.keys.heartbeats):
            if jobs:
                log.warning("rescued from dead %s (%s): %s", replica, boot_id, " ".join(jobs))

    def stand_in(self) -> tuple[str, list[str], list[str]] | None:
        """The script, keys and arguments with which the helper beats, if a job depends on that."""
        return None

    def wait_lists(self, problems: Problems, run: Scripts) -> Iterable[WaitList]:
        """Of the queues that its record names."""
        return ()

    def unfinished(self) -> Iterable[HeldJob]:
        """The jobs that have begun, and whose end Redis has yet to hear of."""
        return ()

    def sign_off(self, run: Scripts, interrupted: Iterable[tuple[str, str]]) -> None:
        """`interrupted` has the queue and the id of each job that this costs an attempt."""
        run("leave", self.keys.heartbeats, self.boot_id, self.record())

    def exit_under_handlers(self, interrupted: Iterable[tuple[str, str]], exit_code: int) -> None:
        """Comes before `sign_off` if handlers still run. It need not return."""
