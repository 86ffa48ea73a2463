"""How one fetch loop's jobs have ended, by their names. Any thread may write, and none waits."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..contract import Task
from ..frames.errors import error_text
from ..text import clean

_MOST_NAMES = 100
_MOST_IDS = 100
_A_RUN = 3
_PERIOD_S = 300.0


class _Record:
    finished = failed = finished_in_a_row = failed_in_a_row = 0
    finished_at: float | None = None
    failed_at: float | None = None
    failing_since = ended_at = 0.0
    error = ""
    longest_s = longest_before_s = -1.0
    """In this period and in the one before."""


class Outcomes:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.failed_in_a_row = 0
        self.any_finished = False
        self._failing_since = 0.0
        self._failed_ids: set[str] = set()
        self._clock = clock
        self._period_began_at = clock()
        self._records: dict[str, _Record] = {}

    @property
    def failing_s(self) -> float | None:
        since = self._failing_since
        return round(self._clock() - since, 3) if self.failed_in_a_row else None

    @property
    def still_failing(self) -> bool:
        """One task may go on failing while the jobs of others finish."""
        runs = (record.failed_in_a_row for record in self._records.copy().values())
        return bool(self.failed_in_a_row) or max(runs, default=0) >= _A_RUN

    def finished(self, name: str, took_s: float) -> None:
        record = self._records.get(name) or self._add(name)
        record.finished_at = record.ended_at = self._clock()
        record.finished += 1
        record.finished_in_a_row += 1
        record.failed_in_a_row = self.failed_in_a_row = 0
        self.any_finished = True
        if took_s > record.longest_s:
            record.longest_s = took_s

    def failed(
        self, name: str, id: str, error: BaseException | str, payload: object = None
    ) -> None:
        """One job that fails again and again says nothing of the process, so it counts once.

        `payload` is the job's data, which is kept out of the error's text.
        """
        record, now = self._records.get(name) or self._add(name), self._clock()
        record.error = error_text(error, payload)
        record.failed += 1
        record.finished_in_a_row = 0
        if id and id in self._failed_ids and record.failed_in_a_row:
            return
        record.failed_at = record.ended_at = now
        if len(self._failed_ids) >= _MOST_IDS:
            self._failed_ids = set()
        self._failed_ids.add(id)
        if not record.failed_in_a_row:
            record.failing_since = now
        if not self.failed_in_a_row:
            self._failing_since = now
        record.failed_in_a_row += 1
        self.failed_in_a_row += 1

    def read(self) -> list[tuple[str, _Record]]:
        records, now = list(self._records.copy().items()), self._clock()
        if now - self._period_began_at > _PERIOD_S:
            self._period_began_at = now
            for _, record in records:
                record.longest_before_s, record.longest_s = record.longest_s, -1.0
        return records

    def _add(self, name: str) -> _Record:
        """Some apps give each job a name of its own, so half of the names go at once."""
        if len(self._records) >= _MOST_NAMES:
            latest = sorted(self._records.copy().items(), key=lambda pair: -pair[1].ended_at)
            self._records = dict(latest[: _MOST_NAMES // 2])
        return self._records.setdefault(name, _Record())


def latest_tasks(queues: Iterable[tuple[str, Outcomes]], most: int) -> tuple[Task, ...]:
    found = [(queue, it, *named) for queue, it in queues for named in it.read()]
    found.sort(key=lambda each: -each[3].ended_at)
    return tuple(_shown(queue, name, record, it._clock) for queue, it, name, record in found[:most])


def _shown(queue: str, name: str, record: _Record, clock: Callable[[], float]) -> Task:
    def age_s(at: float | None) -> float | None:
        return None if at is None else round(clock() - at, 3)

    in_a_row, longest_s = record.failed_in_a_row, max(record.longest_s, record.longest_before_s)
    return Task(
        queue=clean(queue, 100),
        name=clean(name, 100),
        finished=record.finished,
        failed=record.failed,
        finished_in_a_row=record.finished_in_a_row,
        failed_in_a_row=in_a_row,
        finished_age_s=age_s(record.finished_at),
        failed_age_s=age_s(record.failed_at),
        failing_s=age_s(record.failing_since) if in_a_row else None,
        error=record.error if in_a_row else None,
        longest_s=round(longest_s, 3) if longest_s >= 0 else None,
    )
