"""A Postgres probe that always comes back in time. Workers and the watchdog both use it."""

import math
import re
import selectors
import time
from typing import TYPE_CHECKING

from .forks import no_fork
from .text import describe
from .values import ConfigError

if TYPE_CHECKING:
    import psycopg

# libpq gives no SQLSTATE for a refused connection, so the words are all there is to go by.
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|no pg_hba\.conf entry|invalid \S+ value"
    r'|(?:role|database) ".*" does not exist|not permitted to log in|does not support SSL'
)


class PostgresProbe:
    """Call it: it returns, raises `ConfigError` if it can never work, or raises the outage.

    The connection is kept, so a restart of the server between two calls shows as one failure.
    """

    def __init__(self, url: str, timeout_s: float) -> None:
        self.url = url
        self._timeout_s = timeout_s
        self._connection: psycopg.Connection | None = None

    def __call__(self) -> None:
        try:
            self._connection = self._connection or self._connect()
            self._ask(self._connection)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> "psycopg.Connection":
        with no_fork:
            import psycopg  # A third of a second that a process without Postgres need not spend.

        try:
            return psycopg.connect(
                self.url,
                autocommit=True,
                connect_timeout=math.ceil(self._timeout_s),
                fallback_application_name="stalldog probe",
            )
        except psycopg.Error as error:
            if isinstance(error, psycopg.ProgrammingError) or _REFUSED_LOGIN.search(str(error)):
                raise ConfigError(describe(error)) from None
            raise

    def _ask(self, connection: "psycopg.Connection") -> None:
        # `execute` has no deadline of its own, and a hanging server honours no statement timeout.
        deadline = time.monotonic() + self._timeout_s
        wire = connection.pgconn
        wire.send_query(b"SELECT 1")
        with selectors.DefaultSelector() as selector:
            selector.register(wire.socket, selectors.EVENT_READ)
            while True:
                while wire.is_busy():
                    if not selector.select(deadline - time.monotonic()):
                        raise TimeoutError(f"no answer within {self._timeout_s:g}s")
                    wire.consume_input()
                result = wire.get_result()
                if result is None:
                    return
                if result.error_message:
                    raise ConnectionError(result.error_message.decode(errors="replace"))
