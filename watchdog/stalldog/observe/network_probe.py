"""Does a declared TCP or HTTP dependency answer?"""

import socket
from urllib.parse import urlsplit

from stalldog_agent.clients.outages import REFUSED_CERTIFICATE
from stalldog_agent.text import describe
from stalldog_agent.values import ConfigError

from ..config.declared import Declared

_WRONG_REQUEST = (401, 403, 404, 405)


class NetworkProbe:
    """Each call makes a connection of its own, so calls may overlap."""

    def __init__(self, declared: Declared, timeout_s: float) -> None:
        self.url = declared.url
        self._timeout_s = timeout_s
        self._has_worked = False

    def __call__(self) -> None:
        url = urlsplit(self.url)
        if url.scheme == "tcp":
            socket.create_connection((url.hostname, url.port or 0), self._timeout_s).close()
            return
        import httpx

        from .tls import tls_for

        try:
            with httpx.stream(
                "GET",
                self.url,
                headers={"User-Agent": "stalldog"},
                timeout=self._timeout_s,
                verify=tls_for(self.url, trust_env=False),
                trust_env=False,
            ) as answer:
                status, self._has_worked = answer.status_code, True
        except httpx.ConnectError as error:
            # One that was accepted before has expired or changed, for the replicas too.
            if REFUSED_CERTIFICATE.search(str(error)) and not self._has_worked:
                raise ConfigError(describe(error)) from None
            raise
        if status in _WRONG_REQUEST:
            raise ConfigError(f"HTTP {status}")
        if status >= 400:
            raise ConnectionError(f"HTTP {status}")

    def close(self) -> None:
        pass
