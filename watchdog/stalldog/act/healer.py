"""The slow steps of a heal: the last look before acting, the restart call, and what it cut."""

import asyncio
import contextlib
from functools import partial

from msgspec.structs import replace

from stalldog_agent.text import describe

from ..background import KeyedTasks, in_thread
from ..config import Config
from ..decide.facts import Cut, Observation, Recheck, RestartReport
from ..decide.healing.heals import Heal, Stage
from ..decide.round import Decision
from ..decide.verdicts.rules import Case
from ..observe.dependencies import connect_redis
from ..observe.evidence import Evidence
from ..observe.observer import Observer
from ..runtimes import RuntimeContext
from ..store import records
from ..store.database import StoreError
from ..store.lease import Lease, LeaseLost

_STALE_AFTER_S = 5.0


class Healer:
    def __init__(
        self,
        observer: Observer,
        evidence: Evidence,
        lease: Lease,
        config: Config,
        context: RuntimeContext,
    ) -> None:
        self._config = config
        self._cuts: dict[str, Cut] = {}
        self._observer = observer
        self._evidence = evidence
        self._lease = lease
        self._clock, self._wake = context.clock, context.wake
        self._rechecks = KeyedTasks()
        self._restarts = KeyedTasks()
        self.rechecked: dict[str, Recheck] = {}
        self._reports: dict[str, RestartReport] = {}

    def add_news(self, seen: Observation) -> Observation:
        return replace(
            seen,
            rechecked=dict(self.rechecked),
            restarting=frozenset(self._restarts.running),
            reports=dict(self._reports),
            cuts=dict(self._cuts),
        )

    def carry_out(self, decision: Decision) -> None:
        """The decision must be stored already."""
        under_way = [heal for heal in decision.memory.heals if heal.outcome is None]
        restarting = {heal.key for heal in under_way if heal.stage is Stage.RESTARTING}
        self._reports = {key: report for key, report in self._reports.items() if key in restarting}
        before, self.rechecked = self.rechecked, {}
        for heal in (heal for heal in under_way if heal.stage is Stage.CHECKING):
            if heal.key in before and before[heal.key].begun_at >= heal.stage_at:
                self.rechecked[heal.key] = before[heal.key]
            else:
                case = decision.diagnoses[heal.key].case
                self._rechecks.start(heal.key, partial(self._recheck, heal, case))
        ended = {
            heal.boot_id: heal.service
            for heal in under_way
            if heal.stage is Stage.VERIFYING and heal.boot_id and not heal.cut
        }
        self._cuts = {boot_id: cut for boot_id, cut in self._cuts.items() if boot_id in ended}
        for boot_id in ended.keys() - self._cuts.keys():
            self._rechecks.start(boot_id, partial(self._find_cut, ended[boot_id], boot_id))
        for heal in decision.restarts:
            self._restarts.start(heal.key, partial(self._restart, heal, decision))

    def close(self) -> None:
        self._rechecks.cancel()
        self._restarts.cancel()

    async def _recheck(self, heal: Heal, case: Case) -> None:
        begun_at, replica = self._clock(), self._observer.find(case.replica)
        # First, so that no fact ages while they are read.
        asked = self._evidence.logs(replica.whole), self._evidence.stacks(replica)
        logs, stacks = await asyncio.gather(*asked)
        await self._observer.recheck(replica, case.readings)
        health = self._observer.last_health.get(replica.key)
        with contextlib.suppress(StoreError, LeaseLost):  # The next round finds that out too.
            with self._lease.write() as connection:
                records.write_evidence(connection, heal, health, stacks, logs)
            self.rechecked[heal.key] = Recheck(begun_at, self._clock())
            self._wake()

    async def _find_cut(self, service: str, boot_id: str) -> None:
        farewell = None
        if url := self._config.of(service).redis:
            with contextlib.closing(connect_redis(url, self._config)) as redis:
                farewell = await in_thread(partial(redis.read_farewell, boot_id))
        if cut := farewell or self._observer.last_held(boot_id):
            self._cuts[boot_id] = cut

    async def _restart(self, heal: Heal, decision: Decision) -> None:
        part = decision.diagnoses[heal.key].replica
        replica, runtime = replace(part, key=part.whole), self._observer.runtime_of(part.whole)
        report = RestartReport("it has gone", restarted=False)
        try:
            if self._clock() - heal.stage_at > _STALE_AFTER_S:
                report = RestartReport("the watchdog was suspended just before it", restarted=False)
            elif runtime:
                report = await runtime.restart(replica, heal.stop_s, decision.restartable())
        except Exception as error:
            report = RestartReport(describe(error), restarted=False)
        self._reports[heal.key] = report
        self._wake()
