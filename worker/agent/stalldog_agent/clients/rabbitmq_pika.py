"""A session with RabbitMQ through pika. It uses callbacks, since blocking calls have no timeout."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import pika

from .rabbitmq import NAME, Alarm, Refused

_LISTEN_S = 0.05


class PikaSession:
    def __init__(self, like: Any, timeout_s: float) -> None:
        """`like` is the app's connection parameters."""
        parameters = copy.copy(like)
        parameters.credentials = copy.copy(like.credentials)  # pika may erase them once used.
        parameters.heartbeat, parameters.connection_attempts = 0, 1
        parameters.socket_timeout = parameters.stack_timeout = timeout_s
        parameters.blocked_connection_timeout = None
        parameters.client_properties = {"connection_name": NAME}
        self.blocked = False
        self._timeout_s = timeout_s
        self._outcomes: list[Any] = []
        self._channel: Any = None
        self._connection = connection = pika.SelectConnection(
            parameters, self._answer, self._fail, self._fail
        )
        connection.add_on_connection_blocked_callback(self._on_blocked)
        connection.add_on_connection_unblocked_callback(self._on_unblocked)
        try:
            self._wait(2 * timeout_s)  # By then pika has given up, and closed its socket.
        except Exception:
            connection.ioloop.close()
            raise

    def rehearse_publish(self) -> None:
        channel = self._open_channel()
        self._ask(channel.tx_select)
        channel.basic_publish("", NAME, b"")
        self._ask(channel.tx_rollback)

    def ping(self) -> None:
        self._ask(self._open_channel().flow, True)

    def waiting(self, queue: str) -> int:
        reply = self._ask(self._open_channel().queue_declare, queue, passive=True)
        return int(reply.method.message_count)

    def listen(self) -> None:
        with contextlib.suppress(TimeoutError):
            self._wait(_LISTEN_S)

    def abort(self) -> None:
        """`close` would wait for an answer."""
        try:
            if not self._connection.is_closed:
                self._outcomes.clear()
                self._connection._terminate_stream(pika.exceptions.StreamLostError("aborted"))
                self._wait(_LISTEN_S)
        finally:
            self._connection.ioloop.close()

    def _open_channel(self) -> Any:
        if not (self._channel and self._channel.is_open):
            self._connection.channel(on_open_callback=self._answer)
            self._channel = self._wait(self._timeout_s)
            self._channel.add_on_close_callback(self._fail)
        return self._channel

    def _ask(self, request: Callable[..., object], *arguments: object, **options: object) -> Any:
        request(*arguments, callback=self._answer, **options)
        return self._wait(self._timeout_s)

    def _wait(self, timeout_s: float) -> Any:
        loop = self._connection.ioloop
        timer = loop.call_later(timeout_s, loop.stop)
        loop.start()
        loop.remove_timeout(timer)
        outcomes, self._outcomes = self._outcomes, []
        outcome = outcomes[-1] if outcomes else TimeoutError(f"no answer within {timeout_s:g}s")
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _answer(self, outcome: object) -> None:
        self._outcomes.append(outcome)
        self._connection.ioloop.stop()

    def _fail(self, _: object, error: Exception) -> None:
        refused = isinstance(error, pika.exceptions.ChannelClosedByBroker)
        self._answer(Refused(error) if refused else ConnectionError(repr(error)))

    def _on_blocked(self, *_: object) -> None:
        self.blocked = True
        self._answer(Alarm())

    def _on_unblocked(self, *_: object) -> None:
        self.blocked = False
