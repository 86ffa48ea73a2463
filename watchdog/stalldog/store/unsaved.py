"""The alerts and heals that wait for the state to take writes again. Only so many are kept."""

from collections.abc import Iterator

from ..decide.alerts.incidents import Alert
from ..decide.healing.heals import Heal
from ..decide.round import Decision

MOST_KEPT = 200
"""Of each, beside those that are open or that the store holds as open."""


class Unsaved:
    def __init__(self) -> None:
        self.dropped = 0
        self._alerts: dict[str, list[Alert]] = {}
        self._heals: dict[tuple[float, str, str], Heal] = {}
        self._since: float | None = None

    @property
    def alerts(self) -> Iterator[Alert]:
        return (alert for alerts in self._alerts.values() for alert in alerts)

    @property
    def heals(self) -> Iterator[Heal]:
        return iter(self._heals.values())

    def add(self, decision: Decision) -> None:
        self._since = since = self._since or decision.seen.now
        for alert in decision.alerts:
            self._alerts.setdefault(alert.incident.id, []).append(alert)
        for heal in decision.changed_heals:
            self._heals[heal.started_at, heal.service, heal.name] = heal
        whole = [id for id, alerts in self._alerts.items() if len(alerts) > 1]
        ended = [key for key, it in self._heals.items() if it.outcome and it.started_at >= since]
        for id in whole[:-MOST_KEPT]:
            del self._alerts[id]
        for key in ended[:-MOST_KEPT]:
            del self._heals[key]
        self.dropped += len(whole[:-MOST_KEPT]) + len(ended[:-MOST_KEPT])
