"""Drills 3 to 6, 14 and 15: what all replicas share restarts none of them, even in `auto`."""

import time

import pytest

from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

ONE_OUTAGE = ["firing dependency_down", "resolved dependency_down"]


def nothing_happens(stack, watchdog, verdict):
    before = watchdog.boots
    eventually(lambda: set(watchdog.verdicts.values()) == {verdict})
    throughout(LONGER_THAN_A_STALL_S, lambda: set(watchdog.verdicts.values()) == {verdict})
    assert (watchdog.boots, watchdog.heals) == (before, [])


def test_drill_03_an_empty_queue_is_no_fault(stack):
    nothing_happens(stack, stack.fleet("auto"), "idle")
    assert stack.inbox.alerts == []


def test_drill_04_full_slots_are_busy_and_get_a_backlog_alert_only(stack):
    watchdog = stack.fleet("auto", "--backlog-after", "2s", CONCURRENCY=2)
    for name in ("wait", "block", "wait_with_timeout", "block"):
        stack.enqueue(name, {"until": "go"})
    stack.enqueue_edits(5)

    nothing_happens(stack, watchdog, "busy")
    (alert,) = eventually(lambda: stack.inbox.alerts)
    assert (alert["kind"], alert["replica"], alert["evidence"]["waiting"]) == ("backlog", None, 5)
    (stack.folder / "go").touch()
    stack.all_edits_arrive()
    eventually(lambda: stack.inbox.story(without=()) == ["firing backlog", "resolved backlog"])


def test_drill_05_redis_down_heals_nobody(stack):
    watchdog = stack.fleet("auto")
    before = watchdog.boots
    stack.enqueue_edits(60, work_s=0.3)
    stack.redis_server.stop()

    nothing_happens(stack, watchdog, "held")
    stack.redis_server.start()
    stack.enqueue_edits(10)
    stack.all_edits_arrive()
    eventually(lambda: stack.inbox.story() == ONE_OUTAGE and watchdog.sees_well(2))
    assert stack.inbox.alerts[0]["evidence"]["dependency"] == "redis"
    assert (watchdog.boots, watchdog.heals) == (before, [])


@pytest.mark.parametrize("fault", ["down", "hanging"])
def test_drill_06_postgres_out_heals_nobody_and_uses_no_attempt(stack, fault):
    proxy, url = stack.proxy(stack.database_url, stack.postgres_server.port)
    watchdog = stack.fleet("auto", WATCHDOG_POSTGRES=url)
    before = watchdog.boots
    jobs = stack.enqueue_edits(60, work_s=0.5)
    eventually(lambda: stack.redis.llen("bull:store:active"))
    if fault == "down":
        stack.postgres_server.stop()
    else:
        proxy.swallowing = True

    nothing_happens(stack, watchdog, "held")
    if fault == "down":
        stack.postgres_server.start()
    else:
        proxy.restore()
    stack.all_edits_arrive()
    eventually(lambda: stack.inbox.story() == ONE_OUTAGE and watchdog.sees_well(2))
    assert {stack.job(job)["atm"] for job in jobs} == {"1"}
    assert (watchdog.boots, watchdog.heals) == (before, [])


def test_an_outage_is_known_by_every_replicas_word_where_there_is_no_probe(stack):
    workers = stack.workers(2, DATABASE_URL=stack.database_url)
    watchdog = stack.watchdog("--mode", "auto", watching=workers)
    eventually(lambda: watchdog.sees_well(2))
    stack.postgres_server.stop()

    (alert,) = eventually(lambda: stack.inbox.alerts)
    assert alert["text"].startswith("postgres is down (every replica says so")
    assert set(watchdog.verdicts.values()) == {"held"}
    stack.postgres_server.start()
    eventually(lambda: stack.inbox.story() == ONE_OUTAGE)


def test_drill_14_a_flapping_dependency_is_one_alert(stack):
    watchdog = stack.fleet("auto", "--settle", "5s")
    before = watchdog.boots
    for _ in range(4):
        stack.enqueue_edits(5)
        stack.redis_server.stop()
        eventually(lambda: watchdog.status.dependencies[0].state == "down")
        time.sleep(0.5)  # The length of the fault, not a wait for an outcome.
        stack.redis_server.start()
        eventually(lambda: watchdog.status.dependencies[0].state == "settling")

    stack.all_edits_arrive()
    eventually(lambda: stack.inbox.story() == ONE_OUTAGE)
    assert (watchdog.boots, watchdog.heals) == (before, [])


@pytest.mark.parametrize("how", ["paused", "rate-limited", "capped"])
def test_drill_15_a_queue_that_gives_no_job_on_purpose_is_no_fault(stack, how):
    watchdog = stack.fleet("auto", app="stalldog_example.app:app")
    if how == "paused":
        stack.with_queue(lambda queue: queue.pause())
    elif how == "rate-limited":
        stack.with_queue(lambda queue: queue.setGlobalRateLimit(1, 600_000))
    else:
        stack.redis.hset("bull:store:meta", "concurrency", 0)
    stack.enqueue_edits(5)

    nothing_happens(stack, watchdog, "idle" if how == "capped" else "paused")
    assert stack.inbox.story() == []
    stack.redis.hdel("bull:store:meta", "paused", "max", "duration", "concurrency")
    stack.all_edits_arrive()
