"""Loopback helpers: ports, a proxy that can swallow packets, and a webhook receiver."""

import contextlib
import fcntl
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

_FIRST_PORT, _PORTS = 20000, 10000
BLIND, STARVED = "watchdog_blind", "suspended or starved"
_opener = build_opener(ProxyHandler({}))


def reserve_port():
    """A port below the kernel's own range, which no other test gets while its server is down."""
    path = Path(tempfile.gettempdir(), f"stalldog-test-ports-{os.getuid()}")
    with path.open("a+") as counter:
        fcntl.flock(counter, fcntl.LOCK_EX)
        counter.seek(0)
        number = int(counter.read() or 0)
        while True:
            number = (number + 1) % _PORTS
            with contextlib.suppress(OSError), socket.create_server(("", _FIRST_PORT + number)):
                break
        counter.truncate(0)
        counter.write(str(number))
    return _FIRST_PORT + number


def ports_in_a_row(count):
    """Reserves that many, and returns the first."""
    ports = [reserve_port() for _ in range(count)]
    while ports[-1] - ports[-count] != count - 1:
        ports.append(reserve_port())
    return ports[-count]


def get(url, timeout_s=3):
    """The status and the body, or (None, "") if there is no answer."""
    try:
        with _opener.open(url, timeout=timeout_s) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


def certificate(folder):
    """The paths of a new self-signed certificate for loopback, and of its key."""
    folder.mkdir(exist_ok=True)
    paths = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", paths[0], "-keyout", paths[1]]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    return paths


def _background(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()


class Proxy:
    """A TCP proxy. While `swallowing`, connections stay open and nothing crosses them."""

    def __init__(self, to_port):
        self.port = reserve_port()
        self.swallowing = False
        self.swallow_replies = False
        self._to_port = to_port
        self._sockets = set()
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=512)
        _background(self._accept)

    def cut(self):
        for connection in list(self._sockets):
            _hang_up(connection)

    def restore(self):
        self.swallowing = self.swallow_replies = False
        self.cut()  # A stream with a hole in it is of no use.

    def close(self):
        _hang_up(self._listener)
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                _background(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        try:
            server = socket.create_connection(("127.0.0.1", self._to_port))
        except OSError:
            return _hang_up(client)
        self._sockets.update((client, server))
        _background(self._pump, server, client, True)
        self._pump(client, server, False)

    def _pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not (self.swallowing or (is_reply and self.swallow_replies)):
                    sink.sendall(data)
        self._sockets.discard(source)
        _hang_up(source)
        _hang_up(sink)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


class HttpStub:
    """Serves whatever `respond(request)` writes to the handler that it is given."""

    def __init__(self, respond):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with contextlib.suppress(OSError):
                    respond(self)

            do_POST = do_GET

            def reply(self, status, body=b"", **headers):
                self.send_response(status)
                for name, value in {"Content_Length": len(body), **headers}.items():
                    self.send_header(name.replace("_", "-"), str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        _background(self._server.serve_forever, 0.1)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Inbox(HttpStub):
    """A webhook receiver. Set `status` or `delay_s` to make it a bad one."""

    def __init__(self):
        super().__init__(self._receive)
        self.alerts = []
        self.attempts = 0
        self.status = 200
        self.delay_s = 0

    def _receive(self, request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        status, self.attempts = self.status, self.attempts + 1
        time.sleep(self.delay_s)
        if status == 200:
            self.alerts.append(json.loads(body))
        request.reply(status, Retry_After=1)

    def find(self, event, kind):
        return [it for it in self.alerts if (it["event"], it["kind"]) == (event, kind)]

    def story(self, without=("backlog",)):
        """Each alert as "event kind replica".

        A busy test machine may well build up a backlog, or starve the watchdog for a moment.
        """
        starved = {it["incident"] for it in self.alerts if STARVED in it["text"]}
        return [
            f"{it['event']} {it['kind']} {it['replica'] or ''}".strip()
            for it in self.alerts
            if it["kind"] not in without and not (it["kind"] == BLIND and it["incident"] in starved)
        ]
