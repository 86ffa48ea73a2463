"""Orders through `WATCHDOG_URL`. tests/cases/orders.json has what follows from each answer."""

import json
import os
import ssl
from urllib.parse import parse_qsl, urlsplit

import pytest

from stalldog_agent.urls import redis_place
from support.javascript import loop_replica, problems
from support.net import HttpStub, certificate, reserve_port
from support.waiting import eventually, throughout

TASK = "asking the watchdog for orders"
QUICK = {"WATCHDOG_STALL_AFTER": "1s"}
STANDBY = 503, b'{"role": "standby"}'


def orders(grant=None, alive_s=1):
    given = {"modes": [{"mode": "self-exit"}], "timings": {}, "watchdog_alive_s": alive_s}
    given["watchdog_id"] = "stand-in"
    return 200, json.dumps({"age_s": 0, "orders": given, "grant": grant}).encode()


class Answering(HttpStub):
    """Gives its `answer`: a status and a body, or else a function that has the request."""

    def __init__(self, stack, answer):
        self.answer, self.requests = answer, []
        super().__init__(self._respond)
        stack.closing(self)

    def _respond(self, request):
        answer = self.answer
        self.requests.append(request)
        answer(request) if callable(answer) else request.reply(*answer)


def via(worker):
    return worker.health["replica"]["orders_via"]


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_with_no_redis_it_follows_the_mode_and_leaves_only_on_a_grant(stack, runtime):
    watchdog = Answering(stack, orders())
    variables = {"WATCHDOG_URL": f"localhost:{watchdog.port}/dog/", "WATCHDOG_TOKEN": "s3cret"}
    proxy = {"http_proxy": f"http://127.0.0.1:{reserve_port()}", "no_proxy": None, "NO_PROXY": None}
    worker = loop_replica(stack, runtime, "worker & 1", **variables, **proxy, **QUICK)
    eventually(lambda: via(worker) == "url")
    identity, request = worker.health["replica"], watchdog.requests[0]
    who = {"boot_id": identity["boot_id"], "replica": "worker & 1", "service": "worker"}
    assert identity["mode"] == "self-exit"
    assert identity["watchdog_id"] == "stand-in"
    url = f"http://localhost:{watchdog.port}/dog"
    assert (identity["listens"]["url"], identity["listens"]["redis"]) == (url, None)
    assert urlsplit(request.path).path == "/dog/orders"
    assert dict(parse_qsl(urlsplit(request.path).query)) == who
    assert request.headers["Authorization"] == "Bearer s3cret"

    watchdog.answer = STANDBY
    (stack.folder / "park").touch()
    eventually(lambda: not worker.health["local"]["ok"])
    throughout(2, lambda: worker.health["replica"]["phase"] == "running")
    assert problems(worker) == {TASK: "only a standby answers at WATCHDOG_URL"}
    assert via(worker) is None
    assert worker.health["replica"]["watchdog_id"] is None

    watchdog.answer = orders({"for_s": 30, "stop_grace_s": 0.5})
    assert worker.wait() == 75
    assert "exiting on the watchdog's grant" in worker.log


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_each_wrong_answer_is_a_problem_and_only_silence_leaves_it_alone(stack, runtime):
    watchdog, elsewhere = Answering(stack, orders()), Answering(stack, orders())
    variables = {"WATCHDOG_URL": watchdog.url, "WATCHDOG_STOP_GRACE": "0.5s", **QUICK}
    worker = loop_replica(stack, runtime, **variables)
    eventually(lambda: via(worker) == "url")
    (stack.folder / "park").touch()

    def endless(request):
        request.reply(200, Content_Length=2**40)
        while True:
            request.wfile.write(b" " * 4096)

    for answer, words in [
        ((401, b""), "refuses WATCHDOG_TOKEN"),
        ((200, b"null"), "no orders (HTTP 200)"),
        (lambda request: request.reply(302, Location=elsewhere.url), "no orders (HTTP 302)"),
        (endless, "no orders (HTTP 200)"),
        (lambda request: request.reply(200, b"{", Content_Length=9), "breaks off"),
        (lambda request: request.wfile.write(b"-ERR unknown command\r\n"), "does not speak HTTP"),
    ]:
        watchdog.answer = answer
        eventually(lambda words=words: words in problems(worker).get(TASK, ""), timeout_s=20)
    eventually(lambda: not worker.health["local"]["ok"])
    throughout(1.5, lambda: worker.health["replica"]["phase"] == "running")
    assert worker.log.count(f"{TASK} fails") == 1
    assert not elsewhere.requests

    watchdog.close()
    assert worker.wait() == 75
    assert "Z stalldog: exiting with no watchdog to ask" in worker.log


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_over_tls_it_takes_orders_only_from_a_watchdog_that_it_trusts(stack, runtime):
    pem, key = certificate(stack.folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, key)
    watchdog = Answering(stack, orders(alive_s=60))
    accept = watchdog._server.get_request

    def accept_securely():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    watchdog._server.get_request = accept_securely
    by_address, by_name = (f"https://{it}:{watchdog.port}" for it in ("127.0.0.1", "localhost"))
    trusting = loop_replica(stack, runtime, WATCHDOG_URL=by_address, NODE_EXTRA_CA_CERTS=pem)
    eventually(lambda: via(trusting) == "url")
    misnamed = loop_replica(stack, runtime, "other", WATCHDOG_URL=by_name, NODE_EXTRA_CA_CERTS=pem)
    assert "TLS fails" in eventually(lambda: problems(misnamed))[TASK]


