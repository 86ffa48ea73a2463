"""A small read-only HTTP server on threads of its own, so it answers when the event loop hangs.

`http.server` would load e-mail and TLS, and so nearly double the size of the helper process.
"""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from . import threads

_SPARE_THREADS = 3
_TIMEOUT_S = 10.0
_LONGEST_HEAD = 64 * 1024


class Request(NamedTuple):
    path: str
    """With no slash at its end, unless it is `/`."""
    query: str
    authorization: str


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()


NOT_FOUND = Response(HTTPStatus.NOT_FOUND, b'{"error":"not found"}')
_NOT_HTTP = Response(HTTPStatus.BAD_REQUEST, b'{"error":"not an HTTP request"}')
_READ_ONLY = Response(HTTPStatus.NOT_IMPLEMENTED, b'{"error":"only GET and HEAD are served"}')


def listen(host: str, port: int) -> socket.socket:
    """An empty `host` means every address, of both IP versions."""
    six = ":" in host or (not host and socket.has_dualstack_ipv6())
    make: type[socket.socket] = threads.unpatched("socket", "socket")
    listener = make(socket.AF_INET6 if six else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if six:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind((host, port))
        listener.listen(1024)
    except (OSError, TypeError) as error:  # The second is for a host that is no name at all.
        listener.close()
        why = getattr(error, "strerror", error)
        raise OSError(f"cannot listen on {host or '*'}:{port}: {why}") from None
    return listener


class Server:
    def __init__(
        self, listener: socket.socket, answer: Callable[[Request], Response | None]
    ) -> None:
        """Begins to serve. Where `answer` gives None, the caller gets no byte."""
        self._listener = listener
        self._answer = answer
        self._counting, self._idle = threads.lock(), 1
        listener.setblocking(True)
        threads.start("stalldog-http", self._accept)

    def _accept(self) -> None:
        # The thread that accepts also answers. Beside a busy loop, each hand-over to another
        # thread would wait its turn for the GIL.
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:  # Out of file descriptors, for now.
                threads.sleep(0.1)
                continue
            with self._counting, contextlib.suppress(RuntimeError):  # Out of threads, for now.
                self._idle -= 1
                if not self._idle:
                    threads.start("stalldog-http", self._accept)
                    self._idle += 1
            with connection, contextlib.suppress(OSError):  # The caller gave up.
                self._serve(connection)
            with self._counting:
                if self._idle >= _SPARE_THREADS:
                    return
                self._idle += 1

    def _serve(self, connection: socket.socket) -> None:
        connection.settimeout(_TIMEOUT_S)
        if not (lines := _read_head(connection)):
            return
        method, target, *_ = [*lines[0].split(), "", ""]
        fields = (line.partition(":") for line in lines[1:])
        login = next((it.strip() for name, _, it in fields if name.lower() == "authorization"), "")
        path, _, query = target.partition("?")
        if not target:
            response: Response | None = _NOT_HTTP
        elif method not in ("GET", "HEAD"):
            response = _READ_ONLY
        else:
            response = self._answer(Request(path.rstrip("/") or "/", query, login))
        if response:
            connection.sendall(_head(response) + (b"" if method == "HEAD" else response.body))


def _read_head(connection: socket.socket) -> list[str]:
    head = b""
    while b"\n\n" not in head and len(head) < _LONGEST_HEAD:
        if not (more := connection.recv(_LONGEST_HEAD)):
            break
        head += more.replace(b"\r", b"")
    return head.partition(b"\n\n")[0].decode("latin-1").split("\n") if head else []


def _head(response: Response) -> bytes:
    headers = [
        ("Content-Type", response.content_type),
        ("Content-Length", len(response.body)),
        ("Cache-Control", "no-store"),
        *response.headers,
    ]
    lines = [f"HTTP/1.0 {response.status:d} {HTTPStatus(response.status).phrase}"]
    lines += [f"{name}: {value}" for name, value in headers]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")
