"""The loop: observe, decide, record, act. It runs while this process is the watchdog that acts."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from msgspec.structs import replace

from .act.deadman import Deadman
from .act.healer import Healer
from .act.log import RoundLog
from .act.outbox import Outbox
from .act.publisher import Publisher, Table
from .act.receivers import receivers_for
from .background import wait_for
from .config import Config
from .contact import contact_of
from .decide.facts import Observation
from .decide.policy import Policy
from .decide.round import Decision, decide
from .observe.dependencies import Dependencies, probes_for
from .observe.evidence import Evidence
from .observe.observer import Observer
from .runtimes import Runtime, RuntimeContext
from .status import Status, summarise
from .store.database import Database, StoreError
from .store.lease import BEAT_S, Lease
from .store.recorder import Recorder

_CROSSING_MARGIN_S = 0.05


def next_round_in_s(due_s: float, crossing_s: float, interval_s: float) -> float:
    """The checks that confirm a stall begin as it starts to count, not up to a round later."""
    least_s = interval_s / 4
    if due_s < crossing_s < due_s + least_s:  # The round that is due would put off the one after.
        crossing_s -= least_s
    return min(due_s, max(crossing_s, least_s))


class Supervisor:
    def __init__(
        self,
        config: Config,
        lease: Lease,
        database: Database,
        runtimes: Sequence[Runtime],
        woken: asyncio.Event,
        on_round: Callable[[Status], object],
        on_orders: Callable[[Table], object],
        goodbyes: Collection[str],
    ) -> None:
        self._config = config
        self._lease = lease
        self._contact = contact_of(config)
        self._clock = clock = database.clock
        self._woken = woken
        self._on_round = on_round
        self._can_restart = any(runtime.can_restart for runtime in runtimes)
        dependencies = Dependencies(probes_for(config), clock, woken.set)
        self._observer = Observer(runtimes, dependencies, config.limits, clock)
        self._outbox = Outbox(receivers_for(config), database, woken.set)
        self._deadman = Deadman(config.deadman, config.deadman_every_s)
        self._log = RoundLog()
        self._recorder = Recorder(database, lease, config.retention_s)
        self._publisher = Publisher(config, clock, on_orders)
        self._evidence = evidence = Evidence(self._observer, config, clock, goodbyes)
        context = RuntimeContext(clock, woken.set)
        self._healer = Healer(self._observer, evidence, lease, config, context)
        self._policy = Policy(configured=config.mode, configured_for=config.service_modes)
        self._memory = self._recorder.recall()
        self._lease_problem: str | None = None
        self._policy_problem: str | None = None

    async def run(self) -> None:
        """Returns never. Raises `LeaseLost` when another watchdog has taken over."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_lease())
                group.create_task(self._outbox.run())
                group.create_task(self._deadman.run())
                group.create_task(self._publisher.run())
                await self._rounds()
        finally:
            self._healer.close()
            self._evidence.close()
            self._observer.close()

    async def _rounds(self) -> None:
        await self._observer.first_look()
        interval_s, due_at = self._config.timings.interval_s, time.monotonic()
        while True:
            self._woken.clear()
            scheduled = time.monotonic() >= due_at - 0.002
            if scheduled:
                due_at = max(due_at + interval_s, time.monotonic() + interval_s / 2)
            seen = await self._observer.observe(scheduled=scheduled, inspect=self._healer.rechecked)
            decision = self._round(self._evidence.add_to(self._healer.add_news(seen)))
            if scheduled:
                left_s = decision.look_again_at - self._clock() + _CROSSING_MARGIN_S
                now = time.monotonic()
                due_at = now + next_round_in_s(due_at - now, left_s, interval_s)
            await wait_for(self._woken, due_at - time.monotonic())

    def _round(self, seen: Observation) -> Decision:
        """No `await` in here: what is decided is recorded and begun with nothing in between."""
        self._read_policy()
        more = {"damage": self._recorder.damage, "store_problem": self._policy_problem}
        seen = replace(seen, contact=self._contact, **more)
        decision, status = self._decide(seen)
        letters = self._outbox.letters(decision)
        try:
            self._recorder.record(decision, status, partial(self._outbox.save, new=letters))
            self._outbox.post(letters, seen.now, saved=True)
        except StoreError as error:
            problem = self._lease_problem or str(error)
            decision, status = self._decide(replace(seen, store_problem=problem))
            self._outbox.post(self._outbox.letters(decision), seen.now, saved=False)
            self._recorder.keep_unsaved(decision)

        self._memory = decision.memory
        self._healer.carry_out(decision)
        self._evidence.gather(decision)
        self._publisher.announce(decision)
        self._log.note(decision)
        self._deadman.note_round()
        self._on_round(status)
        return decision

    def _decide(self, seen: Observation) -> tuple[Decision, Status]:
        decision = decide(self._memory, seen, self._policy, self._config.limits)
        return decision, summarise(decision, self._outbox.status(), can_restart=self._can_restart)

    def _read_policy(self) -> bool:
        """Returns whether it has changed. One that cannot be read may forbid a heal."""
        try:
            self._recorder.refresh_policy()
            self._policy_problem = None
        except StoreError as error:
            self._policy_problem = str(error)
        before, self._policy = (
            self._policy,
            replace(self._policy, changes=self._recorder.policy.changes),
        )
        return before != self._policy

    async def _keep_lease(self) -> None:
        while True:
            try:
                self._lease.keep()
                self._lease_problem = None
            except StoreError as error:
                self._lease_problem = str(error)
            if self._read_policy():
                self._woken.set()
            await asyncio.sleep(BEAT_S)
