"""The app's process, as its helper sees it."""

from __future__ import annotations

import time

from .shared_memory import PULSE_S, SharedMemory
from .surroundings import entry_of


class Parent:
    def __init__(self, pid: int, memory: SharedMemory) -> None:
        self.pid = pid
        self.memory = memory

    def is_stopped(self) -> bool:
        """By a signal or a debugger."""
        entry = entry_of(self.pid)
        return entry is not None and entry.state in ("T", "t")

    def is_excused(self) -> bool:
        """Is its pulse late, while its start-up or a job has the right to be the cause?"""
        memory, now = self.memory, time.monotonic()
        if now - memory.pulse_at <= 2 * PULSE_S or self.is_stopped():
            return False
        return now < memory.starting_until or bool(memory.jobs_within_limit())
