"""Slow and idle clients cost a port a bounded number of files, and hold up nobody else."""

import contextlib
import os
import resource
import select
import socket

import pytest

from support.adapters import app_bin
from support.javascript import PACKAGE, program
from support.net import get, reserve_port
from support.standins import StubReplica
from support.waiting import eventually

LARGE = 20_000_000
PYTHON = f"""
import sys
if sys.argv[2] == "gevent":
    from gevent import monkey
    monkey.patch_all()
import time
from stalldog_agent.serve import Response, Server, listen

bodies = {{"/health": b"{{}}", "/large": bytes({LARGE})}}
Server(listen("127.0.0.1", int(sys.argv[1])), lambda request: Response(200, bodies[request.path]))
time.sleep(600)
"""
JAVASCRIPT = f"""
import {{ HealthPort }} from "{PACKAGE}/src/monitor/health-port.js";
import {{ serving }} from "{PACKAGE}/src/monitor/serve.js";

const health = {{ replica: {{}}, local: {{ ok: true, consumers: [] }}, shared: {{}} }};
const answer = serving(() => health, async () => ["x".repeat({LARGE})]);
const settings = {{ host: "127.0.0.1", port: Number(process.argv[2]), portIsFixed: true }};
await new HealthPort().open(settings, answer);
"""
KINDS = ["python", "gevent", "node", "bun"]
FEW_FILES = ["prlimit", "--nofile=1024"]
HALF_A_HEAD = b"GET /health HTTP/1.1\r\nHost: a\r\nX-A: "


@pytest.fixture(autouse=True)
def many_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


class Port:
    """Its route for `/metrics` raises."""

    def __init__(self, stack, kind):
        self.stack, self.number = stack, reserve_port()
        self.url = f"http://127.0.0.1:{self.number}"
        if kind in ("node", "bun"):
            (stack.folder / "port.mjs").write_text(JAVASCRIPT)
            command, self.large = [program(kind), "port.mjs"], b"/stacks"
        else:
            command, self.large = [app_bin("3.9") / "python", "-c", PYTHON], b"/large"
        self.process = stack.start(kind, [*FEW_FILES, *command, self.number, kind])
        eventually(lambda: get(self.url + "/health")[0] == 200)

    def connect(self, saying=b""):
        return connect(self.stack, self.number, saying)


def connect(stack, port, saying):
    client = stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
    client.sendall(saying)
    return client


def count(process, what):
    return len(os.listdir(f"/proc/{process.pid}/{what}"))


def has_ended(client):
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))


def read_all(client):
    with client.makefile("rb") as file:
        return file.read()


@pytest.mark.parametrize("kind", KINDS)
def test_a_crowd_makes_way_for_an_honest_request(stack, kind):
    port = Port(stack, kind)
    threads = count(port.process, "task")
    crowd = [port.connect(HALF_A_HEAD * (n % 2)) for n in range(1100)]
    assert get(port.url + "/health", 30)[0] == 200
    assert has_ended(crowd[1])  # Bun accepts a silent one only later.
    assert not has_ended(crowd[-1])
    assert count(port.process, "fd") < 560
    assert count(port.process, "task") < threads + 10


@pytest.mark.parametrize("kind", KINDS)
def test_hundreds_that_ask_at_once_are_all_answered(stack, kind):
    port = Port(stack, kind)
    clients = [port.connect(HALF_A_HEAD) for _ in range(300)]
    for client in clients:
        client.sendall(b"a\r\n\r\n")
    clients += [port.connect(HALF_A_HEAD + b"a\r\n\r\n") for _ in range(200)]
    assert {read_all(client).split()[1] for client in clients} == {b"200"}


@pytest.mark.parametrize("kind", KINDS)
def test_an_error_in_a_route_costs_only_that_request(stack, kind):
    port = Port(stack, kind)
    assert [get(port.url + "/metrics", 30)[0] for _ in range(5)] == [500] * 5
    assert get(port.url + "/health", 30)[0] == 200


def test_a_client_that_keeps_trickling_is_cut_off(stack):
    """All kinds at once, since it takes as long as the deadline."""
    ports = [Port(stack, kind) for kind in KINDS]
    asking = [(port, b"GET %s HTTP/1.1\r\nHost: a\r\n\r\n" % port.large) for port in ports]
    for port, request in asking:
        assert len(read_all(port.connect(request))) > LARGE
    readers = [port.connect(request) for port, request in asking]
    for reader in readers:
        reader.recv(1)
    writers = [port.connect(HALF_A_HEAD) for port in ports]

    def trickle():
        for reader, writer in zip(readers, writers, strict=True):
            reader.recv(1000)
            with contextlib.suppress(OSError):
                writer.send(b"a")
        return all(map(has_ended, writers))

    eventually(trickle, timeout_s=25)
    assert max(len(read_all(reader)) for reader in readers) < LARGE * 0.9


def test_the_watchdog_alerts_beside_a_crowd(stack):
    replica = stack.closing(StubReplica("worker-1"))
    watchdog = stack.watchdog(watching=[replica], prefix=FEW_FILES, WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.sees_well(1))
    for _ in range(1100):
        connect(stack, int(watchdog.url.rpartition(":")[2]), HALF_A_HEAD)
    replica.stall()
    assert get(watchdog.url + "/orders", 30)[0] == 200
    assert count(watchdog, "fd") < 400
    eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
