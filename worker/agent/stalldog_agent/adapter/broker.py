"""The Redis that a library fetches from, reached over a connection of our own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from ..clients.outages import sorting_errors
from ..contract import WaitList
from ..monitor.probe import TIMEOUT_S, Probe
from ..monitor.problems import Problems
from ..urls import is_sentinel_url

if TYPE_CHECKING:
    from redis import Redis

_CHECK_EVERY_S = 1.0
_TLS_TEXTS = ("ca_certs", "ca_data", "ca_path", "certfile", "keyfile", "password", "ciphers")
_CERT_REQS = ("none", "optional", "required")


class Broker:
    def __init__(self, name: str, url: str, problems: Problems) -> None:
        from ..clients.connect import sync_client

        self.probe = Probe(name, self._check, _CHECK_EVERY_S, problems)
        self.readers: list[tuple[str, Callable[[Redis], Iterable[WaitList]]]] = []
        self._problems = problems
        self.wait_lists: tuple[WaitList, ...] = ()
        self._redis = sync_client(url, TIMEOUT_S)

    def _check(self) -> None:
        found: dict[str, WaitList] = {}
        try:
            with sorting_errors(self._redis):
                self._redis.ping()
            for queue, read in self.readers:
                with self._problems.of_step(f"reading the wait list of {queue}", self._redis):
                    found.update((it.queue, it) for it in read(self._redis))
        finally:
            self.wait_lists = tuple(found.values())


def same_server(url: str, other: str) -> bool:
    def address(text: str) -> object:
        parts = urlsplit(text)
        if is_sentinel_url(text):
            return text
        return parts.path if parts.scheme == "unix" else (parts.hostname, parts.port or 6379)

    return address(url) == address(other)


def url_of_client(client: Any) -> str | None:
    """None for a redis-py client that no URL can stand for: Sentinel, Cluster, rotating logins."""
    pool = getattr(client, "connection_pool", None)
    if pool is None or hasattr(pool, "sentinel_manager"):
        return None
    tls = any(kind.__name__ == "SSLConnection" for kind in pool.connection_class.__mro__)
    return url_of(pool.connection_kwargs, tls=tls)


def url_of(options: Mapping[str, Any], *, tls: bool) -> str | None:
    """The URL for these redis-py connection options."""
    if options.get("credential_provider") or options.get("ssl_context"):
        return None
    user, password = (quote(options.get(key) or "", safe="") for key in ("username", "password"))
    login = f"{user}:{password}@" if user or password else ""
    database = options.get("db") or 0
    if path := options.get("path"):
        return f"unix://{login}{quote(path)}?db={database}"
    host = options.get("host") or "localhost"
    address = f"{f'[{host}]' if ':' in host else host}:{options.get('port') or 6379}"
    if not tls:
        return f"redis://{login}{address}/{database}"
    query = {f"ssl_{key}": value for key in _TLS_TEXTS if (value := options.get(f"ssl_{key}"))}
    wanted = options.get("ssl_cert_reqs", "required")
    query["ssl_cert_reqs"] = wanted if isinstance(wanted, str) else _CERT_REQS[wanted or 0]
    if "ssl_check_hostname" in options:
        query["ssl_check_hostname"] = options["ssl_check_hostname"]
    return f"rediss://{login}{address}/{database}?{urlencode(query)}"
