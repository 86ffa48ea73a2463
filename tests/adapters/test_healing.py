"""Each example in the docs, on its real library, under the real watchdog."""

import json
import shlex

import psycopg
import pytest
import rq
from celery import Celery
from redis import Redis
from rq.rate_limit import RateLimit
from rq.suspension import resume, suspend

from support.adapters import FetchProxy, example
from support.net import get, reserve_port
from support.waiting import eventually, throughout

PAST_STALL_AFTER_S = 2.7
"""The replica's own verdict is asserted at each look, with no count of checks to wait for."""
ONE_STALL = ["firing replica_stalled worker-1", "resolved replica_stalled worker-1"]


class Replica:
    """It has no REDIS_URL, and so knows Redis only by its library's own connection."""

    flags = ()
    slots = 2
    mode = "self-exit"
    dependency = "redis"

    def __init__(self, stack):
        self.stack = stack
        variables = self.connect()
        command = ["env", "-u", "REDIS_URL", *example(self.heading, stack.folder, **variables)]
        self.port = reserve_port()
        self.watchdog = stack.watchdog(
            *("--spawn", shlex.join([*command, *self.flags]), "--replicas", 1, "--mode", self.mode),
            HEALTH_PORT=self.port,
            **variables,
        )
        eventually(lambda: self.watchdog.sees_well(1))

    def connect(self):
        self.server = self.stack.redis_server
        self.proxy = self.stack.closing(FetchProxy(self.server.port))
        return {"BROKER_URL": f"redis://127.0.0.1:{self.proxy.port}"}

    @property
    def seen(self):
        return self.watchdog.replicas["worker-1"]

    @property
    def health(self):
        return json.loads(get(f"http://127.0.0.1:{self.port}/health", 30)[1])

    @property
    def consumer(self):
        health = self.health
        assert health["local"]["ok"], health
        (consumer,) = health["local"]["consumers"]
        return consumer

    @property
    def wait_list(self):
        return eventually(lambda: self.health["shared"]["wait_lists"], every_s=0.2)[0]

    @property
    def stall_s(self):
        return self.fetch_every_s + PAST_STALL_AFTER_S

    def stays_well(self):
        throughout(self.stall_s, lambda: self.consumer, every_s=0.3)

    def takes_a_job(self):
        before = self.consumer["jobs_taken"]
        self.enqueue(0)
        eventually(lambda: self.consumer["jobs_taken"] > before, every_s=0.2)

    def be_rate_limited(self):
        """The hand-written loop's own way, `pause`, is tested with the rest of its calls."""


class BullMQ(Replica):
    heading = "BullMQ for Python"
    fetch_every_s = 4

    def enqueue(self, seconds):
        self.stack.enqueue("report", {"seconds": seconds}, "reports")

    def be_rate_limited(self):
        self.stack.with_queue(lambda it: it.setGlobalRateLimit(1, 600_000), "reports")
        for _ in range(3):
            self.enqueue(0)
        self.stays_well()
        eventually(lambda: self.wait_list["waiting"] == 2)
        assert self.wait_list["oldest_age_s"] > 4
        self.stack.with_queue(lambda it: it.removeGlobalRateLimit(), "reports")


class CeleryPrefork(Replica):
    heading = "Celery"
    fetch_every_s = 1

    def connect(self):
        self.app = self.stack.closing(Celery(broker=self.stack.redis_server.url))
        return super().connect()

    def enqueue(self, seconds, **options):
        self.app.send_task("tasks.report", [seconds], queue="reports", **options)

    def be_rate_limited(self):
        assert self.app.control.rate_limit("tasks.report", "1/m", reply=True, limit=1, timeout=60)
        for number in range(20):
            self.enqueue(0, priority=number % 10)
        eventually(lambda: self.seen.verdict == "paused")
        self.stays_well()
        eventually(lambda: self.consumer["paused_reason"] == "prefetch_full")
        assert self.wait_list["waiting"] in (10, 11)  # One or two ran, and eight are prefetched.
        self.app.control.rate_limit("tasks.report", 0)


