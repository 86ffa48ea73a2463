"""A dead process's jobs run again, and a live one keeps its own."""

import asyncio
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from bullmq import Worker

from stalldog_agent.clients.connect import run_script
from stalldog_worker.connect import async_client
from support.net import get
from support.waiting import eventually, throughout

LEASE_S = 3
"""At the tests' timings."""
HEARTBEATS = ["stalldog:v1:leases", "stalldog:v1:claims", "stalldog:v1:clock"]


def starts(stack, job_id):
    return [entry["replica"] for entry in stack.journal("start") if entry["job"] == job_id]


def hold(stack, name="wait", **data):
    job_id = stack.enqueue(name, {"until": "go", **data})
    eventually(lambda: starts(stack, job_id))
    return job_id


def let_go(stack, *jobs):
    (stack.folder / "go").touch()
    eventually(lambda: {stack.state(job) for job in jobs} == {"completed"})


def test_a_killed_replicas_jobs_go_to_the_head_whatever_their_timeout(stack):
    dead = stack.worker("dead", CONCURRENCY=3)
    untimed, timed, once = (
        hold(stack, name) for name in ("wait", "wait_with_timeout", "wait_once")
    )
    boot_id = dead.health["replica"]["boot_id"]
    assert stack.redis.get(f"bull:store:{timed}:lock").startswith(f"stalldog:{boot_id}:")
    rescuer = stack.worker("rescuer", CONCURRENCY=1)
    occupant, behind = hold(stack), stack.enqueue("wait")
    dead.kill()

    eventually(lambda: stack.redis.llen("bull:store:wait") == 4)
    assert stack.redis.lrange("bull:store:wait", 0, -1) == [behind, once, timed, untimed]
    assert stack.redis.hkeys("stalldog:v1:claims") == [rescuer.health["replica"]["boot_id"]]
    let_go(stack, occupant, untimed, timed, behind)
    assert starts(stack, timed) == ["dead", "rescuer"]
    assert (stack.job(timed)["stc"], stack.job(timed)["atm"]) == ("1", "1")
    assert (stack.state(once), starts(stack, once)) == ("failed", ["dead"])
    assert "asks not to be run again" in stack.job(once)["failedReason"]
    assert rescuer.alive


def test_a_watchdog_that_sees_the_death_does_not_wait_for_the_lease(stack):
    watchdog = stack.fleet("alert-only", replicas=1, postgres=False, WATCHDOG_HEARTBEAT_LEASE="1h")
    job_id = hold(stack)
    watchdog.signal_replica("worker-1", signal.SIGKILL)
    eventually(lambda: starts(stack, job_id) == ["worker-1"] * 2)
    assert "rescued from dead worker-1" in watchdog.log


def test_a_namesake_that_starts_beside_a_live_owner_takes_nothing(stack):
    old = stack.worker("old", REPLICA_ID="worker-1", WATCHDOG_STOP_GRACE="1h")
    job_id = hold(stack, "block")
    old.signal(signal.SIGTERM)
    stack.worker("new", REPLICA_ID="worker-1")
    stack.redis.pexpire(f"bull:store:{job_id}:lock", 2000)  # As it would be after hours.

    throughout(2 * LEASE_S, lambda: len(starts(stack, job_id)) == 1)
    assert stack.redis.pttl(f"bull:store:{job_id}:lock") > 20_000
    let_go(stack, job_id)
    assert old.wait() == 0


def test_the_lease_can_be_raised_for_a_handler_that_holds_the_gil(stack):
    stack.worker("slow", WATCHDOG_HEARTBEAT_LEASE="1m", WATCHDOG_MODE="self-exit", CONCURRENCY=1)
    first = hold(stack)
    job_id = stack.enqueue("hold_the_gil", {"s": 2 * LEASE_S + 1})
    (stack.folder / "born-parked").touch()
    stack.worker("rescuer")
    let_go(stack, first, job_id)
    assert "stc" not in stack.job(job_id)


@pytest.mark.parametrize("handler", ["still runs", "has ended"])
def test_an_owner_that_thaws_is_fenced_off_and_carries_on(stack, handler):
    frozen = stack.worker("frozen", WATCHDOG_MODE="self-exit")
    job_id = hold(stack, "block" if handler == "has ended" else "wait")
    heir = stack.worker("heir")
    frozen.signal(signal.SIGSTOP)
    eventually(lambda: starts(stack, job_id) == ["frozen", "heir"])
    if handler == "has ended":
        heir.signal(signal.SIGSTOP)  # So that the old owner's result comes first.
        (stack.folder / "go").touch()
    token = stack.redis.get(f"bull:store:{job_id}:lock")

    frozen.signal(signal.SIGCONT)
    eventually(lambda: "taken over" in frozen.log or "no longer ours" in frozen.log)
    assert stack.redis.get(f"bull:store:{job_id}:lock") == token
    assert stack.state(job_id) == "active"
    if handler == "still runs":
        assert [entry["replica"] for entry in stack.journal("cancelled")] == ["frozen"]
    heir.signal(signal.SIGCONT)
    let_go(stack, job_id)
    heir.stop()
    let_go(stack, stack.enqueue("wait"))
    assert (frozen.health["status"], stack.job(job_id)["atm"]) == ("healthy", "1")


