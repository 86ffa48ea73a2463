"""Each kind of broker, behind a proxy that can kill the connections on which workers fetch.

Each has `variables` for the apps in `library_apps`, and `go_down`, `come_back` and `park`.
"""

import contextlib
import re
import socket

import redis

from stalldog.cli.demo.servers import find_redis
from support.net import Proxy, certificate, reserve_port
from support.rabbitmq import RabbitServer
from support.waiting import eventually

_BASIC_CONSUME = rb"\x01\x00.....\x00\x3c\x00\x14"
_FETCH = re.compile(rb"BZPOPMIN|BRPOP|BLMOVE|BLPOP|\r\nfetch\r\n|" + _BASIC_CONSUME, re.DOTALL)


class ParkingProxy(Proxy):
    """While `parked`, a connection that has ever fetched stays open and carries nothing."""

    def __init__(self, to_port):
        self.parked = False
        self._fetching = set()
        super().__init__(to_port)

    def park(self, *, all_that_are_open=False):
        if all_that_are_open:
            self._fetching |= self._sockets
        self.parked = True

    def restore(self):
        self.parked = False
        super().restore()

    def _pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not is_reply and _FETCH.search(data):
                    self._fetching.update((source, sink))
                if not (self.parked and source in self._fetching):
                    sink.sendall(data)
        self._sockets.discard(source)
        for connection in source, sink:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        source.close()


def _start_redis(stack, name, *lines, flags=()):
    (folder := stack.folder / name).mkdir(exist_ok=True)
    (folder / "conf").write_text("\n".join(["bind 127.0.0.1", f"dir {folder}", *lines]))
    process = stack.start(name, [find_redis(), folder / "conf", *flags])
    eventually(lambda: re.search("Ready to accept|Sentinel ID", process.log))
    return process


class Redis:
    def __init__(self, stack):
        self._server = stack.redis_server
        self.proxy = stack.closing(ParkingProxy(self._server.port))
        self.variables = {"APP_BROKER": f"redis://127.0.0.1:{self.proxy.port}/1"}

    def go_down(self):
        self._server.stop()

    def come_back(self):
        self._server.start()

    def park(self):
        self.proxy.park()


class RedisWithTls:
    def __init__(self, stack):
        public, key = certificate(stack.folder)
        port = reserve_port()
        self._stack = stack
        self._lines = ["port 0", f"tls-port {port}", "tls-auth-clients no", "requirepass secret"]
        self._lines += [f"tls-cert-file {public}", f"tls-key-file {key}"]
        self.come_back()
        self.proxy = stack.closing(ParkingProxy(port))
        options = f"ssl_cert_reqs=required&ssl_ca_certs={public}"
        self.variables = {"APP_BROKER": f"rediss://:secret@127.0.0.1:{self.proxy.port}/1?{options}"}

    def go_down(self):
        self._process.stop()

    def come_back(self):
        self._process = _start_redis(self._stack, "tls", *self._lines)

    def park(self):
        self.proxy.park(all_that_are_open=True)


class Sentinel:
    """Its outage is the death of the master, and ends in a failover."""

    def __init__(self, stack):
        ports = [reserve_port() for _ in range(3)]
        first, self.proxy = (stack.closing(ParkingProxy(port)) for port in ports[:2])
        data = ["requirepass secret", "masterauth secret", "repl-diskless-sync-delay 0"]
        self._master = _start_redis(stack, "master", f"port {ports[0]}", *data)
        data += [f"replicaof 127.0.0.1 {first.port}", f"replica-announce-port {self.proxy.port}"]
        replica = _start_redis(stack, "replica", f"port {ports[1]}", *data)
        eventually(lambda: "Finished with success" in replica.log)
        watch = [
            f"sentinel monitor main 127.0.0.1 {first.port} 1",
            "sentinel auth-pass main secret",
        ]
        watch += ["sentinel down-after-milliseconds main 600000", "requirepass sentinel"]
        _start_redis(stack, "sentinel", f"port {ports[2]}", *watch, flags=["--sentinel"])
        self._client = stack.enter_context(redis.Redis("127.0.0.1", ports[2], password="sentinel"))
        # The first Sentinel of the list is one that is gone.
        self.variables = {"APP_BROKER": "sentinel://", "SENTINELS": f"{reserve_port()} {ports[2]}"}

    def go_down(self):
        self._master.stop()

    def come_back(self):
        self._client.execute_command("SENTINEL FAILOVER", "main")
        eventually(lambda: self._client.sentinel_master("main")["port"] == self.proxy.port)

    def park(self):
        self.proxy.park()


class RabbitMQ:
    def __init__(self, stack):
        self.server = stack.closing(RabbitServer(stack.folder / "rabbitmq"))
        self.server.start()
        self.proxy = stack.closing(ParkingProxy(self.server.port))
        self.variables = {"APP_BROKER": f"amqp://app:secret@127.0.0.1:{self.proxy.port}/jobs"}

    def go_down(self):
        self.server.stop()

    def come_back(self):
        self.server.resume()

    def park(self):
        """The agent's own connection dies too, as when a firewall forgets them all."""
        self.proxy.park(all_that_are_open=True)
