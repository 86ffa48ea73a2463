"""A small read-only HTTP server on threads of its own, so it answers when the event loop hangs."""

import contextlib
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from .values import ConfigError

_SPARE_THREADS = 3


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()


Routes = Mapping[str, Callable[[], Response]]
Guard = Callable[[str, str], Response | None]
"""Given the path and the Authorization header, it returns the refusal, if there is one."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 1024

    def __init__(
        self, host: str, port: int, routes: Routes, *, setting: str, guard: Guard | None = None
    ) -> None:
        """Listen and serve. An empty `host` means every address, of both IP versions."""
        self.routes, self.guard = routes, guard
        if ":" in host or (not host and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            problem = f"cannot listen on {host or '*'}:{port}: {error.strerror}"
            raise ConfigError(f"{setting}: {problem}; choose another port") from None
        self._counting, self._idle = threading.Lock(), 0
        with self._counting:
            self._add_thread()

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def _add_thread(self) -> None:
        self._idle += 1
        threading.Thread(target=self._accept, name="stalldog-http", daemon=True).start()

    def _accept(self) -> None:
        # The thread that accepts also answers. Beside a busy job loop, each hand-over to another
        # thread would wait its turn for the GIL.
        while True:
            try:
                request, address = self.get_request()
            except OSError:  # Out of file descriptors, for now.
                time.sleep(0.1)
                continue
            with self._counting:
                self._idle -= 1
                if not self._idle:
                    self._add_thread()
            self.process_request_thread(request, address)
            with self._counting:
                if self._idle >= _SPARE_THREADS:
                    return
                self._idle += 1


def _not_found() -> Response:
    return Response(HTTPStatus.NOT_FOUND, b'{"error":"not found"}')


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10
    wbufsize = -1

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The caller gave up, as it does while we are frozen.
            super().handle()

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            super().finish()

    def do_GET(self) -> None:
        path, guard = self.path.partition("?")[0].rstrip("/") or "/", self.server.guard
        refusal = guard(path, self.headers.get("Authorization", "")) if guard else None
        response = refusal or self.server.routes.get(path, _not_found)()
        self.send_response_only(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        self.send_header("Cache-Control", "no-store")
        for name, value in response.headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each probe would drown the app's own log."""
