"""Since when work has waited with none of it taken. It needs no time on any message."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from stalldog_agent.contract import Consumer, WaitList

from .rules import Diagnosis
from .tracks import Verdict

_UNREAD_FOR_S = 600.0
"""How long a list is remembered that nobody reports, as between two lives of its only reader."""


class Stillness(Struct, frozen=True):
    since: float
    waiting: int
    read_at: float


class Waiting(NamedTuple):
    """One service's wait list, or the jobs that one replica has fetched and not begun."""

    service: str
    wait_list: WaitList
    readers: list[Diagnosis]
    fetched: bool = False

    def consumers(self) -> Iterator[tuple[Diagnosis, Consumer]]:
        for reader in self.readers:
            for consumer in reader.case.consumers:
                if serves(consumer, self.wait_list.queue):
                    yield reader, consumer


def serves(consumer: Consumer, queue: str) -> bool:
    return queue == consumer.queue or queue in consumer.queue.split(",")


def find_waiting(diagnoses: Iterable[Diagnosis]) -> dict[str, Waiting]:
    readings: defaultdict[tuple[str, str], list[tuple[Diagnosis, WaitList]]] = defaultdict(list)
    found = {}
    for diagnosis in diagnoses:
        health, replica = diagnosis.case.health, diagnosis.replica
        if health is None or diagnosis.finding.verdict is Verdict.HELD:
            continue
        for wait_list in health.shared.wait_lists:
            readings[replica.service, wait_list.queue].append((diagnosis, wait_list))
        for consumer in health.local.consumers:
            if consumer.unstarted:
                held = WaitList(consumer.queue, consumer.unstarted)
                key = f"{replica.service}/{consumer.queue}@{replica.key}"
                found[key] = Waiting(replica.service, held, [diagnosis], fetched=True)
    for (service, queue), pairs in readings.items():
        # The longest, or two readings of different ages would make a growing list seem to shrink.
        _, wait_list = max(pairs, key=lambda pair: (pair[1].waiting, pair[0].case.checked_at))
        found[f"{service}/{queue}"] = Waiting(service, wait_list, [reader for reader, _ in pairs])
    return found


def follow_stillness(
    before: Mapping[str, Stillness], found: Mapping[str, Waiting], now: float
) -> dict[str, Stillness]:
    still = {
        key: old
        for key, old in before.items()
        if key not in found and now - old.read_at < _UNREAD_FOR_S and "@" not in key
    }
    for key, waiting in found.items():
        count, old = waiting.wait_list.waiting, before.get(key)
        if not count:
            continue
        taken_at = (
            reader.case.checked_at - consumer.last_job_taken_age_s
            for reader, consumer in waiting.consumers()
            if consumer.last_job_taken_age_s is not None
        )
        since = old.since if old and count >= old.waiting else now
        still[key] = Stillness(max([since, *taken_at]), count, now)
    return still
