"""Which alerts are open. Each round says what should be; the difference is what gets sent."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.text import clean

from ...text import span
from ..healing.admission import Admission
from ..healing.govern import Refusal
from ..healing.heals import Heal, Outcome
from ..healing.news import cut_evidence, cut_text
from ..healing.wave import Wave
from ..verdicts.crashes import Crash
from ..verdicts.hearing import Unheard
from ..verdicts.outages import Outage
from ..verdicts.presence import Presence
from ..verdicts.recycled import Failures
from ..verdicts.tracks import Finding, Streak, Track, extend
from ..verdicts.wait_lists import Stillness, Waiting

Severity = Literal["warning", "critical"]
_EVIDENCE_WAIT_S = 3.0
_ONLY_STORED = ("stacks", "logs")


class Incident(Struct, frozen=True, kw_only=True):
    key: str
    kind: str
    severity: Severity = "warning"
    service: str | None = None
    replica: str | None = None
    reason: str = ""
    """Its kind, unless there is more to say."""
    text: str
    """While it is open, each round that has the facts words it anew."""
    command: str | None = None
    """The next thing for an operator to type."""
    evidence: dict[str, Any] = {}
    all_clear: str
    """What to say when it ends."""
    opened_at: float = 0.0
    worded_at: float | None = None
    """When its text was last true, if that is after it opened."""
    lost: bool = False
    """The facts that it rested on were in a state that was damaged."""

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.key}@{self.opened_at}".encode()).hexdigest()[:12]

    @property
    def brief_evidence(self) -> dict[str, Any]:
        """Without what is too large to send, or to store again in each round."""
        return {name: part for name, part in self.evidence.items() if name not in _ONLY_STORED}


class Alert(Struct, frozen=True):
    event: Literal["firing", "resolved"]
    at: float
    text: str
    incident: Incident
    ending_evidence: dict[str, Any] = {}


class Concern(NamedTuple):
    """An incident that should be open only once it has been seen for this long."""

    incident: Incident
    checks: int = 1
    wait_s: float = 0.0
    stacks_of: str | None = None
    """The key of a replica whose stacks it should wait a moment for."""
    logs_of: str | None = None


class Situation(Admission, frozen=True, kw_only=True):
    """What the heals were decided on, and what came of that."""

    open: Mapping[str, Incident]
    tracks: Mapping[str, Track]
    outages: Mapping[str, Outage]
    heals: Sequence[Heal]
    refusals: Mapping[str, Refusal]
    given_up: Mapping[str, float]
    wave: Wave | None
    blind: Finding | None
    awake_since: float
    waiting: Mapping[str, Waiting]
    stillness: Mapping[str, Stillness]
    crashes: Sequence[Crash]
    presence: Mapping[str, Presence]
    failures: Mapping[str, Failures]
    unheard: Mapping[str, Unheard]

    def keep(self, key: str) -> Iterator[Incident]:
        if key in self.open:
            yield self.open[key]


def reconcile(
    situation: Situation, concerns: Sequence[Incident | Concern], pending: Mapping[str, Streak]
) -> tuple[dict[str, Incident], dict[str, Streak], list[Alert]]:
    """The open incidents, the concerns not yet old enough, and the alerts to send."""
    seen, now, was_open = situation.seen, situation.seen.now, situation.open
    now_open, still_pending, alerts = dict[str, Incident](), {}, []
    for concern in concerns:
        concern = concern if isinstance(concern, Concern) else Concern(concern)
        incident, checks, wait_s, stacks_of, logs_of = concern
        if stacks_of not in (None, *seen.stacks) or logs_of not in (None, *seen.logs):
            wait_s += _EVIDENCE_WAIT_S
        key, streak = incident.key, extend(pending.get(incident.key), now)
        if key in now_open and now_open[key] is not was_open.get(key):
            continue  # The first that has words for it decides them.
        if old := was_open.get(key):
            now_open[key] = old if incident is old else _reworded(old, incident, now)
        elif streak.checks >= checks and streak.lasted_s >= wait_s:
            text, reason = clean(incident.text), incident.reason or incident.kind
            opened = replace(incident, text=text, reason=reason, opened_at=now)
            now_open[key] = replace(opened, evidence=opened.brief_evidence)
            alerts.append(Alert("firing", now, text, opened))
        else:
            still_pending[key] = streak
    resolved = [_resolve(situation, was_open[key]) for key in was_open if key not in now_open]
    return now_open, still_pending, resolved + alerts


def _reworded(old: Incident, new: Incident, now: float) -> Incident:
    """Its severity and its evidence stay those with which it fired."""
    return replace(old, text=clean(new.text), command=new.command, worded_at=now, lost=False)


def cure_of(incident: Incident, heals: Sequence[Heal]) -> Heal | None:
    """The last heal that cured its replica while it was open."""
    key = incident.key.partition(":")[2]
    cures = (heal for heal in reversed(heals) if heal.key == key and heal.outcome is Outcome.CURED)
    return next((heal for heal in cures if heal.started_at >= incident.opened_at), None)


def _resolve(situation: Situation, incident: Incident) -> Alert:
    now, text = situation.seen.now, incident.all_clear
    topic, _, key = incident.key.partition(":")
    if incident.lost:
        text = "What this alert rested on was lost with a damaged state. It fires again if it holds"
    elif topic in ("fault", "unobservable", "heal"):
        diagnosis = situation.diagnoses.get(key)
        if diagnosis is None:
            text = f"{incident.replica} is gone"
        elif diagnosis.replica.ignored:
            text = f"{incident.replica} is no longer judged: {diagnosis.finding.text}"
        elif cure := cure_of(incident, situation.heals):
            text += f" after a {cure.method}"
    heals = [
        heal
        for heal in situation.heals
        if heal.started_at >= incident.opened_at
        and ((topic, key) == ("fault", heal.key) or topic == "wave")
    ]
    text += f". The alert was open for {span(now - incident.opened_at)}.{cut_text(heals)}"
    return Alert("resolved", now, clean(text), incident, cut_evidence(heals))
