"""Tells an outage from an error of our own, which no waiting will end and which excuses nobody."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import redis
import redis.asyncio

from ..text import describe
from ..values import ConfigError


class ServerFull(ConnectionError):
    """The server has no room for a new connection. Those that are open may still work."""


class LoginRefused(ConfigError):
    """The server answers, and one side does not accept the other's password or certificate."""


REFUSED_CERTIFICATE = re.compile(
    r"(?i)certificate verify failed|alert (?:unknown ca|bad certificate|certificate)"
    r"|wrong.version.number"
)
_REDIS_FULL = re.compile("max number of clients")
# An error inside a script comes wrapped in another, so its class is not enough.
_REDIS_UNFIT = re.compile(
    r"\b(?:OOM|READONLY|LOADING|BUSY|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|UNBLOCKED)\b"
)
_REDIS_OUTAGES = (
    OSError,
    redis.ConnectionError,
    redis.TimeoutError,
    redis.OutOfMemoryError,
    redis.ReadOnlyError,
    redis.exceptions.ClusterDownError,
    redis.exceptions.TryAgainError,
)


def sort_redis_error(error: Exception, client: redis.Redis | redis.asyncio.Redis) -> Exception:
    """The error itself for an outage. Otherwise `ServerFull`, `LoginRefused` or a `ConfigError`."""
    text = describe(error)
    for option in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        path = client.connection_pool.connection_kwargs.get(option)
        if path and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return ConfigError(f"{option}: cannot read the file {path}")
    if isinstance(error, redis.AuthenticationError) or REFUSED_CERTIFICATE.search(text):
        return LoginRefused(text)
    if _REDIS_FULL.search(text):
        return ServerFull(text)
    unusable_file = "[X509" in text or "PEM lib" in text
    return error if _is_outage(error) and not unusable_file else ConfigError(text)


def is_error_reply(error: Exception) -> bool:
    """Redis is well, and has refused the request."""
    return isinstance(error, redis.ResponseError) and not _is_outage(error)


def _is_outage(error: Exception) -> bool:
    return isinstance(error, _REDIS_OUTAGES) or bool(_REDIS_UNFIT.search(describe(error)))


@contextmanager
def sorting_errors(client: redis.Redis) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise sort_redis_error(error, client) from None
