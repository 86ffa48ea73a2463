"""The watchdog's last round, and its counters, as Prometheus text.

A label holds a word of ours, or the name of a service, a dependency or a replica that is there now.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from stalldog_agent.serve import Response
from stalldog_agent.text import clean

from ..decide.healing.heals import Method, Outcome
from ..decide.verdicts.tracks import FAULTS
from ..status import Status
from ..store.database import Database, StoreError

Tallies = Mapping[tuple[str, str, str], int]

_REPLICA_GAUGES = (
    ("fetch_silence_s", "fetch_silence_seconds", "The longest silence among its fetch loops."),
    ("last_job_taken_age_s", "last_job_taken_age_seconds", "Since this process took a job."),
    ("in_flight", "jobs_in_flight", "Handlers running."),
    ("concurrency", "concurrency", "Slots now allowed."),
)


class _Snapshot(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def render(status: Status | None, state: Path) -> Response:
    active = GaugeMetricFamily("stalldog_active", "1 if this watchdog acts.", int(bool(status)))
    families: list[Metric] = [active]
    if status:
        families += [*_replicas(status), *_others(status)]
        with suppress(StoreError), closing(Database(state, patience_s=1)) as database:
            rows = database.read("SELECT name, service, label, count FROM tallies")
            families += _counters(status, {tuple(row[:3]): row[3] for row in rows})
    return Response(200, generate_latest(_Snapshot(families)), CONTENT_TYPE_PLAIN_0_0_4)


def _label(name: str) -> str:
    return clean(name, 256)


def _replicas(status: Status) -> Iterator[Metric]:
    # Two names may be the same once cleaned, and Prometheus refuses a series that comes twice.
    replicas = {(_label(it.service), _label(it.replica)): it for it in status.replicas}

    def gauge(name: str, help: str, *labels: str) -> GaugeMetricFamily:
        names = ["service", "replica", *labels]
        return GaugeMetricFamily(f"stalldog_replica_{name}", help, labels=names)

    for field in ("verdict", "mode"):
        family = gauge(field, f"1 for each replica's {field}.", field)
        for names, it in replicas.items():
            family.add_metric([*names, str(getattr(it, field))], 1)
        yield family
    for field, name, help in _REPLICA_GAUGES:
        family = gauge(name, help)
        for names, it in replicas.items():
            if (value := getattr(it, field)) is not None:
                family.add_metric(names, value)
        yield family


def _others(status: Status) -> Iterator[Metric]:
    family = GaugeMetricFamily("stalldog_dependency_up", "0 while down.", labels=["dependency"])
    for name, state in {_label(it.name): it.state for it in status.dependencies}.items():
        family.add_metric([name], int(state != "down"))
    yield family

    yield GaugeMetricFamily("stalldog_alerts_open", "Alerts now firing.", len(status.alerts))
    labels = ["service", "kind", "severity"]
    family = GaugeMetricFamily("stalldog_alerts_firing", "The same, in detail.", labels=labels)
    firing = Counter((_label(it.service or ""), it.kind, it.severity) for it in status.alerts)
    for values, count in firing.items():
        family.add_metric(values, count)
    yield family

    family = GaugeMetricFamily("stalldog_alerts_waiting", "Not yet taken.", labels=["receiver"])
    for receiver in status.receivers:
        family.add_metric([receiver.name], receiver.waiting)
    yield family


def _counters(status: Status, tallies: Tallies) -> Iterator[Metric]:
    """A series is there at 0 before its first event, which `increase` would otherwise not see."""
    services = sorted({it.service for it in status.replicas} | {key[1] for key in tallies} - {""})
    endings = [f"{method} {outcome}" for method, outcome in product(Method, Outcome)]

    def counter(name: str, help: str, labels: list[str], keys: list[tuple[str, str]]) -> Metric:
        counts: Counter[tuple[str, ...]] = Counter()
        for service, label in keys:
            values = label.split(" ") if len(labels) == 2 else [label] * len(labels)
            counts[tuple(map(_label, [service, *values]))] += tallies.get((name, service, label), 0)
        family = CounterMetricFamily(f"stalldog_{name}", help, labels=["service", *labels])
        for series, count in counts.items():
            family.add_metric(series, count)
        return family

    replicas = sorted({(it.service, it.replica) for it in status.replicas})
    kinds = [(service, kind) for name, service, kind in tallies if name == "alerts"]
    yield counter("faults", "Confirmed faults.", ["verdict"], [*product(services, sorted(FAULTS))])
    yield counter("replica_faults", "Confirmed faults of one replica.", ["replica"], replicas)
    yield counter(
        "heals", "Heals that ended.", ["method", "outcome"], [*product(services, endings)]
    )
    yield counter("held_back", "Restarts held back in outages.", [], [*product(services, [""])])
    yield counter("alerts", "Alerts that fired.", ["kind"], kinds)
