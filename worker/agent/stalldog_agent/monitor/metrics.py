"""A health document as Prometheus text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ..contract import Consumer, Health, WaitList
from ..serve import Response

Row = TypeVar("Row", bound=Consumer | WaitList)

_CONSUMER_GAUGES = (
    ("running", "consumer_running", "1 while the fetch loop exists."),
    ("paused", "consumer_paused", "1 while it does not fetch on purpose."),
    ("concurrency", "concurrency", "Slots now allowed."),
    ("in_flight", "jobs_in_flight", "Handlers running."),
    ("overdue", "jobs_overdue", "Jobs still running long past their timeout."),
    ("last_job_taken_age_s", "last_job_taken_age_seconds", "Since this process took a job."),
    ("fetch_silence_s", "fetch_silence_seconds", "With a free slot and no reply from the queue."),
    ("fetch_every_s", "fetch_every_seconds", "The longest silence that is normal."),
)
_WAIT_LIST_GAUGES = (
    ("waiting", "jobs_waiting", "Jobs in the shared wait list."),
    ("oldest_age_s", "oldest_waiting_age_seconds", "How long the oldest of them has waited."),
)


class _Snapshot(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def exposition(families: Iterable[Metric]) -> Response:
    return Response(200, generate_latest(_Snapshot(families)), CONTENT_TYPE_PLAIN_0_0_4)


def render(health: Health) -> Response:
    return exposition(_families(health))


def _families(health: Health) -> Iterator[Metric]:
    replica = health.replica
    identity = [replica.service, replica.id]

    def gauge(name: str, help: str, *labels: str) -> GaugeMetricFamily:
        names = ["service", "replica", *labels]
        return GaugeMetricFamily(f"stalldog_worker_{name}", help, labels=names)

    family = gauge("info", "The phase and the mode in force.", "phase", "mode")
    family.add_metric([*identity, replica.phase, replica.mode or ""], 1)
    yield family

    family = gauge("healthy", "1 unless the process has a fault of its own.")
    family.add_metric(identity, int(health.local.ok))
    yield family

    family = gauge("uptime_seconds", "Since the process started.")
    family.add_metric(identity, replica.uptime_s)
    yield family

    family = gauge("dependency_up", "1 while this process reaches the dependency.", "dependency")
    for name, dependency in health.shared.dependencies.items():
        family.add_metric([*identity, name], int(dependency.ok))
    yield family

    for gauges, rows in (
        (_CONSUMER_GAUGES, health.local.consumers),
        (_WAIT_LIST_GAUGES, health.shared.wait_lists),
    ):
        for field, name, help in gauges:
            family = gauge(name, help, "queue")
            for queue, row in _labelled(rows):
                if (value := getattr(row, field)) is not None:
                    family.add_metric([*identity, queue], float(value))
            yield family

    taken = CounterMetricFamily(
        "stalldog_worker_jobs_taken", "By this process.", labels=["service", "replica", "queue"]
    )
    for queue, consumer in _labelled(health.local.consumers):
        taken.add_metric([*identity, queue], consumer.jobs_taken)
    yield taken


def _labelled(rows: Iterable[Row]) -> Iterator[tuple[str, Row]]:
    """Prometheus refuses two series with the same labels, so a second loop is `QUEUE#2`."""
    seen = Counter[str]()
    for row in rows:
        seen[row.queue] += 1
        yield row.queue + (f"#{seen[row.queue]}" if seen[row.queue] > 1 else ""), row
