"""A place in a prefork pool, and how long it may go without a child that works."""

from __future__ import annotations

import time

from .celery_board import Row

_MOST_GRACES = 10
_WORKING_SHARE = 0.02
"""Of one CPU. A child that loads a model uses more, and one that polls for a server less."""


class Slot:
    """It outlasts its children, since they may die one after another as they start."""

    def __init__(self, now: float) -> None:
        self.free_since = now
        self._gap: _Gap | None = None

    def worked_at(self, at: float) -> None:
        if self._gap and at > self._gap.since:
            self._gap = None

    def is_on_its_way(self, pid: int | None, row: Row | None, now: float, grace_s: float) -> bool:
        """Of a slot with no child that is up. An exit and the next start each have the grace."""
        leaves = row is not None and row.job >= 0
        if self._gap is None or (self._gap.is_for_exit and not leaves):
            self._gap = _Gap(now, is_for_exit=leaves)
        return self._gap.is_excused(pid, now, grace_s)


class _Gap:
    def __init__(self, since: float, *, is_for_exit: bool) -> None:
        self.since = since
        self.is_for_exit = is_for_exit
        self._graces = 1
        self._first_pid: int | None = None
        self._used_s = 0.0

    def is_excused(self, pid: int | None, now: float, grace_s: float) -> bool:
        """The first child earns one more grace for each in which it has worked."""
        if pid and not self._first_pid:
            self._first_pid, self._used_s = pid, _cpu_s(pid)
        over = now >= self.since + self._graces * grace_s
        if over and pid and pid == self._first_pid and self._graces < _MOST_GRACES:
            used_s = _cpu_s(pid)
            if used_s - self._used_s > _WORKING_SHARE * grace_s:
                self._graces, self._used_s = self._graces + 1, used_s
        return now < self.since + self._graces * grace_s


def _cpu_s(pid: int) -> float:
    """By Linux's clock for a process. Elsewhere it is zero."""
    try:
        return time.clock_gettime(~pid << 3 | 2)
    except OSError:
        return 0.0
