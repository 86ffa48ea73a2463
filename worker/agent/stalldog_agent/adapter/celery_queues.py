"""The queues that a Celery worker consumes, has been told to leave, or has lost."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class Queues:
    """One that goes while a connection lasts was cancelled by the operator or the app.

    One that a new connection lacks is lost. Before 5.7 that befalls a queue that was cancelled and
    added again. Only the worker's first queues count as lost, since a restart brings no other.
    """

    def __init__(self, first: Iterable[str]) -> None:
        self.consumed: list[str] = []
        self.lost: set[str] = set()
        self._first = self._last = list(first)
        self._exclusive: set[str] = set()
        self._consumer: Any = None

    @property
    def reported(self) -> list[str]:
        """Those whose wait lists matter. Nobody else may look at an exclusive one."""
        names = dict.fromkeys([*self._first, *self._last])
        return [name for name in names if name not in self._exclusive]

    def connected(self, task_consumer: Any) -> None:
        listed = {queue.name for queue in task_consumer.queues}
        self.lost = {*self.lost, *self.consumed}.intersection(self._first) - listed
        self._consumer, self.consumed = task_consumer, []
        self._note_exclusive()

    def look(self) -> None:
        """On the loop, and once more as the connection ends."""
        self.consumed = list(self._consumer._active_tags)
        self.lost = self.lost.difference(self.consumed)
        self._note_exclusive()
        self._last = self.consumed or self._last

    def _note_exclusive(self) -> None:
        self._exclusive.update(queue.name for queue in self._consumer.queues if queue.exclusive)
