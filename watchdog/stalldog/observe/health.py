"""Asks one replica for `/health` or `/stacks`, within a limit of time and of size.

This drives h11, the parser inside httpx, directly. The verdict depends on whether a silent replica
accepted the connection and whether it sent any byte, and a full client hides both.
"""

import asyncio
import base64
import os
import ssl
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Generic, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

import h11
import msgspec

from stalldog_agent.contract import Health, check_bounds
from stalldog_agent.stacks import MOST_FRAMES, MOST_STACKS, Stacks
from stalldog_agent.text import clean, describe

from ..decide.facts import Endpoint, Trouble

MAX_ANSWER_BYTES = 256 * 1024
ANOTHERS_CHECK = "the app's own health check or another page answers there, not Stalldog's agent"

T = TypeVar("T")
NoAnswer = tuple[Trouble, str]
Answer = Health | NoAnswer

_DECODER = msgspec.json.Decoder(Health)
_END_OF_REQUEST = h11.EndOfMessage()
_AS_TYPED = "%/?=&:@!$()*+,;"


def decode(status: int, body: bytes) -> Answer:
    if status not in (200, 503):
        return Trouble.NOT_CONTRACT, f"HTTP {status}"
    try:
        return check_bounds(_DECODER.decode(body))
    except (ValueError, RecursionError) as error:
        if body.lstrip().startswith(b"<"):
            return Trouble.NOT_CONTRACT, "HTML, not JSON"
        if b'"contract"' not in body:
            return Trouble.NOT_CONTRACT, ANOTHERS_CHECK
        return Trouble.NOT_CONTRACT, describe(error)


async def ask(endpoint: Endpoint, timeout_s: float) -> Answer:
    return await _get(endpoint, _Exchange(endpoint.url, decode), timeout_s)


async def ask_for_stacks(endpoint: Endpoint, timeout_s: float) -> Stacks | None:
    """None from a replica that is silent, or too old to have that route."""
    exchange = _Exchange(urljoin(endpoint.url, "stacks"), _decode_stacks)
    answer = await _get(endpoint, exchange, timeout_s)
    return answer if isinstance(answer, Stacks) else None


def _decode_stacks(status: int, body: bytes) -> Stacks | NoAnswer:
    try:
        found = msgspec.json.decode(body, type=Stacks)
    except (ValueError, RecursionError) as error:
        return Trouble.NOT_CONTRACT, describe(error)
    kept = (replace(it, frames=it.frames[:MOST_FRAMES]) for it in found.stacks[:MOST_STACKS])
    return Stacks(found.boot_id, tuple(kept))


async def _get(endpoint: Endpoint, exchange: "_Exchange[T]", timeout_s: float) -> T | NoAnswer:
    loop, transport = asyncio.get_running_loop(), None
    try:
        async with asyncio.timeout(timeout_s):
            host = urlsplit(endpoint.url).hostname if endpoint.url.startswith("https") else None
            transport, _ = await loop.create_connection(
                lambda: exchange,
                endpoint.address,
                endpoint.port,
                ssl=_tls() if host else None,
                server_hostname=host,
            )
            return await exchange.answer
    except TimeoutError:
        if exchange.received:
            return Trouble.NOT_CONTRACT, f"its answer did not end within {timeout_s:g}s"
        if transport:
            return Trouble.NO_ANSWER, f"no answer within {timeout_s:g}s"
        return Trouble.UNREACHABLE, f"no connection to {endpoint.address} within {timeout_s:g}s"
    except ConnectionRefusedError:
        return Trouble.REFUSED, f"nothing listens on {endpoint.address}:{endpoint.port}"
    except ssl.SSLError as error:
        return Trouble.NOT_CONTRACT, describe(error)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else describe(error)
        return Trouble.UNREACHABLE, f"cannot connect to {endpoint.address}: {why}"
    finally:
        if transport:
            transport.abort()


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class _Exchange(asyncio.Protocol, Generic[T]):
    """One request and its answer, on a connection of their own."""

    def __init__(self, url: str, decode: Callable[[int, bytes], T | NoAnswer]) -> None:
        self._decode = decode
        self.answer: asyncio.Future[T | NoAnswer] = asyncio.get_running_loop().create_future()
        self.received = 0
        self._url = url
        self._http = h11.Connection(h11.CLIENT)
        self._status = 0
        self._body = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        request = self._http.send(_request(self._url)) + self._http.send(_END_OF_REQUEST)
        transport.write(request)  # type: ignore[attr-defined]

    def data_received(self, data: bytes) -> None:
        self.received += len(data)
        if self.received > MAX_ANSWER_BYTES:
            self._end((Trouble.NOT_CONTRACT, f"it is over {MAX_ANSWER_BYTES // 1024} KiB"))
        else:
            self._parse(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self.received:
            self._parse(b"")
        # A port that Docker publishes accepts, then closes, when nothing listens behind it.
        self._end((Trouble.REFUSED, "the connection was closed with no answer"))

    def _parse(self, data: bytes) -> None:
        if self.answer.done():
            return
        try:
            self._http.receive_data(data)
            while (
                not self.answer.done() and (event := self._http.next_event()) is not h11.NEED_DATA
            ):
                if isinstance(event, h11.Response):
                    self._status = event.status_code
                elif isinstance(event, h11.Data):
                    self._body += event.data
                elif not isinstance(event, h11.InformationalResponse):
                    self._end(self._decode(self._status, bytes(self._body)))
        except h11.ProtocolError as error:
            self._end((Trouble.NOT_CONTRACT, f"broken HTTP: {clean(str(error), 100)}"))

    def _end(self, answer: T | NoAnswer) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


@lru_cache(maxsize=4096)
def _request(url: str) -> h11.Request:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].encode("idna")
    headers = [(b"Host", host), (b"Connection", b"close"), (b"User-Agent", b"stalldog")]
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers.append((b"Authorization", b"Basic " + base64.b64encode(login.encode())))
    target = quote(parts.path + (f"?{parts.query}" if parts.query else ""), safe=_AS_TYPED)
    return h11.Request(method="GET", target=target, headers=headers)
