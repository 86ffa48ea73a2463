"""Drill 32 and legacy repeatable jobs: our worker beside the `Queue` of BullMQ for Node."""

import pytest

from stalldog_worker import JobRef
from support.stock import Operator, Ours
from support.waiting import eventually, throughout


def ends(ours):
    return {key: [job[0] for job in it["jobs"]] for key, it in ours.story().items()}


@pytest.mark.parametrize("version", ["5.1", 5, 6])
@pytest.mark.parametrize("waiting_at_the_pause", [1, 0])
def test_drill_32_every_job_that_meets_a_paused_queue_runs(stack, version, waiting_at_the_pause):
    ours, stock = Ours(stack, version), Operator(stack, version)

    def add(key, fails=0, hold=False, **options):
        return ours.jobs.enqueue(
            "work", {"key": key, "fails": fails, "hold": hold}, id=key, **options
        )

    failed = add("retried by hand", fails=1)
    child = add("retried at once", fails=1, hold=True, attempts=2)
    eventually(lambda: len(ours.runs()) == 2)
    for _ in range(waiting_at_the_pause):
        add("waiting")
    stock("ours", "pause")

    add("added")
    add("due", delay="50ms")
    stock("ours", "add", "work", {"key": "added by stock"})
    add("added last")
    assert ours.jobs.retry(failed)
    stack.redis.hset(f"{ours.queue}{failed.id}", "data", '{"key":"retried by hand"}')
    # A stock worker's job, whose owner has died.
    add("orphan", delay="1h")
    stack.redis.zrem(f"{ours.queue}delayed", "orphan")
    stack.redis.lpush(f"{ours.queue}active", "orphan")
    stack.redis.set(f"go-{child.id}", 1)

    def all_wait():
        stack.redis.delete(f"{ours.queue}stalled-check")
        ids = ours.ids()
        return not ids["active"] and not ids["delayed"]

    eventually(all_wait)
    assert len(ours.runs()) == 2
    stock("ours", "resume")
    eventually(lambda: [*ends(ours).values()] == [["completed"]] * (7 + waiting_at_the_pause))
    order = [run["data"]["key"] for run in ours.runs() if run["data"]["key"].startswith("added")]
    assert order == ["added", "added by stock", "added last"]


def test_a_parent_whose_own_queue_is_paused_is_not_lost(stack):
    ours, stock = Ours(stack, 5), Operator(stack, 5)
    stock("other", "add", "work", {})
    stock("other", "pause")
    child = {"name": "work", "queueName": "jobs", "prefix": "ours", "data": {"key": "child"}}
    parent = {"name": "work", "queueName": "jobs", "opts": {"jobId": "parent"}}
    stock("other", "flow", parent | {"children": [child]})
    eventually(lambda: ends(ours) == {"child": ["completed"]})
    stock("other", "resume")
    assert sorted(stack.redis.lrange("other:jobs:wait", 0, -1)) == ["1", "parent"]


@pytest.mark.parametrize("version", ["5.1", "5.34", 5])
@pytest.mark.parametrize("when", [{"every": 100}, {"pattern": "* * * * * *"}])
def test_a_legacy_repeatable_job_has_its_data_each_time_until_it_is_removed(stack, version, when):
    ours, stock = Ours(stack, version), Operator(stack, version)
    data = {"key": "report", "for": ["ü", 1]}
    stock("ours", "add", "work", data, {"repeat": when})
    eventually(lambda: len(ours.runs()) >= 3)
    assert [run["data"] for run in ours.runs()[:3]] == [data] * 3

    stock("ours", "removeRepeatable", "work", when)
    eventually(lambda: set(ends(ours)["report"]) == {"completed"})
    runs = len(ours.runs())
    throughout(1.2, lambda: len(ours.runs()) == runs)


def test_a_schedule_that_we_cannot_follow_is_reported_and_its_job_still_runs(stack):
    ours, stock = Ours(stack, 5), Operator(stack, 5)
    stock("ours", "upsertJobScheduler", "odd", {"pattern": "0 0 1 1 *"}, {"name": "work"})
    (id,) = ours.ids()["delayed"]
    stack.redis.hset(ours.queue + id, "opts", '{"repeat":{"pattern":"when it suits"}}')
    stock("ours", "promoteJobs")
    eventually(lambda: ours.jobs.get(JobRef("jobs", id)).state == "completed")
    assert [it["task"] for it in ours.worker.health["local"]["problems"]] == [
        "repeating odd of jobs"
    ]


def test_a_parent_that_ends_before_a_child_uses_an_attempt_and_is_tried_again(stack):
    ours, stock = Ours(stack, 5), Operator(stack, 5)
    job = {"name": "work", "queueName": "jobs"}
    children = [
        job | {"data": {"key": "fails", "fails": 1}, "opts": {"continueParentOnFailure": True}},
        job | {"data": {"key": "works"}},
    ]
    parent = job | {"data": {"key": "parent"}, "opts": {"attempts": 2}, "children": children}
    stock("ours", "flow", parent)
    eventually(lambda: ends(ours).get("parent") == ["completed"])
    assert [run["data"]["key"] for run in ours.runs()] == ["fails", "parent", "works", "parent"]
