"""Drills 21, 22 and 25: the watchdog's own crashes, its standby and its webhook."""

import random
import signal
import sys
import time

import pytest

from support.net import Inbox, get
from support.stack import LONGER_THAN_A_STALL_S
from support.standins import StubReplica
from support.waiting import eventually, throughout

ONE_STALL = ["firing replica_stalled worker-1", "resolved replica_stalled worker-1"]


def bring_back(stack, worker):
    """The restart policy."""
    assert worker.wait() == 75
    return stack.worker(worker.name, HEALTH_PORT=worker.port)


def test_drill_21_a_watchdog_killed_at_any_point_loses_nothing_and_repeats_nothing(stack):
    (worker,) = stack.workers(1)
    stack.cli("policy", "set", "self-exit")
    stack.inbox.status = 503

    def start():
        watchdog = stack.watchdog("--budget", "1", watching=[worker])
        eventually(lambda: watchdog.role == "active")
        return watchdog

    watchdog = start()
    eventually(lambda: watchdog.sees_well(1))
    worker.park()
    eventually(lambda: "granted it leave" in watchdog.log, every_s=0.01)
    eventually(lambda: stack.redis.hkeys("stalldog:v1:orders") and not worker.alive)
    watchdog.kill()
    worker = bring_back(stack, worker)
    watchdog = start()
    time.sleep(random.Random(21).uniform(0, 2))  # Somewhere in the trial.
    watchdog.kill()

    stack.inbox.status = 200
    watchdog = start()
    eventually(lambda: stack.inbox.story() == ONE_STALL)
    assert watchdog.heal_story == ["self-exit worker-1 cured"]
    worker.park()
    eventually(lambda: stack.inbox.find("firing", "gave_up"))  # The budget was remembered.
    assert (worker.alive, len(watchdog.heals)) == (True, 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP])
def test_drill_22_a_standby_takes_over_and_one_acts_at_a_time(stack, number):
    (worker,) = stack.workers(1)
    first = stack.watchdog("--mode", "self-exit", name="first", watching=[worker])
    eventually(lambda: first.sees_well(1))
    second = stack.watchdog("--mode", "self-exit", name="second", watching=[worker])
    eventually(lambda: "standing by" in second.log)
    if number == signal.SIGTERM:
        throughout(
            LONGER_THAN_A_STALL_S, lambda: (first.role, second.role) == ("active", "standby")
        )

    worker.park()
    eventually(lambda: first.replicas["worker-1"].reason == "suspect", every_s=0.02)
    signal_between_writes(first, number)
    eventually(lambda: second.role == "active")
    worker = bring_back(stack, worker)
    said_before = first.log
    first.signal(signal.SIGCONT)

    eventually(lambda: second.heal_story == ["self-exit worker-1 cured"])
    eventually(lambda: list(dict.fromkeys(stack.inbox.story())) == ONE_STALL)
    assert "on the watchdog's grant" in stack.processes[0].log
    if number == signal.SIGSTOP:
        assert (first.role, second.role) == ("standby", "active")
        assert "another watchdog has taken over" in first.log
        assert "heal of" not in first.log.removeprefix(said_before)


def signal_between_writes(watchdog, number):
    with watchdog.database.write():
        watchdog.signal(number)


def test_a_standby_behind_a_write_that_never_ends_alerts_and_does_not_act(stack):
    (worker,) = stack.workers(1)
    first = stack.watchdog("--mode", "self-exit", name="first", watching=[worker])
    eventually(lambda: first.sees_well(1))
    with first.database.write():  # As if the first were frozen in the middle of its own.
        first.signal(signal.SIGSTOP)
        second = stack.watchdog("--mode", "self-exit", name="second", watching=[worker])
        eventually(lambda: stack.inbox.find("firing", "state_unwritable"))
        worker.park()
        (alert,) = eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
        assert (alert["evidence"]["not_healed"], worker.alive) == ("cannot_record", True)
        first.kill()

    assert worker.wait() == 75
    eventually(lambda: stack.inbox.find("resolved", "state_unwritable"))
    assert len(second.heals) == 1


def test_a_watchdog_whose_loop_stops_fails_its_health_and_exits(stack):
    wedge = (
        "import signal, sys, time; from stalldog.cli import main;"
        "signal.signal(signal.SIGUSR1, lambda *_: time.sleep(3600)); del sys.argv[1]; main()"
    )
    watchdog = stack.watchdog(
        "--target", f"w={stack.inbox.url}", prefix=[sys.executable, "-c", wedge]
    )
    eventually(lambda: watchdog.role == "active")
    watchdog.signal(signal.SIGUSR1)

    eventually(lambda: get(watchdog.url + "/health")[0] == 503)
    assert watchdog.wait() == 75
    assert "loop has stopped turning" in watchdog.log


