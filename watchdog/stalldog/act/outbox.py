"""Alerts on their way out: in order for each receiver, at least once, and never in a round's way.

The queues live in memory and are mirrored in the store, so alerts survive a crash and still go out
while the store is full.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from sqlite3 import Connection
from typing import NamedTuple

from msgspec.json import encode
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from ..decide.incidents import Alert
from ..store.database import Database, StoreError
from .webhook import Undelivered, Webhook, payload

log = logging.getLogger("stalldog")

_MOST_WAITING = 10_000
_LONGEST_RETRY_AFTER_S = 600.0
_backoff = wait_exponential(multiplier=0.5, max=15)


class Letter(NamedTuple):
    alert_id: str
    receiver: str
    body: bytes


class Outbox:
    def __init__(
        self, receivers: Mapping[str, Webhook], database: Database, wake: Callable[[], object]
    ) -> None:
        self._receivers = receivers
        self._clock = database.clock
        self._wake = wake
        self._queues: dict[str, deque[Letter]] = {name: deque() for name in receivers}
        self._arrived = {name: asyncio.Event() for name in receivers}
        self._unsaved: dict[Letter, bool] = {}
        """For each letter that the store is wrong about: whether it is still to be sent."""
        with contextlib.suppress(StoreError):
            rows = database.read("SELECT alert_id, receiver, body FROM outbox ORDER BY id")
            self._enqueue(
                letter for letter in map(Letter._make, rows) if letter.receiver in receivers
            )

    def letters(self, alerts: Iterable[Alert]) -> list[Letter]:
        bodies = [payload(alert, self._clock) for alert in alerts]
        return [
            Letter(f"{body['incident']}:{body['event']}", receiver, encode(body))
            for body in bodies
            for receiver in self._receivers
        ]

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

    def post(self, letters: list[Letter], *, saved: bool) -> None:
        self._unsaved = {} if saved else self._unsaved | dict.fromkeys(letters, True)
        self._enqueue(letters)

    async def run(self) -> None:
        await asyncio.gather(*map(self._deliver_to, self._receivers), asyncio.Event().wait())

    def _enqueue(self, letters: Iterable[Letter]) -> None:
        for letter in letters:
            queue = self._queues[letter.receiver]
            queue.append(letter)
            if len(queue) > _MOST_WAITING:
                log.error("too many alerts wait for %s; dropped an old one", letter.receiver)
                self._unsaved[queue[1]] = False  # The first is being sent.
                del queue[1]
            self._arrived[letter.receiver].set()

    async def _deliver_to(self, name: str) -> None:
        receiver, queue = self._receivers[name], self._queues[name]

        def pause_s(state: RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, Undelivered)
            if state.attempt_number.bit_count() == 1:  # The 1st, 2nd, 4th, 8th...
                log.warning("%s has not taken an alert (%s); retrying", receiver.label, error)
            return max(_backoff(state), min(error.retry_after_s, _LONGEST_RETRY_AFTER_S))

        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda it: isinstance(it, Undelivered) and not it.final),
            wait=pause_s,
        )
        while True:
            await self._arrived[name].wait()
            self._arrived[name].clear()
            while queue:
                try:
                    await retrying(receiver.send, queue[0].body)
                except Undelivered as error:
                    log.error("%s rejects an alert (%s); dropped it", receiver.label, error)
                self._unsaved[queue.popleft()] = False
            self._wake()
