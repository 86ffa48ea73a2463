"""Sends together the requests that are made together."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_MOST = 100
"""Redis serves nobody else while it works on a batch."""


class Batcher(Generic[Request, Reply]):
    """A request waits for nothing but the end of this turn of the loop, or the batches before it.

    A batch is full at `size()` requests. A full one may go while one other is under way, so that
    Redis has work while this process reads the other's reply. Two that are made together go in
    turn: sent together they would be answered together, and the two sides would never overlap.
    """

    def __init__(
        self,
        send: Callable[[list[Request]], Awaitable[Sequence[Reply]]],
        size: Callable[[], int] = lambda: _MOST,
    ) -> None:
        self._send = send
        self._size = size
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._under_way = 0
        self._senders: set[asyncio.Task[None]] = set()

    def submit(self, request: Request) -> asyncio.Future[Reply]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            sender = loop.create_task(self._send_all())
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        reply: asyncio.Future[Reply] = loop.create_future()
        self._waiting.append((request, reply))
        return reply

    def _next_batch(self) -> list[tuple[Request, asyncio.Future[Reply]]]:
        """Requests that may not go yet are left to the sender of a batch that is under way."""
        size = min(self._size(), _MOST)
        if self._under_way >= (2 if len(self._waiting) >= size else 1):
            return []
        batch, self._waiting = self._waiting[:size], self._waiting[size:]
        return batch

    async def _send_all(self) -> None:
        while batch := self._next_batch():
            self._under_way += 1
            try:
                replies = await self._send([request for request, _ in batch])
                answered = list(zip(batch, replies, strict=True))
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), reply in answered:
                    if not future.done():
                        future.set_result(reply)
            finally:
                self._under_way -= 1
