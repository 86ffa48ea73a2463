"""A connection to Postgres on which no call outlasts its deadline, with psycopg 3 or psycopg2.

`execute` has no deadline of its own, and a hanging server honours no statement timeout.
"""

from __future__ import annotations

import contextlib
import math
import selectors
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Protocol
from urllib.parse import parse_qsl, quote, urlencode

from ..text import describe
from ..values import ConfigError

_NAME = "stalldog probe"


class QueryRefused(ConnectionError):
    """The server has answered a query with an error."""


class Connection(Protocol):
    def ask(self, query: str) -> str | None:
        """The first value of the answer."""

    def close(self) -> None: ...


@cache
def find_driver() -> Any:
    """It takes a third of a second, which a process without Postgres need not spend."""
    for name in ("psycopg", "psycopg2"):
        with contextlib.suppress(ImportError):
            return import_module(name)
    raise ConfigError("neither psycopg nor psycopg2 can be imported")


def connect(url: str, timeout_s: float) -> Connection:
    driver = find_driver()
    try:
        return (_Psycopg3 if driver.__name__ == "psycopg" else _Psycopg2)(driver, url, timeout_s)
    except driver.ProgrammingError as error:
        raise ConfigError(describe(error)) from None


class _Psycopg3:
    def __init__(self, psycopg: Any, url: str, timeout_s: float) -> None:
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        self._timeout_s = timeout_s
        self._connection = psycopg.connect(
            _for_libpq(url, known.__contains__),
            autocommit=True,
            connect_timeout=math.ceil(timeout_s),
            fallback_application_name=_NAME,
        )

    def ask(self, query: str) -> str | None:
        wire, wait = self._connection.pgconn, _waiter(self._timeout_s)
        wire.send_query(query.encode())
        value = error = b""
        while True:
            while wire.is_busy():
                wait(wire.socket, selectors.EVENT_READ)
                wire.consume_input()
            if (result := wire.get_result()) is None:
                break
            error = error or result.error_message
            if result.ntuples:
                value = result.get_value(0, 0) or b""
        if error:
            raise QueryRefused(error.decode(errors="replace"))
        return value.decode(errors="replace") or None

    def close(self) -> None:
        self._connection.close()


class _Psycopg2:
    def __init__(self, psycopg2: Any, url: str, timeout_s: float) -> None:
        self._driver = psycopg2
        self._timeout_s = timeout_s
        self._connection = psycopg2.connect(
            _for_libpq(url, self._knows), async_=True, fallback_application_name=_NAME
        )
        self._finish()

    def ask(self, query: str) -> str | None:
        cursor = self._connection.cursor()
        try:
            cursor.execute(query)
            self._finish()
        except self._driver.Error as error:
            raise error if self._connection.closed else QueryRefused(error) from None
        row = cursor.fetchone()
        return str(row[0]) if row else None

    def close(self) -> None:
        self._connection.close()

    def _finish(self) -> None:
        states, wait = self._driver.extensions, _waiter(self._timeout_s)
        while (state := self._connection.poll()) != states.POLL_OK:
            event = selectors.EVENT_READ if state == states.POLL_READ else selectors.EVENT_WRITE
            wait(self._connection.fileno(), event)

    def _knows(self, option: str) -> bool:
        try:
            return option in self._driver.extensions.parse_dsn(f"{option}=1")
        except self._driver.ProgrammingError:
            return False


def _waiter(timeout_s: float) -> Callable[[int, int], None]:
    """All its waits together last no longer."""
    deadline = time.monotonic() + timeout_s

    def wait(file: int, event: int) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(file, event)
            if not selector.select(deadline - time.monotonic()):
                raise TimeoutError(f"no answer within {timeout_s:g}s")

    return wait


def _for_libpq(url: str, is_known: Callable[[str], bool]) -> str:
    """Every driver adds options of its own to a URL, and libpq refuses one that has any.

    One that begins with `ssl` stays, and is refused: it may be all that protects the password.
    """
    base, _, query = url.partition("?")
    options = {key: it for key, it in parse_qsl(query) if is_known(key) or key.startswith("ssl")}
    if options.get("sslmode") == "no-verify":  # node-postgres's. `require` uses any CA it finds.
        options |= {"sslmode": "require", "sslrootcert": "/nonexistent"}
    return f"{base}?{urlencode(options, quote_via=quote)}"