def test_a_thread_pool_that_the_app_has_filled_does_not_hide_the_watchdog(stack):
    watchdog = Answering(stack, orders())
    variables = {"WATCHDOG_URL": f"localhost:{watchdog.port}", "UV_THREADPOOL_SIZE": 1, **QUICK}
    worker = loop_replica(stack, **variables)
    eventually(lambda: via(worker) == "url")
    os.mkfifo(stack.folder / "read")
    eventually(lambda: not worker.health["local"]["ok"])
    asked = len(watchdog.requests)
    eventually(lambda: len(watchdog.requests) >= asked + 2, timeout_s=20)
    assert worker.health["replica"]["phase"] == "running"


def test_its_redis_is_foreign_until_the_watchdogs_orders_are_there_too(stack):
    stand_in = Answering(stack, orders(alive_s=2))
    worker = loop_replica(stack, WATCHDOG_URL=stand_in.url, REDIS_URL=stack.redis_server.url)
    eventually(lambda: worker.health["shared"]["dependencies"]["redis"]["foreign"])

    stack.watchdog(watching=[worker])
    eventually(lambda: not worker.health["shared"]["dependencies"]["redis"]["foreign"])
    stand_in.answer = STANDBY
    eventually(lambda: via(worker) == "redis")
    assert worker.health["replica"]["mode"] == "alert-only"
    assert worker.health["replica"]["watchdog_id"] != "stand-in"
    assert worker.health["replica"]["listens"]["redis"] == redis_place(stack.redis_server.url)


def test_a_watchdog_with_no_redis_grants_the_exit(stack):
    listen = f"127.0.0.1:{reserve_port()}"
    worker = loop_replica(stack, WATCHDOG_URL=listen, WATCHDOG_TOKEN="s3cret")
    variables = {"WATCHDOG_LISTEN": listen, "WATCHDOG_TOKEN": "s3cret", "WATCHDOG_REDIS": None}
    stack.watchdog("--mode", "self-exit", watching=[worker], **variables)
    eventually(lambda: via(worker) == "url" and not problems(worker))
    (stack.folder / "park").touch()
    assert worker.wait() == 75
    assert "exiting on the watchdog's grant" in worker.log
