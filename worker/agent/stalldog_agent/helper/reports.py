"""Gets a fresh health document from the monitor, or makes one while a job keeps it from running."""

from __future__ import annotations

import contextlib
import json
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from .parent import Parent
from .routes import Document
from .shared_memory import PULSE_S, TimedJob

_PATIENCE_S = 10.0
"""Longer than any caller waits, so that each sees the silence of a frozen process."""
_JOBS_SHOWN = 100


class Reports:
    def __init__(self, parent: Parent, asking: int) -> None:
        self._parent = parent
        self._asking = asking
        self._arrived = threading.Condition()
        self._latest: tuple[float, bytes] | None = None
        self.notes: dict[str, Any] = {}
        """About the app's threads and packages."""
        os.set_blocking(asking, False)

    def receive(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            if line.startswith(b'{"notes"'):
                self.notes = json.loads(line)["notes"]
                continue
            with self._arrived:
                self._latest = time.monotonic(), line
                self._arrived.notify_all()

    def running_jobs(self) -> list[TimedJob]:
        """Only those with a limit, since the last report may be older than the others."""
        return sorted(self._parent.memory.jobs(), key=lambda job: job.started_at)

    def document(self) -> Document | None:
        """None if the process neither answers nor has an excuse."""
        asked_at = time.monotonic()
        with self._arrived:
            before = self._latest
            with contextlib.suppress(OSError):
                os.write(self._asking, b"?")
            while time.monotonic() - asked_at < _PATIENCE_S:
                self._arrived.wait_for(lambda: self._latest is not before, PULSE_S)
                if self._latest is None:
                    continue
                at, line = self._latest
                if self._latest is not before:
                    document: Document = json.loads(line)
                    return document
                if self._parent.is_excused():
                    jobs = self._parent.memory.jobs()
                    return _busy(json.loads(line), time.monotonic() - at, jobs)
                if self._parent.memory.signed_off_at:  # A silence would pass for a frozen process.
                    break
        return None


def _busy(document: Document, age_s: float, jobs: list[TimedJob]) -> Document:
    """All that is still known. Its word on the dependencies is out of date, and is left out."""
    replica, local, now = document["replica"], document["local"], time.monotonic()
    replica["uptime_s"] = round(replica["uptime_s"] + age_s, 3)
    document["shared"].update(dependencies={}, wait_lists=[])
    local["jobs"]["listed"] = _listed(local["jobs"]["listed"], age_s, jobs)
    for part in (*local["consumers"], *local["tasks"]):
        _grow(part, age_s, "last_job_taken_age_s", "finished_age_s", "failed_age_s", "failing_s")
    running = Counter(job.queue for job in jobs if job.until > now)
    if not (running and local["ok"]):  # It is starting, or had a fault before this hold.
        return document
    if replica["phase"] == "starting":
        replica["phase"] = "running"
    for consumer in local["consumers"]:
        _pause(consumer, running.pop(consumer["queue"], 0))
    return document


def _listed(reported: list[Document], age_s: float, jobs: list[TimedJob]) -> list[Document]:
    """The shared memory has each job with a limit, so one that it lacks has ended."""
    from ..text import clean

    listed, now = {}, time.monotonic()
    for job in sorted(jobs, key=lambda it: it.started_at)[:_JOBS_SHOWN]:
        queue, id, name = (clean(text, 100) for text in job[:3])
        limit_s = round(max(0.0, job.until - job.started_at), 3)
        listed[queue, id] = {
            "queue": queue,
            "id": id,
            "name": name,
            "started": True,
            "running_s": round(now - job.started_at, 3),
            "timeout_s": limit_s if 0 < limit_s < math.inf else None,
            "own_timeout": job.own_timeout,
            "soft_timeout_s": job.soft_timeout_s or None,
        }
    rest = [it for it in reported if not (it["timeout_s"] or (it["queue"], it["id"]) in listed)]
    for it in rest:
        _grow(it, age_s, "running_s")
    return sorted([*listed.values(), *rest], key=lambda it: -(it["running_s"] or 0))[:_JOBS_SHOWN]


def _grow(part: Document, age_s: float, *fields: str) -> None:
    part.update({it: round(part[it] + age_s, 3) for it in fields if part.get(it) is not None})


def _pause(consumer: Document, running: int) -> None:
    consumer.update(paused=True, paused_reason="job_holds_gil", overdue=0, overdue_jobs=[])
    consumer["in_flight"] = max(consumer["in_flight"], running)
    clocks = ("fetch_silence_s", "unstarted_s", "loop_silence_s")
    consumer.update({clock: 0.0 for clock in clocks if consumer[clock] is not None})