def test_drill_25_a_bad_webhook_delays_no_heal_and_gets_its_alerts_later_in_order(stack):
    watchdog = stack.fleet("restart", replicas=1, postgres=False)
    stack.inbox.status, stack.inbox.delay_s = 500, 8
    watchdog.park("worker-1")
    eventually(lambda: stack.inbox.attempts)
    stack.inbox.status, stack.inbox.delay_s = 429, 0

    eventually(lambda: watchdog.heal_story == ["restart worker-1 cured"])
    eventually(lambda: stack.inbox.attempts >= 2)
    assert stack.inbox.alerts == []
    stack.inbox.status = 200
    eventually(lambda: stack.inbox.story() == ONE_STALL)
    eventually(lambda: watchdog.database.read("SELECT * FROM outbox") == [])


def test_a_corrupt_state_file_is_left_as_it_is_and_alerting_goes_on(stack):
    path = stack.folder / "state/state.db"
    path.parent.mkdir()
    path.write_bytes(b"not a database" * 100)
    stack.watchdog("--target", f"w={stack.inbox.url}")

    (alert,) = eventually(lambda: stack.inbox.find("firing", "state_unwritable"))
    assert "not a database" in alert["text"]
    assert path.read_bytes() == b"not a database" * 100


BAD_PROXY = {"http_proxy": "pigeon://loft", "no_proxy": None, "NO_PROXY": None}
SLOW_HTTPX = """
import os, sys, time
while not os.path.exists("loaded"):
    time.sleep(0.05)
sys.path.remove(os.path.dirname(__file__))
del sys.modules["httpx"]
import httpx
"""


def test_neither_a_deleted_state_file_nor_a_broken_http_client_costs_a_replica(stack):
    watchdog = stack.fleet("alert-only", replicas=1, postgres=False, **BAD_PROXY)
    before = watchdog.boots
    watchdog.park("worker-1")
    eventually(lambda: "has not taken an alert" in watchdog.log)
    with watchdog.database.write():
        (stack.folder / "state").rename(stack.folder / "deleted")

    eventually(lambda: watchdog.verdicts == {"worker-1": "stalled"})
    assert (watchdog.boots, watchdog.log.count("FIRING replica_stalled")) == (before, 1)


def test_rounds_go_on_while_the_first_alert_loads_its_http_client(stack):
    (slow_disk := stack.folder / "slow").mkdir()
    (slow_disk / "httpx.py").write_text(SLOW_HTTPX)
    replica = stack.closing(StubReplica("worker-1"))
    replica.stall()
    watchdog = stack.watchdog(watching=[replica], WATCHDOG_REDIS=None, PYTHONPATH=slow_disk)
    eventually(lambda: "FIRING replica_stalled" in watchdog.log)
    replica.recover()

    eventually(lambda: "RESOLVED replica_stalled" in watchdog.log)
    assert stack.inbox.alerts == []
    (stack.folder / "loaded").touch()
    eventually(lambda: stack.inbox.story() == ONE_STALL)


SIGNALLED_IN_A_TIMEOUT = """
import asyncio, os, signal
from stalldog.process import _until_signalled

async def serve():
    async with asyncio.timeout(0):
        try:
            await asyncio.Event().wait()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)
            await asyncio.Event().wait()

asyncio.run(_until_signalled(serve))
"""


def test_a_stop_signal_that_meets_a_timeout_is_not_lost(stack):
    assert stack.start("program", [sys.executable, "-c", SIGNALLED_IN_A_TIMEOUT]).wait() == 0


@pytest.mark.parametrize("corrected", [False, True], ids=["reordered", "and corrected"])
def test_a_stored_alert_finds_its_receiver_after_the_settings_change(stack, corrected):
    pager, chat = stack.closing(Inbox()), stack.inbox
    flags = ["--target", "w=http://127.0.0.1:9", "--start-grace", "0.5s", "--min-replicas", "0"]
    chat.status = 500
    first = stack.watchdog(*flags, WATCHDOG_WEBHOOK=f"{chat.url} critical={pager.url}")
    eventually(lambda: chat.attempts)
    assert first.stop() == 0

    chat.status = 200
    url = chat.url + "/right" * corrected
    second = stack.watchdog(*flags, WATCHDOG_WEBHOOK=f"critical={pager.url} {url}")
    eventually(lambda: chat.find("firing", "replica_unobservable"))
    eventually(lambda: second.database.read("SELECT * FROM outbox") == [])
    assert pager.attempts == 0
