"""What the monitor and its helper both see at once, with no message that the GIL could hold up."""

from __future__ import annotations

import mmap
import os
import struct
import time
from typing import NamedTuple

PULSE_S = 0.25

_NUMBERS, _FIRST_SLOT = 1024, 7
"""The fields of `SharedMemory`, and then the time at which each timed job's limit ends."""
_FACTS = struct.Struct("256sQdd?")
_FACTS_AT, _FACTS_SIZE, _put_facts = _NUMBERS * 8, _FACTS.size, _FACTS.pack_into
_THREAD, _THREAD_AT = struct.Struct("Q"), 256
_SIZE = _FACTS_AT + _NUMBERS * _FACTS_SIZE


class TimedJob(NamedTuple):
    queue: str
    id: str
    name: str
    until: float
    thread: int
    """Zero unless a thread of its own runs it."""
    started_at: float
    soft_timeout_s: float
    own_timeout: bool


def anonymous_file() -> int:
    """Where the file system is read-only too. Some builds of Python lack `memfd_create`."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("stalldog")
    import tempfile

    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())


class _Number:
    def __init__(self, place: int) -> None:
        self._place = place

    def __get__(self, memory: SharedMemory, _: object) -> float:
        return memory._numbers[self._place]

    def __set__(self, memory: SharedMemory, value: float) -> None:
        memory._numbers[self._place] = value


class SharedMemory:
    """Only the app's process writes. Times are on the monotonic clock, which both have."""

    pulse_at = _Number(0)
    """When a thread of the monitor's last ran."""
    starved_at = _Number(1)
    """When it last ran late."""
    beat_at = _Number(2)
    """When the process last wrote its own heartbeat."""
    exit_after_s = _Number(3)
    """How long the pulse may stop with no excuse. Zero while the process may not exit."""
    exit_signal = _Number(4)
    starting_until = _Number(5)
    """The end of its start grace. Zero once it has started."""
    signed_off_at = _Number(6)
    """Zero until the process is about to exit. Python then ends the monitor's threads first."""

    def __init__(self) -> None:
        """It is private to this process until `share`."""
        self._use(mmap.mmap(-1, _SIZE, mmap.MAP_PRIVATE))
        self._free = list(range(_NUMBERS - 1, _FIRST_SLOT - 1, -1))
        self.pulse_at = time.monotonic()

    def share(self) -> int:
        """Returns the file for `join`. Call it before any job begins."""
        file = anonymous_file()
        os.ftruncate(file, _SIZE)
        self.join(file)
        self.pulse_at = time.monotonic()
        return file

    def join(self, file: int) -> None:
        self._use(mmap.mmap(file, _SIZE))

    def leave(self) -> None:
        """A forked child's jobs are no excuse for its parent."""
        self._parents = self._bytes  # To free it would close a file that may now be the app's.
        self._use(mmap.mmap(-1, _SIZE, mmap.MAP_PRIVATE))

    def last_starved_at(self) -> float:
        """No time that the monitor's threads measured across this moment is true."""
        now = time.monotonic()
        return now if now - self.pulse_at > 2 * PULSE_S else self.starved_at

    def add_job(
        self,
        queue: str,
        id: str,
        name: str,
        until: float,
        started_at: float,
        runner: object = None,
        own_timeout: bool = False,
        soft_timeout_s: float = 0.0,
    ) -> int:
        """Returns what `remove_job` takes. If every slot is in use, the others must do."""
        try:
            slot = self._free.pop()
        except IndexError:
            return 0
        names = f"{queue}\0{id}\0{name}".encode("utf-8", "replace")
        at, thread = _FACTS_AT + slot * _FACTS_SIZE, runner if type(runner) is int else 0
        _put_facts(self._bytes, at, names, thread, started_at, soft_timeout_s, own_timeout)
        self._numbers[slot] = until
        return slot

    def set_thread(self, slot: int, thread: int) -> None:
        _THREAD.pack_into(self._bytes, _FACTS_AT + slot * _FACTS_SIZE + _THREAD_AT, thread)

    def move_limit(self, slot: int, until: float) -> None:
        if self._numbers[slot]:
            self._numbers[slot] = until

    def remove_job(self, slot: int) -> None:
        if slot:
            self._numbers[slot] = 0.0
            self._free.append(slot)

    def jobs(self) -> list[TimedJob]:
        slots = enumerate(self._numbers[_FIRST_SLOT:].tolist(), _FIRST_SLOT)
        return [self._job(slot, until) for slot, until in slots if until]

    def jobs_within_limit(self) -> list[TimedJob]:
        now = time.monotonic()
        return [job for job in self.jobs() if job.until > now]

    def _job(self, slot: int, until: float) -> TimedJob:
        names, *facts = _FACTS.unpack_from(self._bytes, _FACTS_AT + slot * _FACTS_SIZE)
        queue, id, name = (names + b"\0\0").decode(errors="replace").split("\0")[:3]
        return TimedJob(queue, id, name, until, *facts)

    def _use(self, memory: mmap.mmap) -> None:
        self._bytes = memory
        self._numbers: memoryview[float] = memoryview(memory)[:_FACTS_AT].cast("d")
