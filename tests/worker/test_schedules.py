"""Periodic tasks: where their slots fall, and that each makes one job."""

import glob
import json
import random
import signal
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from stalldog_worker import App, ConfigError
from stalldog_worker.jobs.schedule import schedule_of
from support.lanes import LANES_APP, producer, reach
from support.waiting import eventually, throughout

PERIODIC = "lanes_app:periodic"


def ms(moment):
    return round(datetime.fromisoformat(moment).timestamp() * 1000)


def cron(expression, zone="Europe/Berlin"):
    return schedule_of(None, expression, zone, "10s")


def slots(schedule, after, count, zone="Europe/Berlin"):
    times = [ms(after)]
    for _ in range(count):
        times.append(schedule.next_after(times[-1]))
    return [f"{datetime.fromtimestamp(it / 1000, ZoneInfo(zone)):%d %H:%M%z}" for it in times[1:]]


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        # On 29 March 2026 Berlin goes from 02:00 to 03:00.
        ("30 2 * * *", "03-28T00:00Z", "28 02:30+0100, 29 03:00+0200, 30 02:30+0200"),
        ("0,30 2,3 * * *", "03-29T00:00Z", "29 03:00+0200, 29 03:30+0200, 30 02:00+0200"),
        ("0 9 * * *", "03-28T00:00Z", "28 09:00+0100, 29 09:00+0200, 30 09:00+0200"),
        ("30 * * * *", "03-29T00:00Z", "29 01:30+0100, 29 03:30+0200, 29 04:30+0200"),
        # On 25 October it goes from 03:00 to 02:00.
        ("30 2 * * *", "10-24T00:00Z", "24 02:30+0200, 25 02:30+0200, 26 02:30+0100"),
        ("30 2 * * *", "10-25T01:10Z", "26 02:30+0100, 27 02:30+0100, 28 02:30+0100"),
        ("@daily", "10-24T00:00Z", "25 00:00+0200, 26 00:00+0100, 27 00:00+0100"),
        ("*/30 * * * *", "10-25T00:10Z", "25 02:30+0200, 25 02:00+0100, 25 02:30+0100"),
    ],
)
def test_cron_on_both_daylight_saving_changes(expression, after, expected):
    assert ", ".join(slots(cron(expression), f"2026-{after}", 3)) == expected


@pytest.mark.parametrize("zone", ["America/Santiago", "Australia/Lord_Howe", "America/New_York"])
def test_a_daily_slot_falls_once_on_each_day_of_a_year(zone):
    days = [f"{datetime(2026, 1, 2) + timedelta(n):%d}" for n in range(365)]
    start = datetime(2026, 1, 1, 23, 59, tzinfo=ZoneInfo(zone)).isoformat()
    for expression in ("15 0 * * *", "45 1 * * *", "15 2 * * *", "30 23 * * *"):
        assert [it[:2] for it in slots(cron(expression, zone), start, 365, zone)] == days


def test_recent_slots_are_all_made_and_of_older_ones_only_the_last():
    each_second, nightly = schedule_of("1s", None, None, "3s"), cron("0 3 * * *", "UTC")
    assert each_second.due(5_000, 5_999) == []
    assert each_second.due(5_000, 7_500) == [6_000, 7_000]
    assert each_second.due(5_000, 10**12) == [10**12 - 2000, 10**12 - 1000, 10**12]
    assert each_second.due(9_000, 5_000) == []
    assert nightly.due(ms("2020-01-01T03:00Z"), ms("2026-05-05T12:00Z")) == [
        ms("2026-05-05T03:00Z")
    ]
    assert nightly.due(ms("2026-05-05T03:00Z"), ms("2026-05-05T12:00Z")) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": "1m", "cron": "* * * * *"}, "not both"),
        ({"every": "1ms"}, "the shortest interval"),
        ({"every": "1m", "timezone": "UTC"}, "only cron"),
        ({"cron": "* * * *"}, "write minute, hour"),
        ({"cron": "61 * * * *"}, "write minute, hour"),
        ({"cron": "R * * * *"}, "write minute, hour"),
        ({"cron": "@sometimes"}, "write minute, hour"),
        ({"cron": "0 0 30 2 *"}, "matches no time"),
        ({"cron": "* * * * *", "timezone": "Mars/Olympus"}, "timezone: cannot use"),
        ({"lane": "serial"}, "write concurrent or sequential"),
        ({"queue": "ledger", "lane": "concurrent"}, "ledger is sequential"),
    ],
)
def test_a_bad_declaration_is_refused(options, message):
    app = App()
    app.queue("ledger", lane="sequential")
    with pytest.raises(ConfigError, match=message):
        app.task(**options)(print)


