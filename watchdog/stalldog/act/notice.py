"""An alert as its receivers see it. The webhook's JSON is this, field for field."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.text import clean

from ..decide.alerts.incidents import Alert, Incident, Severity
from ..decide.facts import Contact
from ..store.clock import Clock
from ..text import command_on, inert, span

_ABOUT_THE_SET_UP = (
    "probe_misconfigured",
    "runtime_unavailable",
    "watchdog_blind",
    "state_unwritable",
    "orders_unheard",
)
_PLAIN = Contact()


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
    url: str | None = None
    """The incident's page."""


def next_command(incident: Incident, cli: str = "watchdog") -> str:
    if incident.command:
        return incident.command
    if incident.replica:
        return f"{cli} {command_on(['why'], clean(incident.replica))}"
    return f"{cli} doctor" if incident.kind in _ABOUT_THE_SET_UP else f"{cli} status"


def notice_of(alert: Alert, clock: Clock, contact: Contact = _PLAIN) -> Notice:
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
        next=next_command(incident, contact.cli) if firing else None,
        evidence=incident.brief_evidence if firing else alert.ending_evidence,
        incident=incident.id,
        opened_at=clock.timestamp(incident.opened_at),
        at=clock.timestamp(alert.at),
        url=contact.page_url and f"{contact.page_url.rstrip('/')}/?incident={incident.id}",
    )


def reminder_of(incident: Incident, now: float, clock: Clock, contact: Contact = _PLAIN) -> Notice:
    worded_at = incident.worded_at or incident.opened_at
    when = "" if worded_at == now else f"As of {clock.timestamp(worded_at)}: "
    text = f"Still open after {span(now - incident.opened_at)}. {when}{incident.text}"
    if (line := incident.evidence.get("line")) and line not in text:
        text = f"{text} (When it fired, it stood at {line}.)"
    return replace(notice_of(Alert("firing", now, text, incident), clock, contact), reminder=True)
