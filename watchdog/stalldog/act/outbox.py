"""Alerts on their way out: in order for each receiver, at least once, and never in a round's way.

The queues live in memory and are mirrored in the store, so alerts survive a crash and still go out
while the store is full.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple

from msgspec import DecodeError
from msgspec.json import decode
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from .. import log
from ..decide.alerts.incidents import Incident
from ..decide.round import Decision
from ..status import ReceiverStatus
from ..store.database import LAST_ROUND, Database, StoreError
from .http import PartlyDelivered, Undelivered, any_error_as_undelivered
from .notice import Notice, notice_of, reminder_of
from .receivers import Receiver, heir_to

_MOST_WAITING = 10_000
_LONGEST_RETRY_AFTER_S = 600.0
_backoff = wait_exponential(multiplier=0.5, max=15)
_STORED = """
    SELECT id, CAST(alert_id AS BLOB), CAST(receiver AS BLOB), CAST(body AS BLOB) FROM outbox
    ORDER BY id
"""
"""As bytes, since one row with text that is not UTF-8 would fail the whole query."""


class Letter(NamedTuple):
    alert_id: str
    receiver: str
    """Its address."""
    body: bytes


class Outbox:
    def __init__(
        self, receivers: Mapping[str, Receiver], database: Database, wake: Callable[[], object]
    ) -> None:
        self._receivers = receivers
        self._clock = database.clock
        self._wake = wake
        self._queues: dict[str, deque[Letter]] = {name: deque() for name in receivers}
        self._arrived = {name: asyncio.Event() for name in receivers}
        self._unstored: dict[Letter, None] = {}
        """Letters that wait, in order, and that the store lacks."""
        self._finished: set[tuple[str, str]] = set()
        """The alert and receiver of each letter that the store has, and that waits no longer."""
        self._damaged_rows: list[int] = []
        self._problems: dict[str, str] = {}
        self._reminded_at = self._clock()
        with contextlib.suppress(StoreError):
            [(last_round_at,)] = database.read(LAST_ROUND)
            self._reminded_at = last_round_at or self._reminded_at
            for row, *fields in database.read(_STORED):
                self._restore(row, *fields)

    def letters(self, decision: Decision) -> list[Letter]:
        letters: list[Letter] = []
        for alert in decision.alerts:
            word = partial(notice_of, alert, self._clock, decision.seen.contact)
            for receiver in self._receivers.values():
                if receiver.wants(alert.incident.severity):
                    letters += _worded(receiver, alert.incident, alert.event, word)
        for name in self._receivers:
            letters += self._reminders(name, decision)
        return letters

    def save(self, connection: Connection, new: Iterable[Letter]) -> None:
        """Part of the round's transaction. Call `post` once it has ended, well or badly."""
        connection.executemany("DELETE FROM outbox WHERE id = ?", zip(self._damaged_rows))
        connection.executemany(
            "DELETE FROM outbox WHERE alert_id = ? AND receiver = ?", self._finished
        )
        connection.executemany(
            "INSERT OR IGNORE INTO outbox (alert_id, receiver, body) VALUES (?, ?, ?)",
            [*self._unstored, *new],
        )

    def post(self, letters: list[Letter], now: float, *, saved: bool) -> None:
        self._reminded_at = now
        if saved:
            self._unstored, self._finished, self._damaged_rows = {}, set(), []
        else:
            self._unstored |= dict.fromkeys(letters)
        for letter in letters:
            self._enqueue(letter)

    def status(self) -> list[ReceiverStatus]:
        return [
            ReceiverStatus(name, receiver.label, len(self._queues[name]), self._problems.get(name))
            for name, receiver in self._receivers.items()
        ]

    async def run(self) -> None:
        await asyncio.gather(*map(self._deliver_to, self._receivers), asyncio.Event().wait())

    def _reminders(self, name: str, decision: Decision) -> Iterator[Letter]:
        """One at each multiple of the receiver's period, unless the last one is still waiting."""
        receiver, now = self._receivers[name], decision.seen.now
        if not (every_s := receiver.remind_every_s):
            return
        waiting = None
        for incident in decision.memory.incidents.values():
            before = max(0.0, self._reminded_at - incident.opened_at) // every_s
            if (now - incident.opened_at) // every_s > before and receiver.wants(incident.severity):
                word = partial(reminder_of, incident, now, self._clock, decision.seen.contact)
                waiting = waiting or {letter.alert_id for letter in self._queues[name]}
                for letter in _worded(receiver, incident, "reminder", word):
                    if letter.alert_id not in waiting:
                        yield letter

    def _restore(self, row: int, alert_id: bytes, receiver: bytes, body: bytes) -> None:
        try:
            decode(body)  # A receiver might answer 500 to it for ever.
            self._enqueue(Letter(alert_id.decode(), receiver.decode(), body))
        except (DecodeError, ValueError, RecursionError):
            log.error("the stored alert in row %d of the outbox is damaged; dropped it", row)
            self._damaged_rows.append(row)

    def _enqueue(self, letter: Letter) -> None:
        if (name := heir_to(letter.receiver, self._receivers)) is None:
            log.warning("stored alert %s waits for a receiver that is not set", letter.alert_id)
            return
        queue = self._queues[name]
        queue.append(letter)
        if len(queue) > _MOST_WAITING:
            log.error("too many alerts wait for %s; dropped an old one", name)
            self._finish(queue[1])  # The first is being sent.
            del queue[1]
        self._arrived[name].set()

    def _finish(self, letter: Letter) -> None:
        if letter in self._unstored:
            del self._unstored[letter]
        else:
            self._finished.add((letter.alert_id, letter.receiver))

    async def _deliver_to(self, name: str) -> None:
        queue = self._queues[name]
        while True:
            await self._arrived[name].wait()
            self._arrived[name].clear()
            while queue:
                await self._deliver(name, queue[0].body)
                self._finish(queue.popleft())
            self._wake()

    async def _deliver(self, name: str, body: bytes) -> None:
        """Returns once it is taken, or never will be."""
        receiver = self._receivers[name]

        def pause_s(state: RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, Undelivered)
            self._problems[name] = str(error)
            if state.attempt_number.bit_count() == 1:  # The 1st, 2nd, 4th, 8th...
                log.warning("%s has not taken an alert (%s); retrying", receiver.label, error)
            return max(_backoff(state), min(error.retry_after_s, _LONGEST_RETRY_AFTER_S))

        may_pass = retry_if_exception(lambda why: isinstance(why, Undelivered) and not why.final)
        try:
            async for attempt in AsyncRetrying(retry=may_pass, wait=pause_s):
                with attempt, any_error_as_undelivered():
                    await receiver.send(body)
            self._problems.pop(name, None)
        except Undelivered as error:
            self._problems[name] = str(error)
            partly = isinstance(error, PartlyDelivered)
            outcome = "only the others have it" if partly else "dropped it"
            log.error("%s rejects an alert (%s); %s", receiver.label, error, outcome)


def _worded(
    receiver: Receiver, incident: Incident, event: str, word: Callable[[], Notice]
) -> list[Letter]:
    """Empty if it cannot be worded. That does no I/O, so it would fail again."""
    try:
        notice = word()
        return [Letter(f"{notice.incident}:{event}", receiver.address, receiver.body(notice))]
    except Exception:
        log.exception("cannot word a %s alert for %s; dropped it", incident.kind, receiver.label)
        return []
