"""Alerts on their way out: in order for each receiver, at least once, and never in a round's way.

The queues live in memory and are mirrored in the store, so alerts survive a crash and still go out
while the store is full.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from sqlite3 import Connection
from typing import NamedTuple

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from .. import log
from ..decide.round import Decision
from ..status import ReceiverStatus
from ..store.database import Database, StoreError
from .http import Undelivered
from .notice import notice_of, reminder_of
from .receivers import Receiver, heir_to

_MOST_WAITING = 10_000
_LONGEST_RETRY_AFTER_S = 600.0
_backoff = wait_exponential(multiplier=0.5, max=15)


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
        self._unsaved: dict[Letter, bool] = {}
        """For each letter that the store is wrong about: whether it is still to be sent."""
        self._problems: dict[str, str] = {}
        self._reminded_at = self._clock()
        with contextlib.suppress(StoreError):
            [(last_round_at,)] = database.read("SELECT max(at) FROM snapshots")
            self._reminded_at = last_round_at or self._reminded_at
            rows = database.read("SELECT alert_id, receiver, body FROM outbox ORDER BY id")
            self._enqueue(map(Letter._make, rows))

    def letters(self, decision: Decision) -> list[Letter]:
        notices = [notice_of(alert, self._clock) for alert in decision.alerts]
        letters = [
            Letter(f"{notice.incident}:{notice.event}", receiver.address, receiver.body(notice))
            for notice in notices
            for receiver in self._receivers.values()
            if receiver.wants(notice.severity)
        ]
        for name in self._receivers:
            letters += self._reminders(name, decision)
        return letters

    def save(self, connection: Connection, new: Iterable[Letter]) -> None:
        """Part of the round's transaction. Call `post` once it has ended, well or badly."""
        for letter, waiting in {**self._unsaved, **dict.fromkeys(new, True)}.items():
            if waiting:
                insert = "INSERT OR IGNORE INTO outbox (alert_id, receiver, body) VALUES (?, ?, ?)"
                connection.execute(insert, letter)
            else:
                connection.execute(
                    "DELETE FROM outbox WHERE alert_id = ? AND receiver = ?", letter[:2]
                )

    def post(self, letters: list[Letter], now: float, *, saved: bool) -> None:
        self._reminded_at = now
        self._unsaved = {} if saved else self._unsaved | dict.fromkeys(letters, True)
        self._enqueue(letters)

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
                notice = reminder_of(incident, now, self._clock)
                waiting = waiting or {letter.alert_id for letter in self._queues[name]}
                if (alert_id := f"{notice.incident}:reminder") not in waiting:
                    yield Letter(alert_id, receiver.address, receiver.body(notice))

    def _enqueue(self, letters: Iterable[Letter]) -> None:
        for letter in letters:
            if (name := heir_to(letter.receiver, self._receivers)) is None:
                log.warning("stored alert %s waits for a receiver that is not set", letter.alert_id)
                continue
            queue = self._queues[name]
            queue.append(letter)
            if len(queue) > _MOST_WAITING:
                log.error("too many alerts wait for %s; dropped an old one", name)
                self._unsaved[queue[1]] = False  # The first is being sent.
                del queue[1]
            self._arrived[name].set()

    async def _deliver_to(self, name: str) -> None:
        receiver, queue = self._receivers[name], self._queues[name]

        def pause_s(state: RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, Undelivered)
            self._problems[name] = str(error)
            if state.attempt_number.bit_count() == 1:  # The 1st, 2nd, 4th, 8th...
                log.warning("%s has not taken an alert (%s); retrying", receiver.label, error)
            return max(_backoff(state), min(error.retry_after_s, _LONGEST_RETRY_AFTER_S))

        may_pass = retry_if_exception(lambda why: isinstance(why, Undelivered) and not why.final)
        retrying = AsyncRetrying(retry=may_pass, wait=pause_s)
        while True:
            await self._arrived[name].wait()
            self._arrived[name].clear()
            while queue:
                try:
                    await retrying(receiver.send, queue[0].body)
                    self._problems.pop(name, None)
                except Undelivered as error:
                    self._problems[name] = str(error)
                    log.error("%s rejects an alert (%s); dropped it", receiver.label, error)
                self._unsaved[queue.popleft()] = False
            self._wake()