class CeleryThreads(CeleryPrefork):
    flags = ("--pool", "threads")
    mode = "restart"


class RQ(Replica):
    heading = "RQ"
    fetch_every_s = 5
    slots = 1

    def connect(self):
        self.redis = self.stack.closing(Redis.from_url(self.stack.redis_server.url))
        # RQ holds such a job outside the queue, so this one is there through every step.
        limit = RateLimit("reports", concurrency=1)
        self.enqueue(0, "nobody-works-here", rate_limit=limit)
        self.held = self.enqueue(0, rate_limit=limit)
        return super().connect()

    def enqueue(self, seconds, queue="reports", **options):
        return rq.Queue(queue, connection=self.redis).enqueue("time.sleep", seconds, **options)

    def be_rate_limited(self):
        assert self.held.get_status() == "rate_limited"

        before = self.consumer["jobs_taken"]
        suspend(self.redis)
        for _ in range(2):  # RQ looks for a suspension only between jobs, so it may take one more.
            self.enqueue(0)
        eventually(lambda: self.seen.verdict == "paused")
        eventually(lambda: (self.wait_list["oldest_age_s"] or 0) > 1)
        taken = self.consumer["jobs_taken"] - before
        assert taken <= 1
        eventually(lambda: self.wait_list["waiting"] == 2 - taken)
        assert self.wait_list["paused"]
        resume(self.redis)
        eventually(lambda: self.wait_list["waiting"] == self.consumer["in_flight"] == 0)


class Loop(Replica):
    heading = "Any polling loop"
    fetch_every_s = 1
    slots = 1
    mode = "restart"
    dependency = "postgres"

    def connect(self):
        self.server, url = self.stack.postgres_server, self.stack.database_url
        self.proxy = self.stack.closing(FetchProxy(self.server.port))
        self.execute("CREATE TABLE reports (id serial, seconds float)")
        return {
            "DATABASE_URL": url.replace(f":{self.server.port}", f":{self.proxy.port}"),
            "WATCHDOG_POSTGRES": url,
            "WATCHDOG_REDIS": None,
        }

    def execute(self, *statement):
        with psycopg.connect(self.stack.database_url) as connection:
            connection.execute(*statement)

    def enqueue(self, seconds):
        self.execute("INSERT INTO reports (seconds) VALUES (%s)", [seconds])


@pytest.mark.parametrize("kind", [BullMQ, CeleryPrefork, CeleryThreads, RQ, Loop])
def test_it_is_healed_when_parked_and_at_no_other_time(stack, kind):
    replica = kind(stack)
    watchdog = replica.watchdog
    assert list(eventually(lambda: replica.health["shared"]["dependencies"])) == [kind.dependency]
    eventually(lambda: replica.consumer["fetch_every_s"] == kind.fetch_every_s)

    replica.proxy.parked_pid = replica.seen.pid
    eventually(lambda: stack.inbox.story() == ONE_STALL)
    assert watchdog.heal_story == [f"{kind.mode} worker-1 cured"]
    assert stack.inbox.find("firing", "replica_stalled")[0]["reason"] == "fetch_parked"
    assert ("ended with exit code 75" in watchdog.log) == (kind.mode == "self-exit")
    boots = watchdog.boots

    replica.stays_well()
    eventually(lambda: replica.seen.verdict == "idle")

    for _ in range(kind.slots):
        replica.enqueue(replica.stall_s)
    eventually(lambda: replica.seen.verdict == "busy")
    eventually(lambda: replica.consumer["in_flight"] == 0, every_s=0.3)
    assert replica.consumer["jobs_taken"] == kind.slots

    replica.be_rate_limited()

    replica.server.stop()
    eventually(lambda: replica.seen.verdict == "held")
    throughout(PAST_STALL_AFTER_S + 1, lambda: replica.consumer, every_s=0.3)
    replica.server.start()
    replica.takes_a_job()
    eventually(lambda: replica.seen.verdict != "held")

    assert watchdog.boots == boots
    assert len(watchdog.heals) == 1
    assert stack.inbox.story(without=("backlog", "dependency_down")) == ONE_STALL
