"""Checks URLs at start-up and rewrites them into the form that the client libraries take."""

from __future__ import annotations

import re
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

from .values import ConfigError, as_text

WATCHDOG_PORT = 4003
SENTINEL_PORT = 26379
_REDIS_PORT = 6379

# Prisma and other ORMs add these to DATABASE_URL, and libpq refuses a URL that has them.
_NOT_FOR_LIBPQ = {
    "connection_limit",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
    "pgbouncer",
    "pool_timeout",
    "schema",
    "socket_timeout",
    "sslaccept",
    "sslidentity",
    "prepared_statement_cache_size",
    "statement_cache_size",
}
_SSL_MODES = {"true": "require", "false": "disable"}
"""For `ssl`, which is asyncpg's and node-postgres's name for `sslmode`."""


def is_sentinel_url(url: str) -> bool:
    return url.lower().partition("://")[0].endswith("sentinel")


def as_redis_url(value: object) -> str:
    if is_sentinel_url(as_text(value)):
        return _as_sentinel_url(as_text(value))
    example = "redis://[:password@]host:6379[/db]"
    url = _split(as_text(value), ("redis", "rediss", "unix"), example)
    if "," in url.netloc.rpartition("@")[2]:
        raise ConfigError("for several Sentinels write redis+sentinel://host,host/master-name")
    if url.scheme != "unix" and not (url.hostname and re.fullmatch(r"/?\d*/?", url.path)):
        raise ConfigError(f"write it as {example}")
    return _join(url)


def _as_sentinel_url(text: str) -> str:
    example = "redis+sentinel://[:password@]host:26379,host:26379/master-name[/db]"
    url = _split(text, ("redis+sentinel", "rediss+sentinel"), example)
    hosts = [urlsplit(f"//{host}").hostname for host in url.netloc.rpartition("@")[2].split(",")]
    if not (all(hosts) and re.fullmatch(r"/[^/]+(/\d*)?", url.path)):
        raise ConfigError(f"write it as {example}")
    return _join(url)


def redis_place(url: str) -> str:
    """`HOST:PORT/DATABASE`, with no login, of a URL that `as_redis_url` takes.

    A Unix socket gives `PATH/DATABASE`, and Sentinels give `HOST:PORT,HOST:PORT/MASTER/DATABASE`.
    """
    parts = urlsplit(url)
    hosts, path = parts.netloc.rpartition("@")[2], parts.path.strip("/")
    if parts.scheme == "unix":
        server, database = unquote(parts.path), ""
    elif is_sentinel_url(url):
        master, _, database = path.partition("/")
        sentinels = sorted(_with_port(host, SENTINEL_PORT) for host in hosts.split(","))
        server = f"{','.join(sentinels)}/{unquote(master)}"
    else:
        server, database = _with_port(hosts, _REDIS_PORT), path
    # As in redis-py, the first `db` of the query wins over the path.
    database = next((value for key, value in parse_qsl(parts.query) if key == "db"), database)
    return f"{server}/{database.lstrip('0') or 0}"


def _with_port(address: str, default: int) -> str:
    parts = urlsplit(f"//{address}")
    host = parts.hostname or ""
    return f"{f'[{host}]' if ':' in host else host}:{parts.port or default}"


def as_postgres_url(value: object) -> str:
    text = re.sub(r"(?i)^(postgres(?:ql)?)\+\w+:", r"\1:", as_text(value))
    text = re.sub(r"(?i)^(?:postgis|pgsql|psql):", "postgresql:", text)  # Django's names.
    url = _split(text, ("postgresql", "postgres"), "postgresql://user:password@host:5432/database")
    kept = [
        ("sslmode", _SSL_MODES.get(item.lower(), item)) if key == "ssl" else (key, item)
        for key, item in parse_qsl(url.query)
        if key not in _NOT_FOR_LIBPQ
    ]
    return _join(url._replace(query=urlencode(kept, quote_via=quote)))


def as_http_url(value: object) -> str:
    example = "http://host:port/path"
    url = _split(as_text(value), ("http", "https"), example)
    if not url.hostname:
        raise ConfigError(f"write it as {example}")
    return _join(url)


def as_watchdog_url(value: object) -> str:
    """With no slash at its end. A bare `host` or `host:port` will do."""
    text, example = as_text(value), f"http://watchdog:{WATCHDOG_PORT}"
    url = _split(text if "://" in text else f"http://{text}", ("http", "https"), example)
    if not url.hostname or url.query or url.fragment or "," in url.netloc:
        raise ConfigError(f"write it as {example}")
    if "@" in url.netloc:
        raise ConfigError(f"write it as {example}, and put the token in WATCHDOG_TOKEN")
    port = "" if url.port or url.scheme == "https" else f":{WATCHDOG_PORT}"
    return f"{url.scheme}://{url.netloc.rstrip(':')}{port}{url.path.rstrip('/')}"


def _split(text: str, schemes: tuple[str, ...], example: str) -> SplitResult:
    # The parsers' own messages quote parts of the URL, which may be parts of the password.
    advice = f"write it as {example}"
    if "@" in text:
        advice += ", with any / ? # in the password percent-encoded"
    try:
        url = urlsplit(text)
        for host in url.netloc.rpartition("@")[2].split(","):
            if urlsplit(f"//{host}").port == 0:
                raise ValueError(host)
            host.encode("idna")
        text.encode()
    except ValueError:
        raise ConfigError(advice) from None
    cut_password = "@" in url.fragment or ("@" in url.path and not url.scheme.startswith("http"))
    if url.scheme not in schemes or "://" not in text or cut_password or re.search(r"\s", text):
        raise ConfigError(advice)
    return url


def _join(url: SplitResult) -> str:
    login, _, hosts = url.netloc.rpartition("@")
    user, _, password = (quote(unquote(part), safe="") for part in login.partition(":"))
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    return f"{url.scheme}://{login}{hosts}{url.path}" + (f"?{url.query}" if url.query else "")
