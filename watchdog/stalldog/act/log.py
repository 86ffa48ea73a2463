"""The log: a line for each alert, each step of a heal, and each change of verdict that matters."""

import json
import logging
from datetime import UTC, datetime

from stalldog_agent.text import clean, log_to_stderr, redact

from .. import log
from ..decide.healing.news import news_of
from ..decide.round import Decision
from ..decide.verdicts.tracks import FAULTS, WELL, Verdict


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps(
            {
                "time": time.replace("+00:00", "Z"),
                "level": record.levelname.lower(),
                "message": redact(super().format(record)),
                **getattr(record, "fields", {}),
            }
        )


def set_up_logging(log_format: str) -> None:
    log_to_stderr()
    if log_format == "json":
        logging.getLogger().handlers[0].setFormatter(_Json())


class RoundLog:
    def __init__(self) -> None:
        self._said: dict[str, str] = {}

    def note(self, decision: Decision) -> None:
        self._note_verdicts(decision)
        for alert in decision.alerts:
            level = logging.INFO if alert.event == "resolved" else logging.WARNING
            incident, event = alert.incident, alert.event
            about = {"event": event, "kind": incident.kind, "reason": incident.reason}
            text = f"{event.upper()} {incident.kind}: {alert.text}"
            _log(level, text, incident.service, incident.replica, **about)
        for heal in decision.changed_heals:
            text, step = clean(f"heal of {heal.name}: {news_of(heal)}"), heal.outcome or heal.stage
            _log(logging.INFO, text, heal.service, heal.name, event="heal", step=step)

    def _note_verdicts(self, decision: Decision) -> None:
        said = {}
        for key, diagnosis in decision.diagnoses.items():
            finding, refusal = diagnosis.finding, decision.refusals.get(key)
            if refusal:
                gist, news = refusal.reason, f"is {finding.verdict} and left alone: {refusal.text}"
            elif finding.verdict in WELL:
                gist, news = "well", "is well"
            else:
                gist, news = finding.verdict, f"is {finding.verdict}: {finding.text}"
            before = self._said.get(key, "")
            told_elsewhere = not refusal and finding.verdict in {*FAULTS, Verdict.STARTING}
            in_doubt = gist == "well" and diagnosis.doubtful
            said[key] = before if in_doubt else gist
            if said[key] != before and not told_elsewhere:
                service, name = diagnosis.replica.service, diagnosis.replica.name
                text = clean(f"{name} {news}")
                _log(logging.INFO, text, service, name, event="verdict", verdict=finding.verdict)
        self._said = said


def _log(level: int, text: str, service: str | None, replica: str | None, **more: str) -> None:
    log.log(level, "%s", text, extra={"fields": {**more, "service": service, "replica": replica}})
