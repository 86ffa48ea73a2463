"""Pings a dead man's switch for as long as rounds end, so that silence pages someone."""

import asyncio

from .. import log
from .http import Remote, Undelivered, any_error_as_undelivered

_RETRY_S = 5.0


class Deadman:
    def __init__(self, url: str | None, every_s: float) -> None:
        self._remote = Remote(url) if url else None
        self._every_s = every_s
        self._round_ended = asyncio.Event()

    def note_round(self) -> None:
        self._round_ended.set()

    async def run(self) -> None:
        failing = False
        while self._remote:
            self._round_ended.clear()
            await self._round_ended.wait()
            try:
                with any_error_as_undelivered():
                    await self._remote.request()
                failing = False
            except Undelivered as error:
                if not failing:
                    log.warning("the dead-man ping to %s fails (%s)", self._remote.host, error)
                failing = True
            await asyncio.sleep(min(self._every_s, _RETRY_S) if failing else self._every_s)
