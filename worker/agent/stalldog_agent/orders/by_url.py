"""Asks the watchdog at `WATCHDOG_URL` for its orders."""

from __future__ import annotations

import contextlib
import json
import socket
import time
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import quote, urlencode, urlsplit

from ..settings import Settings
from ..text import describe
from ..values import ConfigError
from ..wire import as_number
from .standing import Reply, StandingOrders

_TIMEOUT_S = 2.0
_LONGEST_ANSWER = 64 * 1024


class _NoAnswer(ConnectionError):
    pass


def ask_for_orders(settings: Settings, boot_id: str, orders: StandingOrders) -> None:
    """Raises an `OSError` for what may pass by itself, and `ConfigError` for what will not."""
    asked_at = time.monotonic()
    try:
        reply = _ask_each(settings, boot_id)
    except Exception as error:
        if isinstance(error, _NoAnswer) and _has_a_file_left():
            orders.heard("url", asked_at, None)
        else:
            orders.cannot_tell("url")
        raise
    orders.heard("url", asked_at, reply)


def say_goodbye(settings: Settings, boot_id: str) -> None:
    """Without it, a watchdog that cannot see the exit code takes the end for a crash."""
    with contextlib.suppress(Exception):
        _ask_each(settings, boot_id, leaving="1")


def _has_a_file_left() -> bool:
    """Without one, a name's look-up fails just as if there were no such host."""
    with contextlib.suppress(OSError), socket.socket():
        return True
    return False


def _ask_each(settings: Settings, boot_id: str, **more: str) -> Reply:
    """One name may stand for two watchdogs, of which one stands by."""
    if not settings.watchdog_url:
        raise ConfigError(settings.watchdog_problem)
    url = urlsplit(settings.watchdog_url)
    host, who = url.hostname or "", {"replica": settings.replica_id, "service": settings.service}
    target = f"{quote(url.path, safe='/%')}/orders?{urlencode({'boot_id': boot_id, **who, **more})}"
    headers = {"Host": url.netloc, "User-Agent": "stalldog"}
    if settings.token:
        headers["Authorization"] = f"Bearer {settings.token}"
    if url.scheme == "https":
        connections: list[HTTPConnection] = [
            HTTPSConnection(host, url.port or 443, timeout=_TIMEOUT_S)
        ]
    else:
        connections = [HTTPConnection(it, url.port, _TIMEOUT_S) for it in _addresses(host)]

    errors: list[Exception] = []
    for connection in connections:
        try:
            return _as_reply(*_get(connection, target, headers))
        except (OSError, ConfigError) as error:
            errors.append(error)
    raise min(errors, key=lambda error: isinstance(error, _NoAnswer))


def _addresses(host: str) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError as error:
        raise _NoAnswer(f"cannot look up {host}: {describe(error)}") from None
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def _get(connection: HTTPConnection, target: str, headers: dict[str, str]) -> tuple[int, bytes]:
    answer = None
    try:
        connection.request("GET", target, headers=headers)
        with connection.getresponse() as answer:
            return answer.status, answer.read(_LONGEST_ANSWER)
    except (OSError, HTTPException) as error:
        if answer is not None:
            raise ConnectionError(f"the watchdog's answer broke off: {describe(error)}") from None
        if not isinstance(error, OSError):
            raise ConfigError("what answers at WATCHDOG_URL does not speak HTTP") from None
        if type(error).__module__ == "ssl":
            raise ConfigError(f"TLS fails at WATCHDOG_URL: {describe(error)}") from None
        raise _NoAnswer(f"no answer at WATCHDOG_URL: {describe(error)}") from None
    finally:
        connection.close()


def _as_reply(status: int, body: bytes) -> Reply:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise ConfigError("the watchdog refuses WATCHDOG_TOKEN")
    try:
        answer = json.loads(body)
        if answer.get("role") == "standby":
            raise ConnectionError("only a standby answers at WATCHDOG_URL")
        if status == HTTPStatus.OK:
            return Reply(as_number(answer["age_s"]), answer["orders"], answer.get("grant"))
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        pass
    raise ConfigError(
        f"WATCHDOG_URL gives no orders (HTTP {status}); it must be the watchdog's listen address, "
        "and the watchdog must be as new as this replica"
    )
