"""Where a library's Redis is, learned from the options of its own client."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from ..monitor.probe import TIMEOUT_S
from .broker import Address

Options = Mapping[str, Any]
"""Of a redis-py connection, with `ssl` true for TLS."""

_TLS_TEXTS = ("ca_certs", "ca_data", "ca_path", "certfile", "keyfile", "password", "ciphers")
_CERT_REQS = ("none", "optional", "required")
_WHERE_AND_WHO = {
    *("host", "port", "path", "db", "username", "password", "credential_provider"),
    *(f"ssl_{key}" for key in (*_TLS_TEXTS, "cert_reqs", "check_hostname", "min_version")),
    "ssl",
}


def address_of_client(client: Any) -> Address | None:
    """None for a Cluster, and for TLS settings that only an asyncio client takes."""
    pool = getattr(client, "connection_pool", None)
    if pool is None or pool.connection_kwargs.get("ssl_context"):
        return None
    if manager := getattr(pool, "sentinel_manager", None):
        sentinels = [_options_of(it.connection_pool) for it in manager.sentinels]
        return sentinel_address(sentinels, pool.service_name, _options_of(pool))
    return redis_address(_options_of(pool))


def redis_address(*servers: Options) -> Address:
    """Of one server, or of a list that the library fails over in."""
    kept = [_kept(it) for it in servers]
    url = _url_of(kept[0]) if len(kept) == 1 else None
    return Address(url or repr(kept), [partial(_client, it) for it in kept], url)


def sentinel_address(sentinels: Sequence[Options], master: str, for_master: Options) -> Address:
    kept, login = [_kept(it) for it in sentinels], _kept(for_master)
    # A client keeps the Sentinel that last answered at the head of its list.
    key = repr((sorted(map(repr, kept)), master, login))
    return Address(key, [partial(_master_client, kept, master, login)])


def _options_of(pool: Any) -> Options:
    tls = any(kind.__name__ == "SSLConnection" for kind in pool.connection_class.__mro__)
    return {**pool.connection_kwargs, "ssl": tls}


def _kept(options: Options) -> dict[str, Any]:
    return {
        key: value
        for key, value in options.items()
        if key in _WHERE_AND_WHO
        and (value is not None or key == "ssl_cert_reqs")
        and (options.get("ssl") or not key.startswith("ssl"))
    }


def _client(options: Options) -> Any:
    from ..clients.connect import client_like

    return client_like(options, TIMEOUT_S)


def _master_client(sentinels: Sequence[Options], master: str, login: Options) -> Any:
    from ..clients.connect import master_client_like

    return master_client_like(sentinels, master, login, TIMEOUT_S)


def _url_of(options: Options) -> str | None:
    if options.get("credential_provider"):
        return None
    user, password = (quote(options.get(key) or "", safe="") for key in ("username", "password"))
    login = f"{user}:{password}@" if user or password else ""
    database = options.get("db") or 0
    if path := options.get("path"):
        return f"unix://{login}{quote(path)}?db={database}"
    host = options.get("host") or "localhost"
    address = f"{f'[{host}]' if ':' in host else host}:{options.get('port') or 6379}"
    if not options.get("ssl"):
        return f"redis://{login}{address}/{database}"
    query = {f"ssl_{key}": value for key in _TLS_TEXTS if (value := options.get(f"ssl_{key}"))}
    wanted = options.get("ssl_cert_reqs", "required")
    query["ssl_cert_reqs"] = wanted if isinstance(wanted, str) else _CERT_REQS[wanted or 0]
    if "ssl_check_hostname" in options:
        query["ssl_check_hostname"] = options["ssl_check_hostname"]
    return f"rediss://{login}{address}/{database}?{urlencode(query)}"
