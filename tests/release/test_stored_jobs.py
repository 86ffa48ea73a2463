"""The jobs, limits, routes and schedules that the release left in Redis."""

import itertools
import json

from release.compare import changed_values
from release.polling import eventually

ENQUEUE = """
from released_app import app

jobs = app.jobs
jobs.set_limit("store", 3)
jobs.set_route("moved", "ledger")
first = jobs.enqueue("echo", {"n": "\\u00e9"}, id="first", priority=5, on_success="store/moved")
jobs.enqueue("echo", {}, id="after", after=[first])
jobs.enqueue("echo", {}, id="later", delay="1h")
jobs.enqueue("echo", {}, id="latest", after=[jobs.enqueue("echo", {}, delay="2h")])
jobs.enqueue("fail", {}, id="twice", attempts=2, backoff="0.1s", on_failure="store/echo")
jobs.enqueue("hold", {"in": "worker-1"}, id="slow", timeout="0.2s")
jobs.enqueue_many("moved", [{}, {}], ids=["one", "two"])
jobs.cancel(jobs.enqueue("echo", {}, id="unwanted", on_cancel="store/echo"))
"""
STATES = ["delayed", "waiting-children", "completed", "failed", "cancelled"]


def read(stack, version):
    lines = [*(f"list {it} --json" for it in STATES), "lanes --json", "show store first"]
    lines = [f"released_app:app {line}" for line in lines]
    return version.documents(stack, "stalldog-worker", lines, REDIS_URL=stack.redis_server.url)


def test_the_releases_jobs_are_run_and_read_the_same(stack, release, today):
    release.run(stack, "python", "-c", ENQUEUE, REDIS_URL=stack.redis_server.url)
    worker = today.replica(stack, "worker")

    ends = {"bull:store:completed": 4, "bull:store:failed": 3, "bull:ledger:completed": 3}
    eventually(lambda: {key: stack.redis.zcard(key) for key in ends} == ends)
    assert worker.consumer()["concurrency"] == 3
    documents = read(stack, today)
    assert changed_values(read(stack, release), documents) == []
    jobs = {job["id"]: job for it in documents.values() for job in it.get("jobs", ())}
    assert jobs["first"]["result"]["data"] == {"n": "\u00e9"}
    assert jobs["twice"]["error"] == "attempt 2"
    assert jobs["two"]["result"] == "ledger"
    states = [jobs[id]["state"] for id in ("after", "later", "latest", "slow", "unwanted")]
    assert states == ["completed", "delayed", "waiting-children", "failed", "cancelled"]
    called_back = {job["data"].get("id") for job in jobs.values()}
    assert called_back == {None, "first", "twice", "unwanted"}


def test_the_job_commands_change_the_releases_jobs(stack, release, today):
    redis = {"REDIS_URL": stack.redis_server.url}
    release.run(stack, "python", "-c", ENQUEUE, **redis)
    lines = [
        "cancel store later",
        "retry store later unwanted",
        "retry store --all",
        "limit store --reset",
        "limit other 5",
        "route moved --reset",
        "route echo other",
        """enqueue fail '{"n": 1}' --id new --delay 1h --priority 2""",
        "list delayed --queue store --limit 1 --json",
    ]
    lines = [f"released_app:app {line}" for line in lines]
    results = today.run_each(stack, "stalldog-worker", lines, **redis)

    assert [it for it in results if it.returncode] == []
    assert [job["id"] for job in json.loads(results[-1].stdout)["jobs"]] == ["new"]
    assert [stack.state(id) for id in ("later", "unwanted")] == ["wait", "wait"]
    assert stack.redis.hgetall("stalldog:v1:limits") == {"bull:other:": "5"}
    assert stack.redis.hgetall("stalldog:v1:routes") == {"bull:store:echo": "other"}


def test_a_schedule_goes_on_where_the_release_left_it(stack, release, today):
    def slots_ms():
        ids = stack.redis.zrange("bull:chores:completed", 0, -1)
        return sorted(int(id.removeprefix("chores.sweep@")) for id in ids if "yearly" not in id)

    old = release.replica(stack, "worker", SCHEDULES=1)
    eventually(slots_ms)
    old.stop()
    schedules, made = set(stack.redis.hkeys("stalldog:v1:schedules")), len(slots_ms())
    today.replica(stack, "worker", SCHEDULES=1)

    eventually(lambda: len(slots_ms()) > made + 5)
    assert {later - earlier for earlier, later in itertools.pairwise(slots_ms())} == {200}
    assert set(stack.redis.hkeys("stalldog:v1:schedules")) == schedules
