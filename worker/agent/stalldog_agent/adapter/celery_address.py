"""Where Celery's broker is, learned from a Kombu connection that is never opened."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import parse_qs, urlsplit

from ..clients.rabbitmq import RabbitLink
from ..monitor.probe import TIMEOUT_S
from .broker import Address
from .redis_address import Options, redis_address, sentinel_address

_SENTINEL_PORT = 26379


def address_of(connection: Any) -> Address | None:
    """None for a transport that we cannot probe."""
    if connection.transport.driver_name == "py-amqp":
        return _rabbit_address(_each_server(connection))
    if connection.transport_cls in ("redis", "rediss"):
        return redis_address(*map(_redis_options, _each_server(connection)))
    if connection.transport_cls == "sentinel":
        options = connection.transport_options
        login = options.get("sentinel_kwargs") or {}
        sentinels = [
            {**login, "host": it.hostname, "port": it.port or _SENTINEL_PORT}
            for it in _each_server(connection)
        ]
        return sentinel_address(sentinels, options.get("master_name"), _redis_options(connection))
    return None


def _each_server(connection: Any) -> list[Any]:
    servers = [connection.clone() for _ in connection.alt]
    for server, url in zip(servers, connection.alt):
        server.switch(url)
    return servers or [connection]


def _rabbit_address(servers: list[Any]) -> Address:
    from ..clients.rabbitmq_kombu import KombuSession

    links = [partial(RabbitLink, partial(KombuSession, it, TIMEOUT_S)) for it in servers]
    return Address(";".join(it.as_uri() for it in servers), links)


def _redis_options(connection: Any) -> Options:
    provider = getattr(connection, "credential_provider", None)
    if isinstance(provider, str):
        provider = import_module("kombu.utils.imports").symbol_by_name(provider)()
    host = connection.hostname or "127.0.0.1"
    where: dict[str, Any]
    if "://" in host:
        url = urlsplit(host)
        [database] = parse_qs(url.query).get("virtual_host", ["0"])
        where, user, password = {"path": url.path, "db": database}, url.username, url.password
    else:
        where = {
            "host": host,
            "port": connection.port or 6379,
            "db": (connection.virtual_host or "").strip("/") or 0,
            "ssl": bool(connection.ssl) or connection.transport_cls == "rediss",
            **(connection.ssl if isinstance(connection.ssl, dict) else {}),
        }
        user, password = connection.userid, connection.password
    if provider:
        return {**where, "credential_provider": provider}
    return {**where, "username": user, "password": password}
