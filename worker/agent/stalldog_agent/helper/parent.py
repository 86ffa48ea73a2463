"""The app's process, as its helper sees it."""

from __future__ import annotations

import time

from .shared_memory import PULSE_S, SharedMemory, TimedJob


class Parent:
    def __init__(self, pid: int, memory: SharedMemory) -> None:
        self.pid = pid
        self.memory = memory

    def is_stopped(self) -> bool:
        """By a signal or a debugger."""
        try:
            with open(f"/proc/{self.pid}/stat", "rb") as stat:
                return stat.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
        except OSError:
            return False

    def excusing_jobs(self) -> list[TimedJob]:
        """While its pulse is late: the jobs that have the right to be the cause."""
        if time.monotonic() - self.memory.pulse_at <= 2 * PULSE_S or self.is_stopped():
            return []
        return self.memory.jobs_within_limit()
