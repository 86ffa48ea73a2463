"""A Postgres probe that always comes back in time. Workers and the watchdog both use it."""

from __future__ import annotations

import math
import re
import selectors
import time
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, urlencode

import msgspec

from ..text import describe
from ..threads import no_fork
from ..values import ConfigError
from .locks import MAY_ANY_WAIT, QUERY, Locks
from .outages import REFUSED_CERTIFICATE, LoginRefused, ServerFull

if TYPE_CHECKING:
    import psycopg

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


class _QueryRefused(ConnectionError):
    """The server has answered a query with an error."""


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
        self._connection: psycopg.Connection | None = None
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
        with no_fork:
            import psycopg  # A third of a second that a process without Postgres need not spend.

        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        try:
            connection = psycopg.connect(
                _for_libpq(self.url, known),
                autocommit=True,
                connect_timeout=math.ceil(self._timeout_s),
                fallback_application_name="stalldog probe",
            )
        except psycopg.Error as error:
            text = str(error)
            if _FULL.search(text):
                raise ServerFull(describe(error)) from None
            if _REFUSED_LOGIN.search(text) or REFUSED_CERTIFICATE.search(text):
                raise LoginRefused(describe(error)) from None
            if isinstance(error, psycopg.ProgrammingError) or _UNUSABLE.search(text):
                raise ConfigError(describe(error)) from None
            raise
        self.close()
        self._connection, self._replace_at = connection, time.monotonic() + _CONNECTION_LIFE_S

    def _look(self) -> Locks | None:
        try:
            answer = self._ask(MAY_ANY_WAIT) and self._ask(QUERY)
            return msgspec.json.decode(answer or "{}", type=Locks)
        except (_QueryRefused, msgspec.DecodeError):
            self._ask(b"SELECT 1")  # A server that only speaks the protocol may lack those views.
            return None

    def _ask(self, query: bytes) -> bytes | None:
        """The first value of the answer."""
        # `execute` has no deadline of its own, and a hanging server honours no statement timeout.
        deadline, value = time.monotonic() + self._timeout_s, None
        assert self._connection
        wire = self._connection.pgconn
        wire.send_query(query)
        error = ""
        with selectors.DefaultSelector() as selector:
            selector.register(wire.socket, selectors.EVENT_READ)
            while True:
                while wire.is_busy():
                    if not selector.select(deadline - time.monotonic()):
                        raise TimeoutError(f"no answer within {self._timeout_s:g}s")
                    wire.consume_input()
                if (result := wire.get_result()) is None:
                    break
                if result.error_message:
                    error = error or result.error_message.decode(errors="replace")
                elif result.ntuples:
                    value = result.get_value(0, 0)
        if error:
            raise _QueryRefused(error)
        return value


def _for_libpq(url: str, known: set[str]) -> str:
    """Every driver adds options of its own to a URL, and libpq refuses one that has any.

    One that begins with `ssl` stays, and is refused: it may be all that protects the password.
    """
    base, _, query = url.partition("?")
    options = {key: it for key, it in parse_qsl(query) if key in known or key.startswith("ssl")}
    if options.get("sslmode") == "no-verify":  # node-postgres's. `require` uses any CA it finds.
        options |= {"sslmode": "require", "sslrootcert": "/nonexistent"}
    return f"{base}?{urlencode(options, quote_via=quote)}"