def test_rescuers_and_a_completing_owner_race_and_one_wins(stack):
    """The scripts against BullMQ's own completion, each on a connection of its own."""
    redis, record = stack.redis, {"replica": "r", "queues": ["bull:store:"], "claims": []}
    rescuers = stack.enter_context(ThreadPoolExecutor(3))

    async def race(worker, lag_s):
        job = await worker.getNextJob("stalldog:boot:1")
        redis.hset(HEARTBEATS[1], "boot", json.dumps(record | {"lease_ms": 0}))
        redis.zadd(HEARTBEATS[0], {"boot": 0})
        redis.hset(HEARTBEATS[2], mapping={"beat_ms": 1, "steady_since_ms": 0})

        async def rescue():
            await asyncio.sleep(max(0, -lag_s))
            done = rescuers.submit(run_script, redis, "rescue", HEARTBEATS)
            return sum(len(jobs) for _, _, jobs in await asyncio.wrap_future(done))

        async def complete():
            await asyncio.sleep(max(0, lag_s))
            try:
                await job.moveToCompleted(None, job.token)
            except TypeError:
                return 0
            return 1

        completed, *rescued = await asyncio.gather(complete(), rescue(), rescue(), rescue())
        assert completed + sum(rescued) == 1
        assert redis.lrem("bull:store:wait", 0, job.id) == sum(rescued)
        assert (stack.state(job.id) == "completed") == bool(completed)
        return completed

    async def races(lags_s):
        worker = Worker("store", None, {"connection": async_client(stack.redis_server.url, 30)})
        try:
            return {await race(worker, lag_s) for lag_s in lags_s}
        finally:
            await worker.close()

    lags_s = [-0.5, *(n / 10_000 for n in range(-30, 30)), 0.5]
    stack.enqueue_edits(len(lags_s))
    assert asyncio.run(races(lags_s)) == {0, 1}


def test_a_stock_workers_job_is_left_to_bullmqs_own_lock(stack):
    job_id = stack.enqueue("wait")
    program = (
        "import asyncio, os, bullmq; worker = bullmq.Worker('store', None, "
        "{'connection': os.environ['URL'], 'lockDuration': 600_000});"
        "asyncio.run(worker.getNextJob('stock:1'))"
    )
    stack.start("stock", [sys.executable, "-c", program], URL=stack.redis_server.url).wait()
    stack.worker()
    stack.worker("dead").kill()
    eventually(lambda: stack.redis.zcard(HEARTBEATS[0]) == 1)  # A rescue has gone over the queue.
    assert stack.state(job_id) == "active"

    # The backstop. BullMQ keeps its two checks 30 s apart by a key, which we hurry along.
    stack.redis.pexpire(f"bull:store:{job_id}:lock", 1)
    eventually(lambda: (stack.redis.delete("bull:store:stalled-check"), starts(stack, job_id))[1])
    assert stack.job(job_id)["stc"] == "1"


def test_a_job_whose_fetch_reply_was_lost_is_handed_back_at_no_cost(stack):
    proxy, url = stack.proxy(stack.redis_server.url, stack.redis_server.port)
    worker = stack.worker(REDIS_URL=url)
    worker.park()
    eventually(lambda: worker.consumer()["fetch_silence_s"] > 1)
    job_id = stack.enqueue("wait")
    proxy.swallow_replies = True
    worker.unpark()
    eventually(lambda: stack.job(job_id).get("ats"))
    proxy.restore()

    let_go(stack, job_id)
    assert (len(starts(stack, job_id)), stack.job(job_id).get("stc")) == (1, None)


def test_a_handler_is_not_cancelled_because_redis_came_back_empty(stack):
    worker = stack.worker()
    hold(stack)
    stack.redis.flushall()
    eventually(lambda: stack.redis.zcard(HEARTBEATS[0]))
    throughout(1.5, lambda: worker.consumer()["in_flight"] == 1)
    (stack.folder / "go").touch()
    eventually(lambda: stack.journal("end"))


