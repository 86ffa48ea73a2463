"""Sends together the requests that are made together."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_MOST = 100
"""Redis serves nobody else while it works on a batch."""


class Batcher(Generic[Request, Reply]):
    """A request waits for nothing but the end of this turn of the loop, or the batch before it."""

    def __init__(self, send: Callable[[list[Request]], Awaitable[Sequence[Reply]]]) -> None:
        self._send = send
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._sender: asyncio.Task[None] | None = None

    def submit(self, request: Request) -> asyncio.Future[Reply]:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        return reply

    async def _send_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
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
