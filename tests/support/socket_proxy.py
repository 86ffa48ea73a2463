"""A Docker socket proxy on loopback, which a test can make deny, delay or botch calls."""

import contextlib
import json
import re
import socket
import ssl
import threading

from support.engine import run
from support.net import reserve_port


class SocketProxy:
    """`intercept(method, path)` returns None to pass a call on, or (status, message)."""

    def __init__(self, engine, tls=None):
        self.port = reserve_port()
        self.host = f"tcp://127.0.0.1:{self.port}"
        self.calls = []
        self.intercept = lambda method, path: None
        self._engine = engine
        self._tls = tls
        self._open = set()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def endpoints(self):
        """The calls made, without their versions, ids and queries."""
        plain = (re.sub(r"/v1\.\d+|\?.*", "", call) for call in self.calls)
        return {re.sub("[0-9a-f]{64}", "ID", call) for call in plain}

    def cut(self):
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with (
            contextlib.suppress(OSError, ValueError),
            socket.socket(socket.AF_UNIX) as engine,
            self._tls.wrap_socket(client, server_side=True) if self._tls else client as client,
        ):
            request = client.recv(65536)  # No call of the watchdog's has a body.
            method, path, _ = request.decode().split(" ", 2)
            engine.connect(self._engine.socket)
            self._open.add(engine)  # First, so that a call that a test has seen can be cut.
            self.calls.append(f"{method} {path}")
            if refusal := self.intercept(method, path):
                head = f"HTTP/1.1 {refusal[0]} No\r\nConnection: close\r\n\r\n"
                return client.sendall((head + json.dumps({"message": refusal[1]})).encode())
            engine.sendall(request.replace(b"keep-alive", b"close"))
            while data := engine.recv(65536):
                client.sendall(data)


def mutual_tls(folder):
    """One certificate serves as the authority, the server's and the client's."""
    key, certificate = folder / "key.pem", folder / "cert.pem"
    run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-nodes", "-subj", "/CN=engine", "-addext", "subjectAltName=IP:127.0.0.1"),
        *("-addext", "keyUsage=digitalSignature,keyCertSign", "-keyout", key, "-out", certificate),
    )
    (folder / "ca.pem").write_bytes(certificate.read_bytes())
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED
    return context
