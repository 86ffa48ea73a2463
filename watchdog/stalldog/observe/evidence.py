"""Fetches what an alert should quote, and only for the replicas that a round has asked about."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from functools import partial

from msgspec.structs import replace

from stalldog_agent.stacks import Stacks

from ..background import KeyedTasks, in_thread
from ..config import Config
from ..decide.facts import Observation, Replica
from ..decide.round import Decision
from .dependencies import connect_redis
from .health import ask_for_stacks
from .observer import Observer

_LIMIT_S = 2.5
_LOGS_KEPT = 64 * 1024


class Evidence:
    def __init__(
        self,
        observer: Observer,
        config: Config,
        clock: Callable[[], float],
        goodbyes: Collection[str],
    ) -> None:
        """`goodbyes` are those that come over HTTP. Another thread adds to them."""
        self._observer = observer
        self._config = config
        self._clock = clock
        self._by_url = goodbyes
        self._farewells: dict[str, bool] = {}
        """For each process that seems to have crashed: whether Redis says otherwise."""
        self._stacks: dict[str, Stacks | None] = {}
        self._stacks_at: dict[str, float] = {}
        self._logs: dict[str, str] = {}
        self._tasks = KeyedTasks()

    def add_to(self, seen: Observation) -> Observation:
        by_redis = (boot_id for boot_id, orderly in self._farewells.items() if orderly)
        goodbyes = frozenset(self._by_url).union(by_redis)
        return replace(seen, stacks=dict(self._stacks), logs=dict(self._logs), goodbyes=goodbyes)

    def gather(self, decision: Decision) -> None:
        crashed = {
            crash.life.boot_id: crash.life.service
            for crash in decision.memory.crashes
            if crash.life.boot_id and crash.exit_code is None
        }
        for known, wanted in (
            (self._stacks, decision.wants_stacks),
            (self._stacks_at, decision.wants_stacks),
            (self._logs, decision.wants_logs),
            (self._farewells, crashed),
        ):
            for key in known.keys() - wanted:
                del known[key]
        for key in decision.wants_stacks:
            case, asked_at = decision.diagnoses[key].case, self._stacks_at.get(key)
            if asked_at is None or self._clock() - asked_at > case.timings.stall_after_s / 2:
                self._tasks.start(f"stacks of {key}", partial(self._keep_stacks, case.replica))
        for key in decision.wants_logs - self._logs.keys():
            self._tasks.start(f"logs of {key}", partial(self._keep_logs, key, decision))
        for boot_id in crashed.keys() - self._farewells.keys():
            self._tasks.start(boot_id, partial(self._read_farewell, crashed[boot_id], boot_id))

    async def stacks(self, replica: Replica) -> Stacks | None:
        if replica.endpoint is None or replica.check:
            return None
        return await ask_for_stacks(replica.endpoint, _LIMIT_S)

    async def logs(self, key: str) -> str:
        with contextlib.suppress(TimeoutError):
            if runtime := self._observer.runtime_of(key):
                return (await asyncio.wait_for(runtime.logs(key), _LIMIT_S))[-_LOGS_KEPT:]
        return "(the logs could not be read in time)"

    def close(self) -> None:
        self._tasks.cancel()

    async def _keep_stacks(self, replica: Replica) -> None:
        key, asked_at = replica.key, self._clock()
        self._stacks[key] = await self.stacks(replica) or self._stacks.get(key)
        self._stacks_at[key] = asked_at

    async def _keep_logs(self, key: str, decision: Decision) -> None:
        diagnosis = decision.diagnoses.get(key)
        self._logs[key] = await self.logs(diagnosis.replica.whole if diagnosis else key)

    async def _read_farewell(self, service: str, boot_id: str) -> None:
        orderly = False
        if url := self._config.of(service).redis:
            with contextlib.closing(connect_redis(url, self._config)) as redis:
                orderly = await in_thread(partial(redis.ended_on_purpose, boot_id))
        self._farewells[boot_id] = orderly
