"""`GET /orders`: how a replica hears the watchdog with no Redis between them."""

import json

import httpx
import pytest

from support.standins import StubReplica
from support.waiting import eventually


def ask(watchdog, query="", method="GET", token=None):
    """The status and the document, or two Nones while nothing listens."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        answer = httpx.request(
            method, f"{watchdog.url}/orders?{query}", headers=headers, trust_env=False
        )
    except httpx.ConnectError:
        return None, None
    return answer.status_code, answer.json()


def orders(watchdog, query):
    return ask(watchdog, query)[1]["orders"]


def grant(watchdog, replica):
    boot_id = replica.health["replica"]["boot_id"]
    return ask(watchdog, f"boot_id={boot_id}&replica={replica.name}&service=worker")[1]["grant"]


def asking_replica(stack, name):
    replica = stack.closing(StubReplica(name))
    replica.identity = {"orders_via": "url"}
    replica.dependencies = {"redis": {"ok": True, "foreign": True}}
    return replica


def test_it_gives_what_redis_holds_and_no_request_changes_that(stack):
    replica = asking_replica(stack, "worker-1")
    own = ["--services", "worker.mode=auto", "--services", "mail.stall_after=5m"]
    watchdog = stack.watchdog("--mode", "restart", *own, watching=[replica])
    eventually(lambda: stack.redis.hexists("stalldog:v1:orders", "replica:worker-1"))

    stored = stack.redis.hgetall("stalldog:v1:orders")
    assert stored["replica:worker-1"] != stored["default"]
    for query, field in {
        "replica=worker-1&service=mail": "replica:worker-1",
        "replica=stranger&service=worker": "service:worker",
        "replica=stranger&service=other": "default",
        "": "default",
        "&&=&replica&service=%ff%00&boot_id=%zz;mode=auto": "default",
    }.items():
        status, answer = ask(watchdog, query)
        assert status == 200
        assert 0 <= answer.pop("age_s") < 10
        assert answer == {"orders": json.loads(stored[field]), "grant": None}
    # A service that has settings gets them before any of its replicas has been found.
    assert orders(watchdog, "service=mail")["timings"]["stall_after_s"] == 300

    for method in ("POST", "PUT", "PATCH", "DELETE"):
        assert ask(watchdog, "service=worker&mode=alert-only", method)[0] == 501
    assert watchdog.database.read("SELECT count(*) FROM policy_changes") == [(0,)]

    stack.cli("policy", "set", "self-exit", "--for", "1h")
    eventually(lambda: len(orders(watchdog, "replica=worker-1")["modes"]) == 2)
    timed, after = orders(watchdog, "replica=worker-1")["modes"]
    assert (timed["mode"], after) == ("self-exit", {"mode": "auto", "for_s": None})
    assert 3500 < timed["for_s"] <= 3600


def test_it_needs_the_token_and_a_standby_gives_no_orders(stack):
    settings = {"watching": [asking_replica(stack, "worker-1")], "WATCHDOG_REDIS": None}
    first = stack.watchdog("--token", "s3cret", **settings)
    eventually(lambda: ask(first, token="s3cret")[0] == 200)
    assert ask(first)[0] == 401
    assert ask(first, token="other")[0] == 401

    standby = stack.watchdog(name="standby", **settings)
    eventually(lambda: "standing by" in standby.log)
    assert ask(standby) == (503, {"role": "standby"})
    first.stop()
    eventually(lambda: ask(standby)[0] == 200)


@pytest.mark.parametrize("redis", ["none", "another"])
def test_grants_and_the_budget_need_no_redis_of_the_replicas(stack, redis):
    stalled, sibling = (asking_replica(stack, name) for name in ("worker-1", "worker-2"))
    flags = ["--mode", "self-exit", "--budget", 1]
    url = stack.redis_server.url if redis == "another" else None
    watchdog = stack.watchdog(*flags, watching=[stalled, sibling], WATCHDOG_REDIS=url)
    eventually(lambda: watchdog.sees_well(2))
    if url:
        stack.redis_server.stop()
        eventually(lambda: stack.inbox.find("firing", "dependency_down"))
    else:
        assert json.loads(stack.cli("status", "--json").stdout)["can_grant"]
        assert stack.cli("policy", "set", "self-exit").stderr == ""
        done = stack.cli("doctor")
        assert done.returncode == 0, done.stdout

    stalled.stall()
    assert 0 < eventually(lambda: grant(watchdog, stalled))["for_s"] <= 2
    assert grant(watchdog, sibling) is None
    assert ask(watchdog, "replica=worker-1&service=worker")[1]["grant"] is None
    stalled.identity |= {"boot_id": "the next process"}
    stalled.recover()
    eventually(lambda: watchdog.heal_story == ["self-exit worker-1 cured"])

    sibling.stall()
    eventually(lambda: stack.inbox.find("firing", "gave_up"))
    assert grant(watchdog, sibling) is None


def test_spawned_replicas_are_told_where_to_ask(stack):
    (stack.folder / "token").write_text("s3cret")
    watchdog = stack.watchdog(
        *("--spawn", "sh -c 'env > partial; mv partial given; exec sleep 600'", "--replicas", 1),
        WATCHDOG_REDIS=None,
        WATCHDOG_TOKEN_FILE=stack.folder / "token",
        WATCHDOG_URL="http://127.0.0.1:1",
    )
    eventually((stack.folder / "given").exists)
    lines = (stack.folder / "given").read_text().splitlines()
    given = dict(line.partition("=")[::2] for line in lines)
    assert (given["WATCHDOG_URL"], given["WATCHDOG_TOKEN"]) == (watchdog.url, "s3cret")
    assert "WATCHDOG_TOKEN_FILE" not in given  # A replica refuses the two side by side.
