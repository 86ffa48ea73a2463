"""A small read-only HTTP server on threads of its own, so it answers when the event loop hangs.

`http.server` would load e-mail and TLS, and so nearly double the size of the helper process.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import sys
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from . import threads

_SPARE_THREADS = 3
_MOST_CONNECTIONS = 512
_DEADLINE_S = 10.0
"""For the whole of a request's head, and again for the whole of its answer."""
_GRACE_S = 0.25
"""A caller that has had less time than this is not dropped to make room."""
_TICK_S = 0.05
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
_FAILED = Response(HTTPStatus.INTERNAL_SERVER_ERROR, b'{"error":"internal error"}')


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


class _Caller:
    """A connection that never blocks."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self.since = time.monotonic()
        self.head = b""
        self.unsent = memoryview(b"")


class Server:
    """Threads take turns to wait for all callers at once, so a slow caller holds no thread."""

    def __init__(
        self, listener: socket.socket, answer: Callable[[Request], Response | None]
    ) -> None:
        """Begins to serve. Where `answer` gives None, the caller gets no byte."""
        self._listener = listener
        self._answer = answer
        self._most = min(_MOST_CONNECTIONS, os.sysconf("SC_OPEN_MAX") // 3)
        self._awaited: dict[int, _Caller] = {}
        """Those that have yet to send their head or to take their answer, the oldest first."""
        self._turn = threads.lock()
        self._counting, self._idle, self._answering = threads.lock(), 1, 0
        listener.setblocking(False)
        threads.start("stalldog-http", self._work)

    def _work(self) -> None:
        # The thread that reads a request also answers. Beside a busy loop, each hand-over to
        # another thread would wait its turn for the GIL.
        while True:
            with self._turn:
                while not (caller := self._next_request()):
                    pass
                with self._counting:
                    self._idle, self._answering = self._idle - 1, self._answering + 1
            with self._counting, contextlib.suppress(RuntimeError):  # Out of threads, for now.
                if not self._idle:
                    threads.start("stalldog-http", self._work)
                    self._idle += 1
            self._serve(caller)
            with self._counting:
                self._answering -= 1
                if self._idle >= _SPARE_THREADS:
                    return
                self._idle += 1

    def _next_request(self) -> _Caller | None:
        # In this order, since a thread adds its caller to the one before it leaves the other.
        answering, awaited = self._answering, self._awaited.copy()
        full = answering + len(awaited) >= self._most
        poll, listening = threads.poll(), self._listener.fileno()
        for number, caller in awaited.items():
            poll.register(number, select.POLLOUT if caller.unsent else select.POLLIN)
        if not full or self._dawdler(_GRACE_S):
            poll.register(listening, select.POLLIN)
        ready = dict(poll.poll(_TICK_S * 1000 if answering or awaited else None))

        # Nobody is dropped until all that has come is read: the delay may have been ours.
        for number in ready:
            if number != listening and self._advance(awaited[number]):
                return awaited[number]
        while late := self._dawdler(_DEADLINE_S):
            self._drop(late)
        return self._accept(full) if listening in ready else None

    def _accept(self, full: bool) -> _Caller | None:
        if full and not self._make_room():
            return None
        try:
            # Under gevent, `accept` would make a socket that only this thread may use.
            number, _ = self._listener._accept()  # type: ignore[attr-defined]
            caller = _Caller(type(self._listener)(fileno=number))
        except BlockingIOError:
            return None
        except OSError:  # Out of file descriptors, for now.
            if not self._make_room():
                threads.sleep(_TICK_S)
            return None
        self._awaited[number] = caller
        return caller if self._advance(caller) else None

    def _dawdler(self, longer_than_s: float) -> _Caller | None:
        oldest = next(iter(self._awaited.copy().values()), None)
        return oldest if oldest and time.monotonic() - oldest.since > longer_than_s else None

    def _make_room(self) -> bool:
        if dawdler := self._dawdler(_GRACE_S):
            self._drop(dawdler)
        return dawdler is not None

    def _drop(self, caller: _Caller) -> None:
        del self._awaited[caller.connection.fileno()]
        _close(caller)

    def _advance(self, caller: _Caller) -> bool:
        """Returns whether its head is now whole."""
        if caller.unsent:
            if not _send(caller):
                self._drop(caller)
            return False
        try:
            more = caller.connection.recv(_LONGEST_HEAD - len(caller.head))
        except BlockingIOError:
            return False
        except OSError:  # The caller gave up.
            more = caller.head = b""
        caller.head += more.replace(b"\r", b"")
        if not (more or caller.head):
            self._drop(caller)
        elif not more or b"\n\n" in caller.head or len(caller.head) >= _LONGEST_HEAD:
            del self._awaited[caller.connection.fileno()]
            return True
        return False

    def _serve(self, caller: _Caller) -> None:
        try:
            self._reply(caller, self._response_to(caller.head))
        except Exception as error:
            self._reply(caller, _FAILED)
            sys.__excepthook__(type(error), error, error.__traceback__)

    def _response_to(self, head: bytes) -> Response | None:
        lines = head.partition(b"\n\n")[0].decode("latin-1").split("\n")
        method, target, *_ = [*lines[0].split(), "", ""]
        fields = (line.partition(":") for line in lines[1:])
        login = next((it.strip() for name, _, it in fields if name.lower() == "authorization"), "")
        path, _, query = target.partition("?")
        if not target:
            return _NOT_HTTP
        if method not in ("GET", "HEAD"):
            return _READ_ONLY
        return self._answer(Request(path.rstrip("/") or "/", query, login))

    def _reply(self, caller: _Caller, response: Response | None) -> None:
        if response:
            body = b"" if caller.head.startswith(b"HEAD") else response.body
            caller.unsent, caller.since = memoryview(_head(response) + body), time.monotonic()
        if response and _send(caller):
            self._awaited[caller.connection.fileno()] = caller
        else:
            _close(caller)


def _send(caller: _Caller) -> bool:
    """Returns whether there is more to send."""
    try:
        caller.unsent = caller.unsent[caller.connection.send(caller.unsent) :]
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return bool(caller.unsent)


def _close(caller: _Caller) -> None:
    with contextlib.suppress(OSError):  # An app may close files that are not its own.
        caller.connection.close()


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
