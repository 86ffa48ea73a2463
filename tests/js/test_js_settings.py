"""Rescue follows the app's `maxStalledCount`."""

import pytest

from support.javascript import Parking, fleet, replica
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually


def starts(stack, job):
    return [entry["id"] for entry in stack.journal("start")].count(job)


def add(stack, *names, **data):
    jobs = [{"name": name, "data": data} for name in names]
    return [job.id for job in stack.with_queue(lambda it: it.addBulk(jobs))]


@pytest.mark.parametrize(("version", "allowed", "runs"), [(5, 0, 1), (6, 0, 1), (6, 3, 4)])
def test_a_job_that_kills_its_process_runs_as_often_as_the_app_allows(
    stack, version, allowed, runs
):
    fleet(stack, "alert-only", replicas=1, BULLMQ=version, MAX_STALLED=allowed)
    (job,) = add(stack, "kill")
    eventually(lambda: stack.state(job) == "failed")
    assert starts(stack, job) == runs
    assert stack.job(job)["failedReason"].startswith("interrupted ")


def test_a_python_rescuer_follows_the_dead_owners_setting(stack):
    dead = replica(stack, MAX_STALLED=0)
    (job,) = add(stack, "wait", s=600)
    eventually(lambda: stack.journal("start"))
    stack.worker("python")
    dead.kill()
    eventually(lambda: stack.state(job) == "failed")
    assert len(stack.journal("start")) == 1


def test_where_no_stall_is_allowed_a_job_that_a_stop_cuts_never_runs_again(stack):
    worker = replica(stack, MAX_STALLED=0, WATCHDOG_STOP_GRACE="1s")
    (job,) = add(stack, "wait", s=600)
    eventually(lambda: stack.journal("start"))
    worker.stop()
    replica(stack, MAX_STALLED=0)
    eventually(lambda: stack.state(job) == "failed")
    assert starts(stack, job) == 1


def test_nor_does_one_whose_result_a_parked_connection_has_swallowed(stack):
    parking = Parking(stack, "black-hole")
    worker = replica(stack, MAX_STALLED=0, WATCHDOG_MODE="self-exit", **parking.variables)
    (job,) = add(stack, "wait", s=3)
    eventually(lambda: stack.journal("start"))
    parking.park()
    assert worker.wait() == 75
    assert f"this exit cuts or strands: job {job} of store" in worker.log
    replica(stack, name="worker-2", MAX_STALLED=0)
    eventually(lambda: stack.state(job) == "failed")
    assert starts(stack, job) == 1


def test_at_bullmqs_default_a_poison_job_runs_twice_and_its_neighbours_do_not_fail(stack):
    fleet(stack, "alert-only", replicas=1)
    first, bad, last = add(stack, "wait", "kill", "wait", s=1.5)
    eventually(lambda: stack.state(bad) == "failed")
    eventually(lambda: {stack.state(job) for job in (first, last)} == {"completed"})
    assert starts(stack, bad) == 2


def test_no_long_job_lets_one_on_its_last_try_stop_the_replica(stack):
    replica(stack, MAX_STALLED=2)
    add(stack, "wait", s=600)
    eventually(lambda: stack.journal("start"))
    stack.with_queue(lambda queue: queue.pause())
    (long,), (short,), others = add(stack, "wait", s=600), add(stack, "wait"), add(stack, "wait")
    for job in (long, short):
        stack.redis.hset(f"bull:store:{job}", "stc", 2)
    stack.with_queue(lambda queue: queue.resume())

    eventually(lambda: starts(stack, long) and stack.state(others[0]) == "completed")
    eventually(lambda: stack.state(short) == "delayed")
    assert (starts(stack, short), stack.job(short).get("atm")) == (0, None)


def test_a_job_within_its_timeout_may_block_the_loop_past_a_neighbours(stack):
    worker = replica(stack, FLAGS="brief", TIMEOUT="10m")
    stack.enqueue("steps", {"times": 12}, "brief")
    eventually(lambda: stack.journal("start"))
    add(stack, "render", s=LONGER_THAN_A_STALL_S + 2, result_s=0.6)
    eventually(lambda: len(stack.journal("end")) == 2)
    assert "unhealthy" not in worker.log

    add(stack, "render", s=1, result_s=600)  # The job has ended, and its timeout excuses no more.
    eventually(lambda: "its event loop has been blocked" in worker.log)
