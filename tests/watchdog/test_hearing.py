"""A mode counts only where the replica hears the watchdog."""

import itertools
import json

import pytest
from msgspec.structs import replace

from simulation.fleet import Process
from simulation.watch import Watch, reporting
from stalldog.decide.facts import Contact, Recheck
from stalldog.decide.healing.heals import Outcome
from stalldog_agent.contract import Listens, Problem
from stalldog_agent.values import Mode
from support.waiting import eventually

SAME = Listens("stalldog", redis="unused:6379/0")
HEARS = {"listens": SAME, "orders_via": "redis", "watchdog_id": "ours"}


def watching(*names, policy=Mode.SELF_EXIT, **identity):
    watch = Watch(*(Process("worker", name, by_address=False) for name in names), mode=policy)
    watch.more["contact"] = Contact(watchdog_id="ours")
    watch.edit = reporting("replica", **identity)
    return watch


def test_a_broker_on_another_database_is_found_told_and_mended(stack):
    on_one = stack.redis_server.url.removesuffix("/0") + "/1"
    worker = stack.worker(REDIS_URL=on_one)
    flags = ["--target", f"worker={worker.url}", "--mode", "self-exit"]
    cause = "it looks for orders in Redis database 1, and the watchdog puts them in database 0"
    before_it_runs = stack.cli("doctor", *flags, "--redis", stack.redis_server.url)
    assert before_it_runs.returncode == 1
    assert cause in before_it_runs.stdout

    watchdog = stack.watchdog(*flags)
    [alert] = eventually(lambda: stack.inbox.find("firing", "orders_unheard"))
    assert cause in alert["text"]
    status = stack.cli("status").stdout
    assert status.splitlines()[1].split()[:4] == ["worker", "worker-1", "idle", "alert-only"]
    assert "self-exit is not in force for worker-1" in status
    done = stack.cli("doctor")
    assert done.returncode == 1
    assert cause in done.stdout

    worker.park()
    [stall] = eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
    assert (stall["severity"], stall["evidence"]["not_healed"]) == ("critical", "cannot_exit")
    assert cause in stall["text"]
    assert watchdog.heals == []
    worker.unpark()

    watchdog.stop()
    stack.watchdog(*flags, WATCHDOG_REDIS=on_one)
    eventually(lambda: stack.inbox.find("resolved", "orders_unheard"))
    assert "worker-1 of worker hears the watchdog, by redis" in stack.cli("doctor").stdout
    [replica] = json.loads(stack.cli("status", "--json").stdout)["replicas"]
    assert (replica["mode_in_force"], replica["not_hearing"]) == ("self-exit", None)


@pytest.mark.parametrize(
    ("identity", "cause"),
    [
        ({"listens": Listens("shop", redis="r:6379/0")}, "its WATCHDOG_NAMESPACE is shop"),
        ({"listens": Listens("stalldog", redis="r:6379/0")}, "may be another server"),
        ({"listens": Listens("stalldog")}, "no WATCHDOG_URL, and no Redis"),
        ({"listens": Listens("stalldog", url="http://dog:1")}, "no orders have come from"),
        (HEARS | {"watchdog_id": "theirs"}, "another watchdog writes orders"),
        (HEARS | {"watchdog_id": None, "orders_via": "url"}, "another watchdog answers"),
        ({"mode": "alert-only"}, "it still reports the mode alert-only"),
    ],
)
def test_one_alert_for_a_service_names_the_cause(identity, cause):
    watch = watching("a", "b", **identity)
    watch.run(60)
    assert watch.alerts == ["firing orders_unheard"]
    assert cause in watch.fired[0].text
    assert watch.fired[0].evidence["replicas"] == ["a", "b"]
    watch.edit = reporting("replica", **HEARS)
    watch.run(14)
    assert watch.alerts[1:] == ["resolved orders_unheard"]


def test_two_stacks_that_overwrite_each_others_orders_get_one_alert():
    watch, turns = watching("a"), itertools.cycle(["ours", "ours", "theirs"])
    watch.edit = lambda it: reporting("replica", **HEARS | {"watchdog_id": next(turns)})(it)
    watch.run(600)
    assert watch.alerts == ["firing orders_unheard"]


