"""Who hears of alerts. A receiver says which it wants, words them, and sends them."""

import hashlib
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated, Literal, TypedDict

from msgspec import DecodeError, Meta
from msgspec.json import decode, encode

from stalldog_agent.text import clean
from stalldog_agent.values import ConfigError

from ..background import in_thread
from ..config import Config
from ..config.values import Destination, TextHook
from ..decide.alerts.incidents import Severity
from ..text import inert
from .http import NEVER_ACCEPTABLE, PartlyDelivered, Remote, Undelivered
from .notice import Notice

_APPRISE_LIMIT_S = 60.0
_NO_ANSWER = re.compile("(?i)connection ?error|did not finish")
_COPY_REFUSED = re.compile(r"SMTP recipient \S+ was refused")
"""Apprise says this, and marks no target, where the others on the same mail have taken it."""
_taken_by: ContextVar[list[object]] = ContextVar("taken_by")
"""One for each call, since a call that Apprise has given up on may still be running."""


class Receiver(ABC):
    kind: str
    """Receivers of one kind take the same bodies. It is stored."""
    label: str
    """For the log, so it holds no secret."""

    def __init__(self, destination: Destination, remind_every_s: float) -> None:
        self.least = destination.least
        self.remind_every_s = remind_every_s
        """Zero for never."""
        digest = hashlib.sha256(destination.url.encode()).hexdigest()[:12]
        self.address = f"{self.kind}:{self.least}:{digest}"
        """What its letters are stored under, so it holds no secret and no place in a list."""

    def wants(self, severity: Severity) -> bool:
        return self.least in ("warning", severity)

    @abstractmethod
    def body(self, notice: Notice) -> bytes:
        """It is stored, and may be sent much later."""

    @abstractmethod
    async def send(self, body: bytes) -> None:
        """Raises `Undelivered`."""


def receivers_for(config: Config) -> dict[str, Receiver]:
    """By the names that the status and the metrics give them."""
    # Alertmanager forgets an alert that is not repeated, and does its own reminding.
    refresh_s = min(60.0, 15 * config.timings.interval_s)
    families: dict[str, list[Receiver]] = {
        "webhook": [Webhook(to, config.remind_every_s) for to in config.webhook],
        "alertmanager": [Alertmanager(to, refresh_s) for to in config.alertmanager],
        "apprise": [Apprise(to, config.remind_every_s) for to in config.apprise],
    }
    for hook in config.text_hooks:
        families.setdefault(hook.family, []).append(TextWebhook(hook))
    numbered = ((family, *pair) for family in families for pair in enumerate(families[family], 1))
    return {f"{family}-{n}": receiver for family, n, receiver in numbered}


def heir_to(address: str, receivers: Mapping[str, Receiver]) -> str | None:
    """Who gets a stored letter, after any change of the settings. A URL may have been corrected."""
    kind, least, digest = address.split(":")
    for pattern in address, f"{kind}:*:{digest}", f"{kind}:{least}:*":
        for name, receiver in receivers.items():
            if fnmatchcase(receiver.address, pattern):
                return name
    return None


class Webhook(Receiver):
    """POSTs JSON. For another shape of it, override `body`."""

    kind, title = "webhook", "the webhook"

    def __init__(self, destination: Destination, remind_every_s: float) -> None:
        super().__init__(destination, remind_every_s)
        self._remote = Remote(destination.url)
        self.label = f"{self.title} at {self._remote.host}"

    def body(self, notice: Notice) -> bytes:
        return encode(notice)

    async def send(self, body: bytes) -> None:
        await self._remote.request(body)


class TextWebhook(Webhook):
    def __init__(self, hook: TextHook) -> None:
        self.kind, self._hook = hook.kind, hook
        super().__init__(Destination(hook.url), remind_every_s=0)

    def body(self, notice: Notice) -> bytes:
        return encode({**self._hook.beside, self._hook.key: notice.text})


