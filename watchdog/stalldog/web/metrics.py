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

Labels = tuple[str, ...]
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
    families = [_gauge("active", "1 if this watchdog acts.", [], {(): bool(status)})]
    if status:
        families += _gauges(status)
        with suppress(StoreError), closing(Database(state, patience_s=1)) as database:
            rows = database.read("SELECT name, service, label, count FROM tallies")
            families += _counters(status, {tuple(row[:3]): row[3] for row in rows})
    return Response(200, generate_latest(_Snapshot(families)), CONTENT_TYPE_PLAIN_0_0_4)


def _labels(*names: str) -> Labels:
    """Two names may be the same once cleaned, and Prometheus refuses a series that comes twice."""
    return tuple(clean(name, 256) for name in names)


def _gauge(name: str, help: str, labels: list[str], series: Mapping[Labels, float]) -> Metric:
    family = GaugeMetricFamily(f"stalldog_{name}", help, labels=labels)
    for names, value in series.items():
        family.add_metric(names, value)
    return family


def _gauges(status: Status) -> Iterator[Metric]:
    replicas = {_labels(each.service, each.replica): each for each in status.replicas}
    who = ["service", "replica"]
    for field in ("verdict", "mode"):
        ones = {(*names, str(getattr(replica, field))): 1 for names, replica in replicas.items()}
        yield _gauge(f"replica_{field}", f"1 for each replica's {field}.", [*who, field], ones)
    for field, name, help in _REPLICA_GAUGES:
        values = {names: getattr(replica, field) for names, replica in replicas.items()}
        known = {names: value for names, value in values.items() if value is not None}
        yield _gauge(f"replica_{name}", help, who, known)

    up = {
        _labels(dependency.name): dependency.state != "down"
        for dependency in status.dependencies
        if dependency.state != "unchecked"
    }
    yield _gauge("dependency_up", "0 while down.", ["dependency"], up)
    yield _gauge("alerts_open", "Alerts now firing.", [], {(): len(status.alerts)})
    firing = Counter(
        _labels(alert.service or "", alert.kind, alert.severity) for alert in status.alerts
    )
    yield _gauge("alerts_firing", "The same, in detail.", ["service", "kind", "severity"], firing)
    waiting = {_labels(receiver.name): receiver.waiting for receiver in status.receivers}
    yield _gauge("alerts_waiting", "Not yet taken.", ["receiver"], waiting)


def _counters(status: Status, tallies: Tallies) -> Iterator[Metric]:
    """A series is there at 0 before its first event, which `increase` would otherwise not see."""
    replicas = sorted({(replica.service, replica.replica) for replica in status.replicas})
    services = sorted({service for service, _ in replicas} | {key[1] for key in tallies} - {""})
    endings = [f"{method} {outcome}" for method, outcome in product(Method, Outcome)]
    kinds = [(service, kind) for name, service, kind in tallies if name == "alerts"]
    for name, help, labels, keys in (
        ("faults", "Confirmed faults.", ["verdict"], product(services, sorted(FAULTS))),
        ("replica_faults", "Confirmed faults of one replica.", ["replica"], replicas),
        ("heals", "Heals that ended.", ["method", "outcome"], product(services, endings)),
        ("held_back", "Restarts held back in outages.", [], product(services, [""])),
        ("alerts", "Alerts that fired.", ["kind"], kinds),
    ):
        counts: Counter[Labels] = Counter()
        for service, label in keys:
            values = label.split(" ") if len(labels) == 2 else [label] * len(labels)
            counts[_labels(service, *values)] += tallies.get((name, service, label), 0)
        family = CounterMetricFamily(f"stalldog_{name}", help, labels=["service", *labels])
        for series, count in counts.items():
            family.add_metric(series, count)
        yield family
