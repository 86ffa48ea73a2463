"""Clients that ask Redis Sentinels for the master, each time that they connect."""

from __future__ import annotations

from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import redis
from redis.connection import parse_url

from ..urls import SENTINEL_PORT


class Plan(NamedTuple):
    addresses: list[tuple[str, int]]
    master: str
    for_sentinels: dict[str, Any]
    for_master: dict[str, Any]


def plan_of(text: str, options: dict[str, Any]) -> Plan:
    url = urlsplit(text)
    login, at, hosts = url.netloc.rpartition("@")
    master, _, db = url.path[1:].partition("/")
    given = parse_url(f"redis://{login}{at}/{db}?{url.query}")  # type: ignore[no-untyped-call]
    if url.scheme.startswith("rediss"):
        given["ssl"] = True
    for_sentinels = {
        **options,
        **{name: value for name, value in given.items() if name.startswith("ssl")},
        "username": given.pop("sentinel_username", None),
        "password": given.pop("sentinel_password", None),
        # A Sentinel that hangs must leave the time to ask the next.
        "socket_timeout": options["socket_timeout"] / 2,
        "socket_connect_timeout": options["socket_timeout"] / 2,
    }
    parts = [urlsplit(f"//{host}") for host in hosts.split(",")]
    addresses = [(part.hostname or "", part.port or SENTINEL_PORT) for part in parts]
    return Plan(addresses, unquote(master), for_sentinels, options | given)


def explained(error: Exception, master: str, sentinels: int) -> redis.ConnectionError:
    """redis-py's message lists whole clients, and makes a refused login look like an outage."""
    text = str(error)
    if text.count("AuthenticationError") + text.count("NoPermissionError") >= sentinels:
        advice = "set sentinel_username and sentinel_password in the URL"
        return redis.AuthenticationError(f"the Sentinels refuse the login; {advice}")
    if text.count("certificate verify failed") >= sentinels:
        return redis.ConnectionError("the Sentinels' certificate verify failed; set ssl_ca_certs")
    return redis.ConnectionError(f"no Sentinel that answers knows a live master named {master}")


class _Sentinels(redis.Sentinel):
    def discover_master(self, service_name: str) -> Any:
        try:
            return super().discover_master(service_name)
        except redis.ConnectionError as error:
            raise explained(error, service_name, len(self.sentinels)) from None


def sync_client(url: str, options: dict[str, Any]) -> redis.Redis:
    plan = plan_of(url, options)
    sentinels = _Sentinels(plan.addresses, sentinel_kwargs=plan.for_sentinels)
    client: redis.Redis = sentinels.master_for(plan.master, **plan.for_master)
    return client


def master_client(clients: list[redis.Redis], master: str, options: dict[str, Any]) -> redis.Redis:
    """Each Sentinel may have a login of its own."""
    sentinels = _Sentinels([])
    sentinels.sentinels = clients
    client: redis.Redis = sentinels.master_for(master, **options)
    return client
