"""The replica's own word on Postgres: whether it answers, and whose lock the replica waits for."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

from ..clients.postgres import PostgresProbe
from ..contract import Dependency, Lock
from .ports import own_ports
from .probe import TIMEOUT_S, Probe
from .problems import Problems

_LOCK_SHOWN_S = 600.0


class DatabaseProbe(Probe):
    def __init__(self, url: str, every_s: float, problems: Problems) -> None:
        self._postgres = postgres = PostgresProbe(url, TIMEOUT_S)
        self._lock: tuple[Lock, float] | None = None
        self._table_locked_at = -math.inf
        self._sees_locks = False
        check, afresh = self._noting_locks(postgres), self._noting_locks(postgres.afresh)
        super().__init__("postgres", check, every_s, problems, afresh)

    def excuses(self, moment: float) -> bool:
        """Jobs contend for rows all day, so only a table's lock excuses a failure."""
        return super().excuses(moment) or self._table_locked_at >= moment

    def read(self) -> Dependency | None:
        reading, (lock, seen_at) = super().read(), self._lock or (None, -math.inf)
        age_s = round(time.monotonic() - seen_at, 3) if lock else math.inf
        lock = replace(lock, age_s=age_s) if lock and age_s < _LOCK_SHOWN_S else None
        return reading and replace(reading, sees_locks=self._sees_locks, lock=lock)

    def _noting_locks(self, ask: Callable[[], None]) -> Callable[[], None]:
        def check() -> None:
            ask()
            locks = self._postgres.locks
            self._sees_locks = locks is not None
            if locks and locks.waits and (lock := locks.waited_for(own_ports())):
                self._lock = lock, time.monotonic()
                if lock.table:
                    self._table_locked_at = time.monotonic()

        return check
