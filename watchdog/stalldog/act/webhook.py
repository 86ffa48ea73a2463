"""The JSON webhook."""

import asyncio
import hashlib
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from stalldog_worker.text import describe

from ..decide.incidents import Alert
from ..store.clock import Clock

if TYPE_CHECKING:
    import httpx

_TIMEOUT_S = 10.0
_NEVER_ACCEPTABLE = (400, 413, 422)


class Undelivered(Exception):
    def __init__(self, why: str, *, retry_after_s: float = 0.0, final: bool = False) -> None:
        super().__init__(why)
        self.retry_after_s = retry_after_s
        self.final = final
        """The receiver will never take this message, and it must not block the ones behind it."""


def payload(alert: Alert, clock: Clock) -> dict[str, Any]:
    incident = alert.incident
    return {
        "event": alert.event,
        "kind": incident.kind,
        "severity": incident.severity,
        "service": incident.service,
        "replica": incident.replica,
        "text": alert.text,
        "reason": incident.reason,
        "command": incident.command if alert.event == "firing" else None,
        "evidence": incident.evidence if alert.event == "firing" else {},
        "incident": hashlib.sha256(f"{incident.key}@{incident.opened_at}".encode()).hexdigest()[
            :12
        ],
        "opened_at": clock.timestamp(incident.opened_at),
        "at": clock.timestamp(alert.at),
    }


class Webhook:
    def __init__(self, url: str) -> None:
        self._url = url
        self._client: httpx.AsyncClient | None = None
        self.label = f"the webhook at {urlsplit(url).hostname}"  # Its path may be a secret.

    async def send(self, body: bytes) -> None:
        import httpx  # A watchdog with nothing to say need not carry it.

        self._client = self._client or httpx.AsyncClient(
            timeout=_TIMEOUT_S,
            headers={"User-Agent": "stalldog", "Content-Type": "application/json"},
        )
        try:
            async with (
                asyncio.timeout(_TIMEOUT_S),
                self._client.stream("POST", self._url, content=body) as response,
            ):
                status, retry_after = response.status_code, response.headers.get("Retry-After", "")
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise Undelivered(describe(error)) from None
        if not 200 <= status < 300:
            raise Undelivered(
                f"HTTP {status}",
                retry_after_s=float(retry_after) if retry_after.isdecimal() else 0.0,
                final=status in _NEVER_ACCEPTABLE,
            )