def test_periodic_tasks_are_sequential_unless_they_say_otherwise():
    app = App(on_failure=print)
    app.task(queue="chores", name="alone", every="1m")(id)
    app.task(queue="store", name="plain")(id)
    app.task(queue="store", name="beside_plain", every="1m")(id)
    app.task(queue="store", name="overlapping", every="1m", lane="concurrent")(id)
    app.task(name="unnamed", cron="@daily")(id)
    catalog = app.catalog
    assert catalog.lanes == {
        "chores": "sequential",
        "store": "concurrent",
        "sequential": "sequential",
    }
    assert {task.name: catalog.queue_for(task) for task in catalog.all_tasks()} == {
        "alone": "chores",
        "print": "chores",
        "plain": "store",
        "beside_plain": "sequential",
        "overlapping": "store",
        "unnamed": "sequential",
    }


def wrong_clock(offset):
    library = [it for up in ("", "/*") for it in glob.glob(f"/usr/lib*{up}/faketime/*MT.so.1")]
    real_timers = {"FAKETIME_DONT_FAKE_MONOTONIC": 1, "FAKETIME_FORCE_MONOTONIC_FIX": 0}
    return {"LD_PRELOAD": library[0], "FAKETIME": offset, **real_timers}


def made(stack):
    """The slot of each job that was added or refused as a duplicate, by BullMQ's own events."""
    entries = [fields for _, fields in stack.redis.xrange("bull:chores:events")]
    added = [it["jobId"] for it in entries if it["event"] in ("added", "duplicated")]
    return [int(job_id.partition("@")[2]) for job_id in added]


def more_are_made(stack, count):
    target = len(made(stack)) + count
    eventually(lambda: len(made(stack)) >= target)


def test_each_second_makes_one_job_under_kills_freezes_and_wrong_clocks(stack):
    dice, schedule = random.Random(1), json.dumps({"every": "1s"})

    def start(offset):
        return stack.worker(f"w{offset}", PERIODIC, SCHEDULE=schedule, **wrong_clock(offset))

    workers = {offset: start(offset) for offset in ("+1h", "-1h")}
    for offset in ("+1h", "-1h") * 2:
        # Close around a slot, which is when a replica offers it and takes its job.
        time.sleep(1 - time.time() % 1 + dice.uniform(0, 0.004))
        workers[offset].signal(signal.SIGSTOP)
        more_are_made(stack, 2)
        workers[offset].signal(signal.SIGCONT)
        time.sleep(1 - time.time() % 1 + dice.uniform(0, 0.004))
        workers[offset].kill()
        workers[offset] = start(offset)
    for worker in workers.values():
        worker.signal(signal.SIGSTOP)
    time.sleep(2.5)
    for worker in workers.values():
        worker.signal(signal.SIGCONT)
    more_are_made(stack, 3)

    seen = made(stack)
    assert seen == list(range(seen[0], seen[-1] + 1, 1000))
    assert 0 <= time.time() - seen[-1] / 1000 < 30
    eventually(lambda: {ms(it["data"]["slot"]) for it in stack.journal("tick")} >= set(seen))
    offsets_h = {round((it["clock"] - time.time()) / 3600) for it in stack.journal("tick")}
    assert offsets_h == {-1, 1}
    eventually(lambda: all(worker.health["status"] == "healthy" for worker in workers.values()))


def test_delays_and_back_off_go_by_the_clock_of_redis(stack):
    jobs = producer(stack.redis_server.url).jobs
    far = jobs.enqueue("save", delay="30m")
    for offset in ("+1h", "-1h"):
        stack.worker(f"w{offset}", LANES_APP, **wrong_clock(offset))
    due = datetime.now(UTC) + timedelta(seconds=1.4)
    for ref in jobs.enqueue_many("save", [{"failures": 1}] * 8, delay=1, attempts=2, backoff=0.5):
        assert due < reach(jobs, "completed", ref).finished_at < due + timedelta(minutes=5)
    assert jobs.get(far).state == "delayed"


def test_a_schedule_that_was_down_is_changed_and_is_removed(stack):
    def deploy(**schedule):
        return stack.workers(2, app=PERIODIC, SCHEDULE=json.dumps(schedule))

    def stop(workers):
        assert [worker.stop() for worker in workers] == [0, 0]
        return made(stack)

    workers = deploy(every="0.2s", catch_up="1s")
    more_are_made(stack, 2)
    before = stop(workers)
    time.sleep(2)
    workers = deploy(every="0.2s", catch_up="1s")
    more_are_made(stack, 6)
    first, *_ = after = made(stack)[len(before) :]
    assert first - before[-1] > 1000
    assert after[:5] == list(range(first, first + 1000, 200))
    assert int(stack.redis.hget(f"bull:chores:chores.tick@{first}", "timestamp")) - first >= 800

    # The new schedule has a slot in the past, which is not one that it missed.
    before = stop(workers)
    workers = deploy(cron="0 0 1 1 *")
    throughout(1, lambda: made(stack) == before)
    stop(workers)
    workers = deploy(every="0.35s")
    more_are_made(stack, 2)
    before, old = stop(workers), len(before)
    assert {slot % 350 for slot in before[old:]} == {0}

    deploy()
    throughout(1, lambda: made(stack) == before)
