"""The page's first line. It is green only if the last round saw every replica to be well."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal

from ...decide.verdicts.doubts import DOUBTS
from ...decide.verdicts.tracks import FAULTS, WELL, Verdict
from ...status import Status
from ...text import counted, listed

Tone = Literal["critical", "warning", "neutral", "well"]
_PHRASES = {
    "unobservable": "cannot be judged",
    "stuck": "with a stuck job",
    "jobs-fail": "failing every job",
}
_NAMED = 3


def headline(status: Status) -> tuple[str, Tone]:
    conditions = Counter(it.condition for it in status.replicas if it.verdict != Verdict.IGNORED)
    return next(((text, tone) for text, tone in _worst_first(status, conditions) if text))


def _worst_first(status: Status, conditions: Counter[str]) -> Iterator[tuple[str | None, Tone]]:
    everyone = counted(conditions.total(), "replica")

    def replicas(among: Collection[str]) -> str | None:
        found = [name for name in conditions if name in among]
        words = " or ".join(_PHRASES.get(name, name) for name in found)
        return f"{sum(conditions[name] for name in found)} of {everyone} {words}" if found else None

    def dependencies(state: str, text: str) -> str | None:
        names = [it.name for it in status.dependencies if it.state == state]
        return text.format(listed(names, _NAMED)) if names else None

    def alerts(severity: str) -> str | None:
        found = any(alert.severity == severity for alert in status.alerts)
        return f"{counted(len(status.alerts), 'alert')} open" if found else None

    def services(state: str, text: str) -> str | None:
        names = sorted(name for name, its in status.absent.items() if its == state)
        return text.format(listed(names, _NAMED)) if names else None

    yield dependencies("down", "Outage: {} down"), "critical"
    yield replicas({*FAULTS, "crashing"}), "critical"
    yield services("crashing", "A replica of {} keeps crashing"), "critical"
    tone: Tone = "critical" if alerts("critical") else "warning"
    yield dependencies("settling", "Settling: {} just back"), tone
    yield replicas({*DOUBTS, Verdict.UNOBSERVABLE, Verdict.HELD}), tone
    yield services("missing", "Replicas of {} are missing"), tone
    yield alerts(tone), tone
    undelivered = any(receiver.problem for receiver in status.receivers)
    yield "Not all alerts arrive" if undelivered else None, "warning"
    yield None if conditions else "No replica is watched", "warning"

    rest = [f"{count} {name}" for name, count in conditions.items() if name not in WELL]
    rest += [f"{it.name} {it.state}" for it in status.dependencies if it.state != "up"]
    well = f"{sum(conditions[name] for name in WELL)} of {everyone} well"
    yield ", ".join([well, *rest]), "neutral" if rest else "well"
