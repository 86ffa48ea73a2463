"""Tells the replicas their mode and who may exit, and tells Redis who has been seen to die."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..background import in_thread, wait_for
from ..config import Config
from ..decide.round import Decision
from ..observe.dependencies import connect_redis
from ..store.clock import since_boot_s
from .orders import table_of_orders

_REPEAT_S = 2.5
"""Between slow rounds and through outages, so that a Redis that is back hears soon."""


class Table(NamedTuple):
    fields: dict[str, bytes]
    built_at: float

    @property
    def age_s(self) -> float:
        return since_boot_s() - self.built_at


class Publisher:
    """Each way to the replicas has a task of its own, so that one that hangs delays no other."""

    def __init__(
        self, config: Config, clock: Callable[[], float], serve: Callable[[Table], object]
    ) -> None:
        self._config = config
        self._clock = clock
        self._serve = serve
        self._latest: Decision | None = None
        self._deaths: dict[str, set[str]] = {url: set() for url in config.servers("redis")}
        self._news = {url: asyncio.Event() for url in (None, *self._deaths)}
        """For our own server, and for each Redis by its URL."""

    def announce(self, decision: Decision) -> None:
        self._latest = decision
        for deaths in self._deaths.values():
            deaths.update(decision.deaths)
        for news in self._news.values():
            news.set()

    async def run(self) -> None:
        await asyncio.gather(self._keep_serving(), *map(self._keep_writing, self._deaths))

    async def _keep_serving(self) -> None:
        while True:
            self._serve(await self._next_table(None))

    async def _keep_writing(self, url: str) -> None:
        redis = connect_redis(url, self._config)
        while True:
            table = await self._next_table(url)
            deaths, self._deaths[url] = self._deaths[url], set()
            await in_thread(partial(redis.write_orders, table.fields, deaths))

    async def _next_table(self, url: str | None) -> Table:
        await wait_for(self._news[url], _REPEAT_S if self._latest else None)
        self._news[url].clear()
        assert self._latest
        return Table(table_of_orders(self._latest, self._clock()), since_boot_s())
