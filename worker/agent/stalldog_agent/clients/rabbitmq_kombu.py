"""A session with RabbitMQ through Kombu and py-amqp, which is what Celery brings."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterator
from typing import Any

import amqp

from .rabbitmq import NAME, Alarm, Refused

_LISTEN_S = 0.05


class KombuSession:
    def __init__(self, like: Any, timeout_s: float) -> None:
        """`like` is a Kombu connection, of which only the settings are used."""
        own = {"confirm_publish": False, "client_properties": {"connection_name": NAME}}
        options = {**like.transport_options, **own}
        tls = dict(like.ssl) if isinstance(like.ssl, dict) else like.ssl  # Kombu writes in it.
        twin = like.clone(
            connect_timeout=timeout_s, heartbeat=0, ssl=tls, transport_options=options
        )
        self.blocked = False
        self._connection = connection = twin.transport.establish_connection()
        connection.sock.settimeout(timeout_s)
        connection.on_blocked, connection.on_unblocked = self._on_blocked, self._on_unblocked
        self._channel: Any = None

    def rehearse_publish(self) -> None:
        with self._request() as channel:
            channel.tx_select()
            channel.basic_publish(amqp.Message(b""), exchange="", routing_key=NAME)
            channel.tx_rollback()

    def ping(self) -> None:
        with self._request() as channel:
            channel.flow(True)

    def waiting(self, queue: str) -> int:
        with self._request() as channel:
            return int(channel.queue_declare(queue, passive=True).message_count)

    def listen(self) -> None:
        with contextlib.suppress(socket.timeout):
            while self.blocked:
                self._connection.drain_events(timeout=_LISTEN_S)

    def abort(self) -> None:
        self._connection.collect()

    @contextlib.contextmanager
    def _request(self) -> Iterator[Any]:
        self._channel = self._channel or self._connection.channel()
        try:
            yield self._channel
        except amqp.ChannelError as error:  # py-amqp has opened the channel again.
            raise Refused(error) from None

    def _on_blocked(self, reason: str) -> None:
        self.blocked = True
        raise Alarm

    def _on_unblocked(self) -> None:
        self.blocked = False
