"""Drills 1, 8, 9 and 30 on BullMQ for JavaScript: what has stopped is named, and comes back."""

import pytest

from support.javascript import Parking, fleet, loop_replica, replica
from support.net import get
from support.waiting import eventually, throughout

ONE_STALL = ["firing replica_stalled worker-1", "resolved replica_stalled worker-1"]


def add(stack, *names, queue="store", **data):
    jobs = [{"name": name, "data": data} for name in names]
    return [job.id for job in stack.with_queue(lambda it: it.addBulk(jobs), queue)]


@pytest.mark.parametrize(
    ("runtime", "version", "way", "mode"),
    [
        ("node", 5, "never-reconnect", "self-exit"),
        ("node", 5, "black-hole", "restart"),
        ("node", 6, "black-hole", "self-exit"),
        ("bun", 5, "black-hole", "auto"),
    ],
)
def test_drill_01_the_parked_replica_alone_is_healed(stack, runtime, version, way, mode):
    parking = Parking(stack, way)
    watchdog = fleet(stack, mode, runtime, BULLMQ=version, **parking.variables)
    before = watchdog.boots
    parking.park()
    jobs = add(stack, *["wait"] * 20)

    eventually(lambda: stack.inbox.story() == ONE_STALL)
    assert {stack.state(job) for job in jobs} == {"completed"}
    assert stack.inbox.find("firing", "replica_stalled")[0]["reason"] == "fetch_parked"
    assert [(it["replica"], it["running"]) for it in stack.journal("shutdown")] == [
        ("worker-1", True)  # What isRunning() said, seconds after it was parked.
    ]
    method = "restart" if mode == "restart" else "self-exit"
    assert watchdog.heal_story == [f"{method} worker-1 cured"]
    assert ("worker-1 ended with exit code 75" in watchdog.log) == (method == "self-exit")
    assert watchdog.boots["worker-1"] != before["worker-1"]
    assert watchdog.boots["worker-2"] == before["worker-2"]


def test_it_follows_the_published_mode_and_not_its_own(stack):
    parking = Parking(stack, "never-reconnect")
    parked = replica(stack, WATCHDOG_MODE="self-exit", **parking.variables)
    watchdog = stack.watchdog(watching=[parked])
    eventually(lambda: watchdog.sees_well(1) and parked.health["replica"]["mode"] == "alert-only")
    parking.park()

    eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
    throughout(2, lambda: parked.alive)
    assert (parked.health["status"], parked.health["local"]["reason"]) == (
        "unhealthy",
        "fetch_parked",
    )
    stack.cli("policy", "set", "self-exit")
    assert parked.wait() == 75
    assert "exiting on the watchdog's grant" in parked.log


def test_drill_08_a_hung_job_is_handed_back_as_its_process_ends(stack):
    hung = replica(stack, "bun", TIMEOUT="500ms", WATCHDOG_MODE="self-exit")
    (job,) = add(stack, "hang")
    eventually(lambda: stack.journal("abort"))
    assert stack.state(job) == "active"
    lock = f"bull:store:{job}:lock"
    assert stack.redis.get(lock).startswith(f"stalldog:{hung.health['replica']['boot_id']}:")
    assert stack.redis.ttl(lock) > 60, "the heartbeat keeps the app's own lock duration"

    assert hung.wait() == 75
    assert f"with no watchdog to ask (job_overdue): jobs of store are overdue: {job}" in hung.log
    assert (stack.state(job), stack.job(job)["stc"]) == ("wait", "1")


def test_drill_09_a_blocked_event_loop_answers_and_keeps_its_job_until_it_is_gone(stack):
    wedged = replica(stack, CONCURRENCY=1, WATCHDOG_MODE="self-exit")
    (job,) = add(stack, "wedge")
    eventually(lambda: stack.journal("start"))
    stack.with_queue(lambda queue: queue.pause())
    rescuer = replica(stack, name="worker-2")

    eventually(lambda: wedged.health["local"]["event_loop_blocked_s"] > 1)
    eventually(lambda: stack.state(job) != "active")
    assert wedged.exit_code == 75, "it was handed back while its handler ran"
    assert "at spinForGood (file://" in wedged.log
    assert (stack.state(job), stack.job(job)["stc"]) == ("paused", "1")
    eventually(lambda: "rescued from dead worker-1" in rescuer.log)


@pytest.mark.parametrize(
    ("runtime", "version", "poison"),
    [("node", 5, "kill"), ("bun", 6, "crash"), ("node", 5, "wedge")],
)
def test_drill_30_a_poison_job_fails_alone_on_its_third_attempt(stack, runtime, version, poison):
    quick = (
        {"WATCHDOG_FROZEN_AFTER": "1s", "WATCHDOG_STALL_AFTER": "1s"} if poison == "wedge" else {}
    )
    watchdog = fleet(stack, "self-exit", runtime, 1, BULLMQ=version, MAX_STALLED=2, **quick)
    first, bad, last = add(stack, "wait", poison, "wait", s=1.5)

    eventually(lambda: stack.state(bad) == "failed", timeout_s=120)
    assert stack.job(bad)["failedReason"].startswith("interrupted 3 times")
    assert [entry["id"] for entry in stack.journal("start")].count(bad) == 3
    (after,) = add(stack, "wait")
    eventually(lambda: {stack.state(job) for job in (first, last, after)} == {"completed"})
    assert stack.job(first)["stc"] == stack.job(last)["stc"] == "2"
    assert "will run alone" in watchdog.log


def test_a_self_exit_passes_for_healthy_only_while_it_waits_for_a_job(stack):
    (stack.folder / "job").touch()
    worker = loop_replica(stack, WATCHDOG_MODE="self-exit", WATCHDOG_STALL_AFTER="1s")
    (stack.folder / "park").touch()
    eventually(lambda: worker.health["replica"]["phase"] == "draining")
    assert get(worker.url)[0] == 200
    assert get(f"{worker.url}/live") == (200, '{"live":true,"phase":"draining"}')

    (stack.folder / "job").unlink()
    eventually(lambda: get(worker.url)[0] == 503)
    assert worker.health["local"]["reason"] == "fetch_parked"
    assert worker.wait() == 75
