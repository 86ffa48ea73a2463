"""Replicas that share no Redis with the watchdog are governed all the same."""

import signal

import pytest

from support.adapters import ORDERED_LOOP, park, script
from support.net import reserve_port
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout


@pytest.fixture
def listen():
    return f"127.0.0.1:{reserve_port()}"


def replica(stack, listen, name="worker-1", **variables):
    variables = {"REDIS_URL": None, "WATCHDOG_URL": listen, **variables}
    return stack.worker(name, command=script(stack, ORDERED_LOOP), **variables)


def hears(worker):
    identity = worker.health["replica"]
    return identity["mode"], identity["orders_via"]


def test_policy_grants_and_the_budget_work_with_no_redis(stack, listen):
    workers = [replica(stack, listen, f"worker-{n}", WATCHDOG_TOKEN="sesame") for n in (1, 2)]
    eventually(lambda: workers[0].health["local"]["problems"])  # They have started first.
    watchdog = stack.watchdog(
        watching=workers,
        WATCHDOG_LISTEN=listen,
        WATCHDOG_REDIS=None,
        WATCHDOG_TOKEN="sesame",
        WATCHDOG_BUDGET=1,
    )
    eventually(lambda: watchdog.sees_well(2))
    eventually(lambda: all(hears(worker) == ("alert-only", "url") for worker in workers))
    assert stack.cli("policy", "set", "self-exit").returncode == 0
    eventually(lambda: all(hears(worker) == ("self-exit", "url") for worker in workers))
    assert stack.inbox.story() == []

    park(stack, workers[0].pid)
    assert workers[0].wait() == 75
    assert "exiting on the watchdog's grant" in workers[0].log
    replica(stack, listen, WATCHDOG_TOKEN="sesame", HEALTH_PORT=workers[0].port)
    eventually(lambda: watchdog.heal_story == ["self-exit worker-1 cured"])

    park(stack, workers[1].pid)
    eventually(lambda: stack.inbox.find("firing", "gave_up"))
    throughout(2, lambda: workers[1].alive)


def test_beside_a_standby_it_is_not_alone_and_with_nobody_there_it_is(stack, listen):
    """The standby has the replica's address. The one in charge may be healing a sibling."""
    active = stack.watchdog("--target", "other=http://127.0.0.1:1/health", WATCHDOG_REDIS=None)
    eventually(lambda: active.role == "active")
    flags = ["--target", "other=http://127.0.0.1:1/health"]
    standby = stack.watchdog(*flags, name="standby", WATCHDOG_LISTEN=listen, WATCHDOG_REDIS=None)
    eventually(lambda: standby.role == "standby")
    worker = replica(stack, listen, WATCHDOG_MODE="self-exit")
    park(stack, worker.pid)
    throughout(10 + LONGER_THAN_A_STALL_S / 2, lambda: worker.alive)
    assert "only a standby answers" in worker.health["local"]["problems"][0]["error"]

    standby.signal(signal.SIGKILL)
    assert worker.wait() == 75
    assert "exiting with no watchdog to ask" in worker.log


def test_a_replica_that_is_out_of_files_does_not_take_the_watchdog_for_gone(stack, listen):
    source = """
    import resource, sys, time
    from stalldog_agent.orders.by_url import ask_for_orders
    from stalldog_agent.orders.standing import StandingOrders
    from stalldog_agent.settings import Settings

    settings, time.monotonic = Settings.from_environment(), lambda: now
    for files in (100, 0):
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, 100))
        orders = StandingOrders(settings, time.monotonic)
        for now in range(15):
            try:
                ask_for_orders(settings, "boot", orders)
            except OSError:
                pass
        print(orders.alone)
    """
    program = stack.start("asker", script(stack, source), WATCHDOG_URL=listen)
    program.wait()
    assert program.log.split() == ["True", "False"]


def test_a_wrong_token_is_an_alert(stack, listen):
    worker = replica(stack, listen, WATCHDOG_TOKEN="hunter2")
    stack.watchdog(
        watching=[worker], WATCHDOG_LISTEN=listen, WATCHDOG_REDIS=None, WATCHDOG_TOKEN="sesame"
    )
    eventually(lambda: "refuses WATCHDOG_TOKEN" in str(stack.inbox.alerts))
    assert "hunter2" not in worker.log


def test_the_outage_of_a_broker_that_the_watchdog_does_not_share_restarts_nobody(stack, listen):
    proxy, url = stack.proxy(f"{stack.redis_server.url}/1", stack.redis_server.port)
    worker = replica(stack, listen, REDIS_URL=url)
    watchdog = stack.watchdog("--mode", "self-exit", watching=[worker], WATCHDOG_LISTEN=listen)
    eventually(lambda: worker.health["shared"]["dependencies"]["redis"]["foreign"])
    proxy.swallowing = True
    park(stack, worker.pid)
    eventually(lambda: watchdog.verdicts == {"worker-1": "held"})
    throughout(LONGER_THAN_A_STALL_S, lambda: watchdog.verdicts == {"worker-1": "held"})
    proxy.swallowing = False
    assert worker.wait() == 75
    assert "exiting on the watchdog's grant" in worker.log