def test_a_new_process_takes_nothing_until_its_recovery_pass_has_ended(stack):
    dead = stack.worker("dead", WATCHDOG_HEARTBEAT_LEASE="1h")
    orphan = hold(stack)
    boot_id = dead.health["replica"]["boot_id"]
    dead.kill()
    behind = stack.enqueue("wait")
    run_script(stack.redis, "seen_dead", HEARTBEATS, boot_id)
    stack.redis.zadd(HEARTBEATS[0], {boot_id: 0})

    stack.redis.client_pause(60_000, all=False)  # Holds every script, and so the pass.
    new = stack.worker("new", wait=False, CONCURRENCY=1)
    eventually(lambda: new.health, every_s=0.01)
    assert (new.health["replica"]["phase"], get(new.url)[0], new.ready) == ("starting", 200, False)
    stack.redis.client_unpause()
    let_go(stack, orphan, behind)
    assert [entry["job"] for entry in stack.journal("start")] == [orphan, orphan, behind]


@pytest.mark.parametrize("fate", ["throws", "is cut short"])
def test_the_gate_opens_whatever_becomes_of_the_pass(stack, fate):
    job_id = stack.enqueue("wait")
    if fate == "throws":
        stack.redis.set(HEARTBEATS[0], "not a sorted set")
    worker = stack.worker(
        wait=False, app="drill_app:app" if fate == "throws" else "hung_pass_app:app"
    )
    let_go(stack, job_id)
    assert worker.health["replica"]["phase"] == "running"


def test_neither_a_handlers_child_nor_its_changes_to_the_data_disturb_a_job(stack):
    stack.worker()
    neighbour, forking, scribbling = hold(stack), stack.enqueue("fork"), stack.enqueue("scribble")
    eventually(lambda: {stack.state(job) for job in (forking, scribbling)} == {"completed"})
    assert stack.job(forking)["returnvalue"] == str(-signal.SIGTERM)
    let_go(stack, neighbour)
    assert "stc" not in stack.job(neighbour)


def test_an_outage_is_noticed_whichever_lease_is_first_to_beat_after_it(stack):
    def beat(boot_id, lease_ms):
        record = {"replica": "r", "lease_ms": lease_ms, "beat_ms": 500, "queues": [], "claims": []}
        run_script(stack.redis, "beat", HEARTBEATS, boot_id, json.dumps(record), 30_000)

    beat("short", 10_000)
    before_ms = stack.redis.time()[0] * 1000 - 15_000
    stack.redis.zadd(HEARTBEATS[0], {"short": before_ms + 10_000})
    stack.redis.hset(HEARTBEATS[2], mapping={"beat_ms": before_ms, "steady_since_ms": 0})
    beat("long", 600_000)
    assert run_script(stack.redis, "rescue", HEARTBEATS) == []


def last_tries(stack, *data):
    stack.with_queue(lambda queue: queue.pause())
    jobs = [stack.enqueue("wait", each) for each in data]
    for job in jobs:
        stack.redis.hset(f"bull:store:{job}", "stc", 2)
    stack.with_queue(lambda queue: queue.resume())
    return jobs


def test_waiting_to_run_alone_earns_no_blame(stack):
    worker = stack.worker("dead", CONCURRENCY=1, WATCHDOG_STALL_AFTER="1h")
    stack.enqueue("wait", {"until": "go"}, "other", jobId="neighbour")
    eventually(lambda: stack.journal("start"))
    (job_id,) = last_tries(stack, {})
    eventually(lambda: worker.consumer()["paused_reason"] == "running_alone")
    eventually(lambda: worker.consumer()["unstarted"] == 1)
    assert worker.consumer()["unstarted_s"] is None  # It has an excuse.
    started = {job["id"]: job["started"] for job in worker.health["local"]["jobs"]["listed"]}
    assert started == {"neighbour": True, job_id: False}

    worker.kill()
    stack.worker("heir")
    let_go(stack, job_id)
    assert (starts(stack, job_id), stack.job(job_id)["stc"]) == (["heir"], "2")


def test_no_long_job_lets_one_on_its_last_try_stop_the_replica(stack):
    worker = stack.worker()
    stack.enqueue("wait", {"until": "never"}, "other", jobId="neighbour")
    eventually(lambda: stack.journal("start"))
    long, short = last_tries(stack, {"until": "go"}, {})
    ordinary = stack.enqueue("wait")

    eventually(lambda: starts(stack, long) and stack.state(ordinary) == "completed")
    eventually(lambda: stack.state(short) == "delayed")
    assert not starts(stack, short), "if the process died now, one of the two would be wronged"
    let_go(stack, long, short)
    assert stack.job(short)["atm"] == "1"
    assert "unhealthy" not in worker.log
