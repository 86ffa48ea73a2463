"""One request to somebody else's server, with a limit of time and no look at the answer's body."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from stalldog_agent.text import describe

from ..background import in_thread

if TYPE_CHECKING:
    import httpx

_TIMEOUT_S = 10.0
NEVER_ACCEPTABLE = (400, 413, 422)


class Undelivered(Exception):
    def __init__(self, why: str, *, retry_after_s: float = 0.0, final: bool = False) -> None:
        super().__init__(why)
        self.retry_after_s = retry_after_s
        self.final = final
        """The receiver will never take this message, and it must not block the ones behind it."""


class PartlyDelivered(Undelivered):
    """It is final, since to send it again would repeat it to the targets that have it."""

    def __init__(self, why: str) -> None:
        super().__init__(f"some of its targets fail: {why}", final=True)


@contextmanager
def any_error_as_undelivered() -> Iterator[None]:
    """A lack of files, threads or memory may pass, and can show as an error of any type."""
    try:
        yield
    except Undelivered:
        raise
    except Exception as error:  # Its message may quote the URL, which holds the secret.
        raise Undelivered(f"sending raised {type(error).__name__}") from None


class Remote:
    def __init__(self, url: str) -> None:
        self._url = url
        self._client: httpx.AsyncClient | None = None
        self.host = urlsplit(url).netloc.rpartition("@")[2]  # The rest may be a secret.

    async def request(self, body: bytes | None = None) -> None:
        """POST this JSON, or with none, GET."""
        method = "GET" if body is None else "POST"
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                self._client = self._client or await in_thread(partial(_new_client, self._url))
                async with self._client.stream(method, self._url, content=body) as answer:
                    status, retry_after = answer.status_code, answer.headers.get("Retry-After", "")
        except Exception as error:  # A bad proxy or CA variable must not end the watchdog either.
            raise Undelivered(describe(error)) from None
        if not 200 <= status < 300:
            raise Undelivered(
                f"HTTP {status}",
                retry_after_s=float(retry_after) if retry_after.isdecimal() else 0.0,
                final=status in NEVER_ACCEPTABLE,
            )


def _new_client(url: str) -> "httpx.AsyncClient":
    """Takes seconds on a busy host, where it would blind the rounds just as a fault begins."""
    import httpx  # A watchdog with nothing to say need not carry it.

    from ..observe.tls import tls_for

    headers = {"User-Agent": "stalldog", "Content-Type": "application/json"}
    tls = tls_for(url, trust_env=True)
    return httpx.AsyncClient(timeout=_TIMEOUT_S, headers=headers, verify=tls)
