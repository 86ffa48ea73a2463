"""A Postgres probe that always comes back in time. Workers and the watchdog both use it."""

from __future__ import annotations

import math
import re
import time

from ..text import describe
from ..values import ConfigError
from .drivers import Connection, QueryRefused, connect
from .locks import MAY_ANY_WAIT, QUERY, Locks, as_locks
from .outages import REFUSED_CERTIFICATE, LoginRefused, ServerFull

_CONNECTION_LIFE_S = 5.0

# libpq gives no SQLSTATE for a refused connection, so the words are all there is to go by. Some
# are PgBouncer's.
_FULL = re.compile(
    r"too many (?:clients|connections)|connection slots are reserved|no more connections allowed"
)
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|permission denied for"
    r'|(?:role|database) ".*" does not exist|not permitted to log in|no such (?:database|user)'
    r"|SSL required|does not support SSL|does not match host name|valid client certificate"
)
_UNUSABLE = re.compile(
    r"invalid \S+ value|invalid value for parameter|unrecognized configuration parameter"
    r"|unsupported startup parameter|bouncer config error|weak sslmode"
    r"|(?:certificate|private key) file"
)


class PostgresProbe:
    """Call it: it returns, raises `ConfigError` if it cannot work as it is, or raises the outage.

    The connection is kept, so a restart of the server between two calls shows as one failure. It is
    soon replaced, since a server that is full or shutting down still answers on an old one, and
    would wait for that to end.
    """

    def __init__(self, url: str, timeout_s: float) -> None:
        self.url = url
        self.locks: Locks | None = None
        """As of the last call. None if the server did not say."""
        self._timeout_s = timeout_s
        self._connection: Connection | None = None
        self._replace_at = -math.inf

    def __call__(self) -> None:
        found = None
        try:
            found = self._look() if self._connection else None
            if self._connection is None or time.monotonic() >= self._replace_at:
                self._reconnect()
                found = self._look()  # A pooler lets a client in before it has a server for it.
        except ServerFull:
            raise  # To close ours would make room for just one: our next.
        except BaseException:
            self.close()
            raise
        finally:
            self.locks = found

    def afresh(self) -> None:
        self._replace_at = -math.inf
        self()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _reconnect(self) -> None:
        try:
            connection = connect(self.url, self._timeout_s)
        except Exception as error:
            text = str(error)
            if _FULL.search(text):
                raise ServerFull(describe(error)) from None
            if _REFUSED_LOGIN.search(text) or REFUSED_CERTIFICATE.search(text):
                raise LoginRefused(describe(error)) from None
            if _UNUSABLE.search(text):
                raise ConfigError(describe(error)) from None
            raise
        self.close()
        self._connection, self._replace_at = connection, time.monotonic() + _CONNECTION_LIFE_S

    def _look(self) -> Locks | None:
        assert self._connection
        ask = self._connection.ask
        try:
            return as_locks((ask(MAY_ANY_WAIT) and ask(QUERY)) or "{}")
        except (QueryRefused, KeyError, TypeError, ValueError):
            ask("SELECT 1")  # A server that only speaks the protocol may lack those views.
            return None
