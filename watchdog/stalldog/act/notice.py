"""An alert as its receivers see it. The webhook's JSON is this, field for field."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.text import clean

from ..decide.alerts.incidents import Alert, Incident, Severity
from ..store.clock import Clock
from ..store.records import incident_id
from ..text import command_on, inert, span

_ABOUT_THE_SET_UP = (
    "probe_misconfigured",
    "runtime_unavailable",
    "watchdog_blind",
    "state_unwritable",
)


class Notice(Struct, frozen=True, kw_only=True):
    event: Literal["firing", "resolved"]
    kind: str
    severity: Severity
    service: str | None
    replica: str | None
    text: str
    """Safe to post in a chat, as many webhooks do."""
    reason: str
    command: str | None
    """What would put it right."""
    next: str | None
    """That, or else the command that says more."""
    evidence: dict[str, Any]
    incident: str
    opened_at: str
    at: str
    reminder: bool = False


def next_command(incident: Incident) -> str:
    if incident.command:
        return incident.command
    if incident.replica:
        return command_on(["watchdog", "why"], clean(incident.replica))
    return "watchdog doctor" if incident.kind in _ABOUT_THE_SET_UP else "watchdog status"


def notice_of(alert: Alert, clock: Clock) -> Notice:
    incident, firing = alert.incident, alert.event == "firing"
    return Notice(
        event=alert.event,
        kind=incident.kind,
        severity=incident.severity,
        service=incident.service,
        replica=incident.replica,
        text=inert(alert.text),
        reason=incident.reason,
        command=incident.command if firing else None,
        next=next_command(incident) if firing else None,
        evidence=incident.brief_evidence if firing else alert.ending_evidence,
        incident=incident_id(incident.key, incident.opened_at),
        opened_at=clock.timestamp(incident.opened_at),
        at=clock.timestamp(alert.at),
    )


def reminder_of(incident: Incident, now: float, clock: Clock) -> Notice:
    text = f"Still open after {span(now - incident.opened_at)}. When it fired: {incident.text}"
    return replace(notice_of(Alert("firing", now, text, incident), clock), reminder=True)
