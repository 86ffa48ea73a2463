"""Redis clients and our Lua scripts, with any redis-py from version 4 on.

Import it only once Redis is needed, since the app may have no such package.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from hashlib import sha1
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError
from redis.retry import Retry

from ..text import describe
from ..urls import is_sentinel_url
from ..values import ConfigError
from . import sentinel

Scripts = Callable[..., Any]
"""`run_script`, with its client given."""


def client_options(timeout_s: float, retry: type[Any] = Retry) -> dict[str, Any]:
    version = tuple(int(part) for part in redis.__version__.split(".")[:2])
    return {
        # A client must not retry: a fetch sent twice takes two jobs. It hangs up on a server that
        # has become a replica, since after a failover the same address may lead to the master.
        "retry": retry(NoBackoff(), 0),
        **({"retry_on_error": [redis.ReadOnlyError]} if version >= (4, 2) else {}),
        "decode_responses": True,
        "encoding_errors": "replace",
        "max_connections": 2**31,
        **({"protocol": 2} if version >= (5, 0) else {}),
        "socket_connect_timeout": timeout_s,
        "socket_timeout": timeout_s,
    }


def sync_client(url: str, timeout_s: float) -> redis.Redis:
    try:
        if is_sentinel_url(url):
            client = sentinel.sync_client(url, client_options(timeout_s))
        else:
            client = redis.Redis.from_url(url, **client_options(timeout_s))
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # Refuses unknown options, without I/O.
    except Exception as error:
        raise ConfigError(f"the Redis URL has an unusable option: {describe(error)}") from None
    return client


def client_like(options: Mapping[str, Any], timeout_s: float) -> redis.Redis:
    """From the options of one of the app's connections, with `ssl` true for TLS."""
    given = {**options, **client_options(timeout_s)}
    kind = redis.SSLConnection if given.pop("ssl", False) else redis.Connection
    # By way of a pool: `Redis` would take over the renewals of the app's credential provider.
    pool = redis.ConnectionPool(
        redis.UnixDomainSocketConnection if "path" in given else kind, **given
    )
    return redis.Redis(connection_pool=pool)


def master_client_like(
    sentinels: Sequence[Mapping[str, Any]], master: str, login: Mapping[str, Any], timeout_s: float
) -> redis.Redis:
    # A Sentinel that hangs must leave the time to ask the next.
    clients = [client_like(options, timeout_s / 2) for options in sentinels]
    options = {key: value for key, value in login.items() if key not in ("host", "port")}
    return sentinel.master_client(clients, master, options | client_options(timeout_s))


@cache
def script(name: str) -> str:
    """The source of `lua/NAME.lua`, with all that it calls before it."""
    return lua("common") + lua(name)


def lua(name: str) -> str:
    try:
        return (pkgutil.get_data("stalldog_agent", f"lua/{name}.lua") or b"").decode()
    except OSError as error:  # As it is, that would pass for an outage.
        raise ConfigError(f"cannot read the agent's {name}.lua: {describe(error)}") from None


@cache
def digest(source: str) -> str:
    return sha1(source.encode(), usedforsecurity=False).hexdigest()


def run_script(client: redis.Redis, name: str, keys: Sequence[str], *args: Any) -> Any:
    """A `Batch` may stand in for the client, and is then sent with the script in it."""
    if ask := getattr(client, "ask_script", None):
        return ask(name, keys, *args)()
    return run_source(client, script(name), keys, *args)


def run_source(client: redis.Redis, source: str, keys: Sequence[str], *args: Any) -> Any:
    try:
        return client.evalsha(digest(source), len(keys), *keys, *args)
    except NoScriptError:
        return client.eval(source, len(keys), *keys, *args)