class Alertmanager(Webhook):
    kind, title = "alertmanager", "Alertmanager"

    def body(self, notice: Notice) -> bytes:
        # The labels are the alert's identity, so they are the same in all that is said of it.
        labels = {
            "alertname": notice.kind,
            "severity": notice.severity,
            "service": notice.service,
            "replica": notice.replica,
            "incident": notice.incident,
            "source": "stalldog",
        }
        annotations = {"summary": _subject(notice), "description": notice.text}
        alert = {
            "labels": {name: inert(clean(value)) for name, value in labels.items() if value},
            "annotations": annotations | ({"command": inert(notice.next)} if notice.next else {}),
            "startsAt": notice.opened_at,
        }
        alert |= {"generatorURL": notice.url} if notice.url else {}
        return encode([alert | ({"endsAt": notice.at} if notice.event == "resolved" else {})])


class _AppriseMessage(TypedDict):
    title: str
    body: Annotated[str, Meta(min_length=1)]
    notify_type: Literal["failure", "warning", "success"]


class Apprise(Receiver):
    kind = "apprise"

    def __init__(self, destination: Destination, remind_every_s: float) -> None:
        import apprise  # It costs as much memory as the rest of the watchdog.

        super().__init__(destination, remind_every_s)
        logger = logging.getLogger("apprise")  # It logs URLs, and they hold the secrets.
        logger.propagate = False
        url, scheme = destination.url, destination.url.partition(":")[0].lower()
        self._pages = scheme == "pagerduty"
        if self._pages and not re.search("[?&]action=", url):
            url += ("&" if "?" in url else "?") + "action=map"  # An all-clear resolves its page.
        self._apprise = apprise.Apprise()
        service = self._apprise.instantiate(url)
        if not service or not self._apprise.add(service):
            raise ConfigError(
                f"--apprise: Apprise cannot use the {scheme}:// URL; "
                "its documentation gives the form for each service"
            )
        self.label = f"{service.service_name} (Apprise)"
        if len(service) > 1 and not service.retry:
            # Only Apprise's own retry leaves out the targets that have the message.
            service.retry, service.wait = 1, service.wait or 1.0
        mark_delivered = service.mark_delivered

        def note_target(key: object, per_message: bool = False) -> None:
            mark_delivered(key, per_message)
            if not per_message:  # That is for an icon or the like.
                _taken_by.get([]).append(key)

        # Its result is one for the whole URL, but its plugins call this for each target.
        service.mark_delivered = note_target  # type: ignore[method-assign]

    def body(self, notice: Notice) -> bytes:
        lines = [notice.text]
        if notice.next and inert(notice.next) not in notice.text:
            lines.append(f"Next: {inert(notice.next)}")
        if notice.url:
            lines.append(notice.url)
        state = "failure" if notice.severity == "critical" else "warning"
        word = "REMINDER" if notice.reminder else notice.severity.upper()
        if notice.event == "resolved":
            state, word = "success", "RESOLVED"
        # PagerDuty's page is found again by its title.
        title = f"{notice.incident if self._pages else word}: {_subject(notice)}"
        return encode({"title": title, "body": "\n".join(lines), "notify_type": state})

    async def send(self, body: bytes) -> None:
        try:
            message = decode(body, type=_AppriseMessage)
        except DecodeError:
            raise Undelivered("the stored alert is damaged", final=True) from None
        # If no thread can start, fail here: Apprise would fail too, and yet send it later.
        await in_thread(partial(self._notify, message), new_thread=True)

    def _notify(self, message: _AppriseMessage) -> None:
        _taken_by.set([])
        try:
            result = self._apprise.notify(**message, body_format="text", timeout=_APPRISE_LIMIT_S)
            if result:
                return
            said = " ".join(entry.message for entry in result.logs())
        except BaseException as error:  # Its message may quote the URL, which holds the secret.
            raise Undelivered(f"Apprise raised {type(error).__name__}") from None
        statuses = [int(status) for status in re.findall(r"\berror=(\d{3})\b", said)]
        why = f"HTTP {statuses[0]}" if statuses else "it could not be reached, or refused"
        if _taken_by.get() or _COPY_REFUSED.search(said):
            raise PartlyDelivered(why)
        # One target may reject all alerts while another is only down.
        may_pass = set(statuses).difference(NEVER_ACCEPTABLE) or _NO_ANSWER.search(said)
        raise Undelivered(why, final=bool(statuses) and not may_pass)


def _subject(notice: Notice) -> str:
    about = notice.replica or notice.service
    return notice.kind.replace("_", " ") + (f", {inert(clean(about, 100))}" if about else "")
