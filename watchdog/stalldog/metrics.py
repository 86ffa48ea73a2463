"""The watchdog's last round as Prometheus text."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from stalldog_worker.health.metrics import exposition
from stalldog_worker.serve import Response

from .status import Status


def render(status: Status | None) -> Response:
    return exposition(_families(status))


def _families(status: Status | None) -> Iterator[Metric]:
    yield GaugeMetricFamily("stalldog_active", "1 if this watchdog acts.", int(status is not None))
    if status is None:
        return
    verdicts = GaugeMetricFamily(
        "stalldog_replica_verdict",
        "1 for each replica's verdict.",
        labels=["service", "replica", "verdict"],
    )
    for replica in status.replicas:
        verdicts.add_metric([replica.service, replica.replica, replica.verdict], 1)
    yield verdicts
    up = GaugeMetricFamily("stalldog_dependency_up", "0 while it is down.", labels=["dependency"])
    for dependency in status.dependencies:
        up.add_metric([dependency.name], int(dependency.state != "down"))
    yield up
    yield GaugeMetricFamily("stalldog_alerts_open", "Alerts now firing.", len(status.alerts))
