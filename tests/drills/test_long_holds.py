"""Our own worker, when a job holds the GIL or nobody reads its output."""

import sys

import pytest

from support.adapters import UNREAD_OUTPUT
from support.net import get
from support.waiting import eventually


@pytest.mark.parametrize(("hold_s", "times"), [(10, 1), (1, 10)], ids=["one long", "many short"])
def test_drill_33_a_job_within_its_timeout_holds_the_gil_and_runs_once(stack, hold_s, times):
    """For longer than its lease, beside a replica that would rescue it. The job that blocks the
    loop is in test_handlers.py."""
    watchdog = stack.fleet("auto", postgres=False, WATCHDOG_HEARTBEAT_LEASE="7s")
    boots = watchdog.boots
    job = stack.enqueue("hold_the_gil_in_time", {"s": hold_s, "times": times})
    eventually(lambda: stack.state(job) == "completed")
    eventually(lambda: watchdog.sees_well(2))
    assert len(stack.journal("start")) == 1
    assert "stc" not in stack.job(job)
    assert watchdog.boots == boots
    assert watchdog.heals == []
    assert stack.inbox.story() == []


def test_a_job_that_holds_the_gil_past_its_timeout_loses_its_process_and_is_rescued(stack):
    holder = stack.worker("holder", WATCHDOG_MODE="self-exit")
    job = stack.enqueue("hold_the_gil", {"s": 3600}, stalldog={"timeout_ms": 2000})
    eventually(lambda: stack.journal("start"))
    (stack.folder / "born-parked").touch()
    stack.worker("rescuer")
    assert holder.wait() == 1
    eventually(lambda: stack.state(job) == "wait")


def test_drill_36_with_its_output_unread_it_leaves_and_hands_its_job_back(stack):
    program = UNREAD_OUTPUT + "from stalldog_worker.cli import main; main()"
    command = [sys.executable, "-c", program, "drill_app:app"]
    worker = stack.worker(command=command, WATCHDOG_MODE="self-exit")
    job = stack.enqueue("chatter", stalldog={"timeout_ms": 100})
    eventually(lambda: get(worker.url)[0] == 503)
    statuses = set()
    eventually(lambda: statuses.add(get(worker.url)[0]) or not worker.alive)
    assert worker.exit_code == 75
    assert 200 not in statuses
    assert stack.state(job) == "wait"
