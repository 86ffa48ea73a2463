"""A connection of our own to RabbitMQ, which tells whether it serves and what waits in it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Protocol

from ..text import describe
from ..values import ConfigError
from .outages import REFUSED_CERTIFICATE, LoginRefused

NAME = "stalldog probe"
"""Of the connection, and the routing key of the message that it never commits."""
_ASK_AGAIN_S = 30.0
"""RabbitMQ logs each request that it refuses."""
_KEEP_BLOCKED_S = 60.0
"""It does not see a blocked connection close, so a new one for each check would fill it up."""


class Refused(Exception):
    """The server has closed the channel over one request. The session is still usable."""


class Alarm(Exception):
    def __init__(self) -> None:
        super().__init__("RabbitMQ blocks publishers, for a memory or disk alarm")


class Session(Protocol):
    """One open connection. No call outlasts its timeout."""

    blocked: bool

    def rehearse_publish(self) -> None:
        """Publish in a transaction and roll it back. Only a publisher is told of an alarm."""

    def ping(self) -> None: ...

    def waiting(self, queue: str) -> int: ...

    def listen(self) -> None:
        """For a moment, in case the alarm has ended."""

    def abort(self) -> None: ...


class RabbitLink:
    """In an alarm a healthy worker hangs at its next publish, so an alarm counts as an outage."""

    def __init__(self, connect: Callable[[], Session]) -> None:
        self._connect = connect
        self._session: Session | None = None
        self._may_publish = True
        self._blocked_at = 0.0
        self._refused_at: dict[str, float] = {}

    def ping(self) -> None:
        try:
            session = self._unblocked_session()
            if self._may_publish:
                self._rehearse(session)
            else:
                session.ping()
        except Alarm:
            raise
        except Exception as error:
            raise self._hang_up(error) from None

    def waiting(self, queue: str) -> int | None:
        """None for a queue that is gone, or that we may not look at."""
        refused_at = self._refused_at.get(queue)
        if not self._session or (refused_at and time.monotonic() - refused_at < _ASK_AGAIN_S):
            return None
        try:
            return self._session.waiting(queue)
        except Refused:
            self._refused_at[queue] = time.monotonic()
            return None
        except Exception as error:
            raise self._hang_up(error) from None

    def _unblocked_session(self) -> Session:
        if (session := self._session) and session.blocked:
            session.listen()
            if session.blocked and time.monotonic() - self._blocked_at < _KEEP_BLOCKED_S:
                raise Alarm
            self._abort()
        self._session = self._session or self._connect()
        return self._session

    def _rehearse(self, session: Session) -> None:
        self._blocked_at = time.monotonic()
        try:
            session.rehearse_publish()
        except Refused:
            self._may_publish = False

    def _abort(self) -> None:
        session, self._session = self._session, None
        if session:
            with contextlib.suppress(Exception):
                session.abort()

    def _hang_up(self, error: Exception) -> Exception:
        """Returns the error as a probe takes it."""
        self._abort()
        self._refused_at.clear()
        text = describe(error)
        if "ACCESS_REFUSED" in text or REFUSED_CERTIFICATE.search(text):
            return LoginRefused(text)
        if isinstance(error, (AttributeError, TypeError, ImportError, FileNotFoundError)):
            return ConfigError(text)
        return error if isinstance(error, OSError) else ConnectionError(text)
