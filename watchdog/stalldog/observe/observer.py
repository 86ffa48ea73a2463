"""Gathers one round's facts. Whatever is slow is left running, and counts in a later round."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial

from msgspec.structs import replace

from stalldog_agent.contract import Health, HeldJobs
from stalldog_agent.local_fault import Timings

from ..background import KeyedTasks, wait_briefly
from ..decide.facts import Cut, Endpoint, Observation, Replica, Sample, ServiceLimits, Trouble
from ..runtimes import Runtime
from .dependencies import Dependencies
from .health import Answer, ask
from .processes import Processes


def answer_limit_s(timings: Timings) -> float:
    """Just short of a round, so that a silent replica is asked again in the next one."""
    return min(5.0, max(1.0, 0.9 * timings.interval_s))


def _held(health: Health) -> tuple[str, Cut]:
    in_flight = sum(consumer.in_flight for consumer in health.local.consumers)
    jobs = health.local.jobs or HeldJobs(unlisted=in_flight)
    return health.replica.boot_id, Cut(jobs, certain=False)


class Observer:
    def __init__(
        self,
        runtimes: Sequence[Runtime],
        dependencies: Dependencies,
        limits: ServiceLimits,
        clock: Callable[[], float],
    ) -> None:
        timings = limits.default.timings
        self.last_health: dict[str, Health] = {}
        self._former: deque[tuple[str, Cut]] = deque(maxlen=100)
        """What the processes that have ended held, by their last answers."""
        self._runtimes = runtimes
        self._dependencies = dependencies
        self._clock = clock
        self._answer_limit_s = answer_limit_s(timings)
        self._patience_s = min(0.5, timings.interval_s / 4)
        self._samples: dict[str, Sample] = {}
        self._processes = Processes(limits)
        self._asking = KeyedTasks()
        self._listing = KeyedTasks()

    async def first_look(self) -> None:
        """Give the runtimes longer than usual, so that the first round does not see nobody."""
        await self._list(patience_s=self._answer_limit_s)

    async def observe(self, *, scheduled: bool, inspect: Collection[str]) -> Observation:
        """A round that an event brought forward asks nobody; it only acts on what has come in."""
        if scheduled:
            self._dependencies.also_probe(need for each in self._runtimes for need in each.declared)
            probes = self._dependencies.start_probes()
            await self._list(self._patience_s)
            replicas, ask = self._replicas(), self._ask
            asks = [self._asking.start(replica.key, partial(ask, replica)) for replica in replicas]
            await wait_briefly([*probes, *asks], self._patience_s)
        wholes = {it.whole for it in self._replicas() if it.key in inspect} if inspect else ()
        inspections = [
            self._listing.start(key, partial(runtime.inspect, key))
            for key in wholes
            if (runtime := self.runtime_of(key))
        ]
        await wait_briefly(inspections, max(0.5, self._patience_s))
        return self.take_facts()

    def take_facts(self) -> Observation:
        replicas = self._replicas()
        keys = {replica.key for replica in replicas}
        self._samples = {key: sample for key, sample in self._samples.items() if key in keys}
        gone = map(self.last_health.pop, self.last_health.keys() - keys)
        self._former.extend(map(_held, gone))
        now, runtimes = self._clock(), self._runtimes
        by_engine = {
            name: replace(reading, at=now)
            for runtime in self._runtimes
            for name, reading in runtime.readings.items()
        }
        return Observation(
            now=now,
            replicas=tuple(replicas),
            samples=dict(self._samples),
            readings=self._dependencies.take_readings() | by_engine,
            heartbeats=self._dependencies.heartbeats,
            locks=self._dependencies.locks,
            runtime_problems={each.name: each.problem for each in self._runtimes if each.problem},
            named_services=frozenset().union(*(each.services or () for each in runtimes)),
            engine_ok=next((not it.problem for it in runtimes if it.services is None), None),
            unresolved={name: why for each in runtimes for name, why in each.unresolved.items()},
            stops={name: stop for each in runtimes for name, stop in each.stops.items()},
        )

    async def recheck(self, replica: Replica, dependencies: Collection[str] = ()) -> None:
        """The replica first, so that no probe of a dependency is older than its answer."""
        await self._ask(replica)
        await self._dependencies.probe_afresh(dependencies)

    def last_held(self, boot_id: str) -> Cut | None:
        """By the process's last answer, which may only count its jobs."""
        known = (*map(_held, self.last_health.values()), *self._former)
        return next((cut for holder, cut in known if holder == boot_id), None)

    def runtime_of(self, key: str) -> Runtime | None:
        return next((runtime for runtime in self._runtimes if key in runtime.replicas), None)

    def find(self, replica: Replica) -> Replica:
        """As its runtime keys it. The core renames those that are known only by address."""
        same = (other for other in self._replicas() if other.endpoint == replica.endpoint)
        return replica if replica.incarnation else next(same, replica)

    def close(self) -> None:
        self._asking.cancel()
        self._listing.cancel()
        self._dependencies.close()

    async def _list(self, patience_s: float) -> None:
        lists = [self._listing.start(runtime.name, runtime.refresh) for runtime in self._runtimes]
        await wait_briefly(lists, patience_s)

    def _replicas(self) -> list[Replica]:
        """Where `--target` and `--docker` find the same replica, Docker knows more."""
        found = [replica for runtime in self._runtimes for replica in runtime.replicas.values()]
        known = {
            (address, replica.endpoint.port)
            for replica in found
            if replica.incarnation and replica.endpoint
            for address in (replica.endpoint.address, *replica.other_addresses)
        }
        once = [
            replica
            for replica in found
            if replica.incarnation
            or not replica.endpoint
            or (replica.endpoint.address, replica.endpoint.port) not in known
        ]
        return self._processes.of_all(once, self._clock())

    async def _ask(self, replica: Replica) -> None:
        if replica.ignored or (replica.check and not replica.exited):
            return
        at = self._clock()
        if replica.endpoint and not replica.exited:
            answer = await ask(replica.endpoint, self._answer_limit_s)
        elif replica.exited:
            answer = Trouble.REFUSED, f"its process ended with exit code {replica.exit_code}"
        else:
            answer = Trouble.UNREACHABLE, "it has no address"
        if isinstance(answer, Health):
            before = self.last_health.get(replica.key)
            if before and before.replica.boot_id != answer.replica.boot_id:
                self._former.append(_held(before))
            self.last_health[replica.key] = answer
            sample = Sample(at, answer, incarnation=replica.incarnation)
        else:
            sample = Sample(at, None, *answer, incarnation=replica.incarnation)
        if replica.key not in self._samples or at >= self._samples[replica.key].at:
            self._samples[replica.key] = sample
        if replica.endpoint and not replica.exited:
            await self._meet_neighbours(replica, replica.endpoint, answer, at)

    async def _meet_neighbours(
        self, replica: Replica, endpoint: Endpoint, answer: Answer, at: float
    ) -> None:
        """And ask the new ones at once, so that a first round or `doctor` has them all."""
        runtime = self.runtime_of(replica.whole)
        if runtime is None:
            return
        whole, processes = runtime.replicas[replica.whole], self._processes
        news = processes.note(whole, endpoint, answer, at)
        if not isinstance(answer, Health):
            for other in processes.to_search(replica, answer[0], at):
                news |= processes.note(whole, other, await ask(other, self._answer_limit_s), at)
        if news:
            new = (
                it
                for it in self._replicas()
                if it.whole == whole.key and it.key not in self._samples
            )
            await asyncio.gather(*map(self._ask, new))
