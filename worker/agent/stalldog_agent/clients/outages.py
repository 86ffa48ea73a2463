"""Tells an outage from an error of our own, which no waiting will end and which excuses nobody."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..text import describe
from ..values import ConfigError

if TYPE_CHECKING:
    import redis
    import redis.asyncio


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
_REDIS_UNFIT_ERRORS = ("OutOfMemoryError", "ReadOnlyError", "ClusterDownError", "TryAgainError")


def is_redis_error(error: BaseException, *names: str) -> bool:
    """By name, since the app may have no redis-py, or one that lacks some of these classes."""
    kinds = type(error).__mro__
    return any(it.__name__ in names and it.__module__.startswith("redis.") for it in kinds)


def may_pass(error: BaseException) -> bool:
    """Could it be no more than one lost connection?"""
    return isinstance(error, OSError) or is_redis_error(error, "ConnectionError", "TimeoutError")


def sort_redis_error(error: Exception, client: redis.Redis | redis.asyncio.Redis) -> Exception:
    """The error itself for an outage. Otherwise `ServerFull`, `LoginRefused` or a `ConfigError`."""
    text = describe(error)
    for option in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        path = client.connection_pool.connection_kwargs.get(option)
        if path and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return ConfigError(f"{option}: cannot read the file {path}")
    if is_redis_error(error, "AuthenticationError") or REFUSED_CERTIFICATE.search(text):
        return LoginRefused(text)
    if _REDIS_FULL.search(text):
        return ServerFull(text)
    unusable_file = "[X509" in text or "PEM lib" in text
    return error if _is_outage(error) and not unusable_file else ConfigError(text)


def is_error_reply(error: Exception) -> bool:
    """Redis is well, and has refused the request."""
    return is_redis_error(error, "ResponseError") and not _is_outage(error)


def _is_outage(error: Exception) -> bool:
    unfit = is_redis_error(error, *_REDIS_UNFIT_ERRORS)
    return may_pass(error) or unfit or bool(_REDIS_UNFIT.search(describe(error)))


@contextmanager
def sorting_errors(client: redis.Redis) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise sort_redis_error(error, client) from None
