"""What each child of a prefork pool is doing, in memory that it shares with the main process.

Celery's own list is what the main loop has last heard, and a loop that hangs hears nothing.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import time
from typing import Any, NamedTuple

from billiard.pool import ACK, READY
from billiard.process import current_process
from celery import signals

_MOST_CHILDREN = 1024
_PID, _UP, _JOB, _BEGUN_AT, _ENDED_AT, _FIELDS = range(6)


class Row(NamedTuple):
    up: bool
    """It has started, and has not begun to exit."""
    job: int
    """The pool's number for the last job that it began, or -1."""
    begun_at: float
    ended_at: float

    @property
    def has_been_up(self) -> bool:
        return self.up or self.job >= 0

    @property
    def busy(self) -> bool:
        return self.begun_at > self.ended_at


class Board:
    """Make it before the pool forks. A child that is spawned, not forked, has no row."""

    def __init__(self) -> None:
        memory = mmap.mmap(-1, _MOST_CHILDREN * _FIELDS * 8)
        self._numbers: memoryview[float] = memoryview(memory).cast("d")
        signals.worker_process_init.connect(self._join, weak=False)

    def row_of(self, child: Any) -> Row | None:
        fields = self._fields_of(child.index).tolist()
        if not fields or fields[_PID] != child.pid:
            return None
        return Row(bool(fields[_UP]), int(fields[_JOB]), fields[_BEGUN_AT], fields[_ENDED_AT])

    def last_begun_at(self, index: int) -> float:
        """By any child in that place. One may come, run its job and go between two looks."""
        fields = self._fields_of(index)
        return fields[_BEGUN_AT] if fields else 0.0

    def _fields_of(self, index: int) -> memoryview[float]:
        return self._numbers[index * _FIELDS : (index + 1) * _FIELDS]

    def _join(self, **_: object) -> None:
        with contextlib.suppress(Exception):
            child = current_process()
            _keep_row(child._target, self._fields_of(child.index))


def _keep_row(worker: Any, row: memoryview[float]) -> None:
    """In the child. Each mark comes before the message to the main process, which may block."""
    send, start, leave = worker.outq.put, worker.on_loop_start, worker._ensure_messages_consumed
    clock = time.monotonic

    def put(message: Any) -> object:
        if message and message[0] == ACK:
            row[_JOB], row[_BEGUN_AT] = message[1][0], clock()
        elif message and message[0] == READY:
            row[_ENDED_AT] = clock()
        return send(message)

    def on_loop_start(*arguments: object, **options: object) -> object:
        row[_UP], row[_ENDED_AT] = 1, clock()
        return start(*arguments, **options)

    def on_loop_end(*arguments: object, **options: object) -> object:
        row[_UP], row[_ENDED_AT] = 0, clock()
        return leave(*arguments, **options)

    row[_UP], row[_JOB], row[_ENDED_AT] = 0, -1, clock()
    worker.outq.put, worker.on_loop_start = put, on_loop_start
    worker._ensure_messages_consumed = on_loop_end
    row[_PID] = os.getpid()
