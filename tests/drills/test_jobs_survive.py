"""Drills 30 and 31, and ten thousand jobs under fifty faults."""

import os
import random
import signal
import threading
from collections import Counter

import pytest

from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

BULLMQ_LOCK_S = 30


@pytest.mark.parametrize("poison", ["die", "hang"])
def test_drill_30_a_poison_job_fails_on_its_third_attempt_and_its_neighbours_do_not(stack, poison):
    watchdog = stack.fleet("self-exit", "--stall-after", "1s", replicas=1, postgres=False)
    stack.with_queue(lambda queue: queue.pause())
    if poison == "die":  # BullMQ's own check never fails a scheduled job.
        every_day = {"every": 86_400_000}
        job_id = stack.with_queue(
            lambda it: it.upsertJobScheduler("daily", every_day, "die", {})
        ).id
    else:
        job_id = stack.enqueue("hang")
    neighbours = [stack.enqueue("wait", {"s": 1}) for _ in range(3)]
    stack.with_queue(lambda queue: queue.resume())

    eventually(lambda: stack.state(job_id) == "failed", timeout_s=120)
    assert stack.job(job_id)["failedReason"].startswith("interrupted 3 times")
    assert (len(stack.journal(poison)), stack.journal("beside")) == (3, [])
    eventually(lambda: {stack.state(job) for job in neighbours} == {"completed"})
    if poison == "die":
        assert {stack.job(job)["stc"] for job in neighbours} == {"2"}
        assert watchdog.log.count("will run alone") >= 4

    def operate(*arguments):
        variables = {"REDIS_URL": stack.redis_server.url}
        return stack.cli("drill_app:app", *arguments, program="stalldog-worker", **variables).stdout

    assert "interrupted 3 times" in operate("list", "failed")
    operate("retry", "store", job_id)
    eventually(lambda: len(stack.journal(poison)) > 3)


def test_drill_31_eviction_a_full_redis_and_a_long_outage_take_no_job_and_heal_nobody(stack):
    watchdog = stack.fleet("auto", postgres=False, CONCURRENCY=2)
    before, redis = watchdog.boots, stack.redis
    jobs = [stack.enqueue(name, {"until": "go"}) for name in ("wait", "block", "wait")]
    eventually(lambda: len(stack.journal("start")) == 3)

    def undisturbed():
        return len(stack.journal()) == 3

    def through_recovery(outages):
        # BullMQ's own check has these jobs marked, and is due.
        redis.pipeline().sadd("bull:store:stalled", *jobs).delete(
            "bull:store:stalled-check"
        ).execute()
        eventually(lambda: len(stack.inbox.find("resolved", "dependency_down")) == outages)
        throughout(LONGER_THAN_A_STALL_S, undisturbed)
        assert all(redis.exists(f"bull:store:{job}:lock") for job in jobs)

    redis.config_set("maxmemory-policy", "volatile-lru")
    redis.config_set("maxmemory", 1)
    eventually(lambda: not redis.keys("*:lock"))
    (alert,) = eventually(lambda: stack.inbox.find("firing", "dependency_down"))
    assert "maxmemory" in alert["text"]
    throughout(LONGER_THAN_A_STALL_S, undisturbed)
    redis.config_set("maxmemory", 0)
    through_recovery(outages=1)

    # One replica reconnects well before the other, when every heartbeat looks expired.
    stack.redis_server.stop()
    throughout(BULLMQ_LOCK_S, undisturbed, every_s=1)
    watchdog.signal_replica("worker-1", signal.SIGSTOP)
    stack.redis_server.start()
    eventually(lambda: redis.zcount("stalldog:v1:leases", redis.time()[0] * 1000, "+inf"))
    watchdog.signal_replica("worker-1", signal.SIGCONT)
    through_recovery(outages=2)

    (stack.folder / "go").touch()
    eventually(lambda: {stack.state(job) for job in jobs} == {"completed"})
    assert [stack.job(job).get("stc") for job in jobs] == [None] * 3
    assert (watchdog.boots, watchdog.heals) == (before, [])


def test_ten_thousand_jobs_under_fifty_kills_and_freezes_all_arrive_and_complete_once(stack):
    chance, redis = random.Random(4), stack.redis
    redis.hset("bull:store:meta", "opts.maxLenEvents", 10**6)
    workers = stack.workers(3, DATABASE_URL=stack.database_url, WATCHDOG_HEARTBEAT_LEASE="2s")
    thaws, jobs = {}, []

    def on_its_last_chance():
        """A third interruption rightly fails a job for good, which is drill 30 and not this."""
        active = redis.lrange("bull:store:active", 0, -1)
        return any(int(stack.job(job).get("stc", 0)) >= 2 for job in active)

    def stop_one():
        running = [it for it in workers if it not in thaws or not thaws[it].is_alive()]
        if not (ready := [it for it in running if it.ready]):
            return None
        victim = chance.choice(ready)
        victim.signal(signal.SIGSTOP)
        if on_its_last_chance():
            return victim.signal(signal.SIGCONT)
        return victim

    for _ in range(50):
        jobs += stack.enqueue_edits(200, work_s=0.01)
        victim = eventually(stop_one)
        if chance.random() < 0.5:
            victim.kill()
            workers[workers.index(victim)] = stack.worker(
                victim.name, wait=False, DATABASE_URL=stack.database_url, WATCHDOG_HEARTBEAT_LEASE=2
            )
        else:
            frozen_s = chance.choice([0.2, 1, 4])
            thaws[victim] = threading.Timer(frozen_s, os.kill, [victim.pid, signal.SIGCONT])
            thaws[victim].start()
    for thaw in thaws.values():
        thaw.join()

    stack.all_edits_arrive()
    eventually(lambda: redis.llen("bull:store:active") + redis.llen("bull:store:wait") == 0)
    events = [fields for _, fields in redis.xrange("bull:store:events")]
    completed = Counter(it["jobId"] for it in events if it["event"] == "completed")
    assert (len(jobs), completed) == (10_000, Counter(jobs))
    assert sum(it["event"] == "stalled" for it in events) > 50
