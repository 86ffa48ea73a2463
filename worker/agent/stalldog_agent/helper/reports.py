"""Gets a fresh health document from the monitor, or makes one while a job keeps it from running."""

from __future__ import annotations

import contextlib
import json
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
        os.set_blocking(asking, False)

    def receive(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            with self._arrived:
                self._latest = time.monotonic(), line
                self._arrived.notify_all()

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
                    jobs = self._parent.memory.jobs_within_limit()
                    return _busy(json.loads(line), time.monotonic() - at, jobs)
        return None


def _busy(document: Document, age_s: float, jobs: list[TimedJob]) -> Document:
    """All that is still known. Its word on the dependencies is out of date, and is left out."""
    from ..text import clean

    replica, local = document["replica"], document["local"]
    replica["uptime_s"] = round(replica["uptime_s"] + age_s, 3)
    document["shared"].update(dependencies={}, wait_lists=[])
    if not (jobs and local["ok"]):  # It is starting, or had a fault before this hold.
        return document
    if replica["phase"] == "starting":
        replica["phase"] = "running"
    running = Counter(job.queue for job in jobs)
    for consumer in local["consumers"]:
        _pause(consumer, age_s, running.pop(consumer["queue"], 0))
    listed = [
        {field: clean(text, 100) for field, text in job._asdict().items()}
        for job in jobs[:_JOBS_SHOWN]
    ]
    known = {(job["queue"], job["id"]) for job in local["jobs"]["listed"]}
    listed = local["jobs"]["listed"] + [it for it in listed if (it["queue"], it["id"]) not in known]
    local["jobs"]["listed"] = listed[:_JOBS_SHOWN]
    return document


def _pause(consumer: dict[str, Any], age_s: float, running: int) -> None:
    consumer.update(paused=True, paused_reason="job_holds_gil", overdue=0, overdue_jobs=[])
    consumer["in_flight"] = max(consumer["in_flight"], running)
    if consumer["fetch_silence_s"] is not None:
        consumer["fetch_silence_s"] = 0.0
    if consumer["last_job_taken_age_s"] is not None:
        consumer["last_job_taken_age_s"] = round(consumer["last_job_taken_age_s"] + age_s, 3)