def test_a_restart_of_the_watchdog_and_an_outage_of_redis_are_no_deafness():
    watch = watching("a", **HEARS)
    for number in range(5):
        watch.more["contact"] = Contact(watchdog_id=f"new {number}")
        watch.memory = replace(watch.memory, last_round_at=None)
        watch.run(4)
        watch.edit = reporting("replica", **HEARS | {"watchdog_id": f"new {number}"})
        watch.run(2)
    hears, watch.edit, watch.down = watch.edit, reporting("replica", listens=SAME), {"redis"}
    watch.run(120)
    watch.down = set()
    watch.run(10)
    watch.edit = hears
    watch.run(60)
    assert watch.alerts == ["firing dependency_down", "resolved dependency_down"]


def test_in_alert_only_it_matters_only_of_a_replica_that_would_exit_by_itself():
    watch = watching("a", policy=Mode.ALERT_ONLY, listens=SAME)
    watch.run(60)
    assert watch.alerts == []
    watch.edit = reporting("replica", listens=SAME, mode="self-exit")
    watch.run(2)
    assert "It follows the mode self-exit by itself" in watch.fired[0].text


def test_a_refused_token_gets_one_alert_and_not_a_side_tasks_too():
    watch = watching("a")
    refused = Problem("asking the watchdog for orders", "it refuses WATCHDOG_TOKEN", 99)
    watch.edit = reporting("local", problems=(refused,))
    watch.run(60)
    assert watch.alerts == ["firing orders_unheard"]
    assert "refuses WATCHDOG_TOKEN" in watch.fired[0].text


def test_a_grant_that_is_not_taken_up_says_why_spends_no_budget_and_holds_nobody_up():
    watch = watching("a", "b", **HEARS)
    for it in watch.fleet:
        it.parked = True

    def recheck():
        watch.more["rechecked"] = dict.fromkeys("ab", Recheck(watch.now, watch.now))

    watch.run(3000, recheck)

    assert "firing gave_up" not in watch.alerts
    declined = [it.name for it in watch.memory.heals if it.outcome is Outcome.DECLINED]
    assert 5 < declined.count("a") < 20  # More than a budget, and still with a back-off.
    assert 5 < declined.count("b") < 20
    failed = [it for it in watch.fired if it.kind == "heal_failed"]
    assert [it.replica for it in failed] == ["a", "b"]
    assert "did not take up its grant to exit: its own check finds no fault" in failed[0].text


def test_a_grant_that_ends_in_a_hung_drain_does_hold_the_others_up():
    watch = watching("a", "b", **HEARS)
    for it in watch.fleet:
        it.parked = True

    def drain_for_ever():
        watch.more["rechecked"] = dict.fromkeys("ab", Recheck(watch.now, watch.now))
        for it in watch.fleet:
            if any(heal.key == it.key for heal in watch.decision.grants):
                it.drains_until = it.drains_until or watch.now + 5

    watch.run(600, drain_for_ever)

    assert [(it.name, it.outcome) for it in watch.memory.heals] == [("a", Outcome.DECLINED)]
    assert watch.decision.refusals["b"].reason == "trial_uncured"


@pytest.mark.parametrize(
    ("identity", "by_itself"),
    [
        ({"listens": SAME, "mode": "alert-only"}, False),
        (HEARS | {"mode": "self-exit"}, False),
        ({"listens": SAME, "mode": "self-exit"}, True),
    ],
)
def test_a_restart_by_hand_is_not_taken_for_a_self_exit(identity, by_itself):
    replica = Process("worker", "a", by_address=True, has_restart_policy=False)
    watch = Watch(replica, mode=Mode.SELF_EXIT)
    watch.edit, replica.parked = reporting("replica", **identity), True
    watch.run(60)
    replica.boot(watch.now, start_s=0)
    watch.run(20)
    assert [heal.alone for heal in watch.memory.heals] == [True] * by_itself
    assert "resolved replica_stalled" in watch.alerts
