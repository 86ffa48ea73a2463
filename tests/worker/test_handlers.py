"""What one handler does harms no other job, and no healthy process."""

import sys

import pytest

from support.net import get
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually

ON_A_THREAD = "import time; from drill_app import app\nwith app.running(): time.sleep(600)"
ON_THE_SERVERS_LOOP = """
import asyncio
from drill_app import app

async def serve():
    async with app.running():
        await asyncio.sleep(600)

asyncio.run(serve())
"""


@pytest.mark.parametrize("program", [None, ON_A_THREAD, ON_THE_SERVERS_LOOP], ids=range(3))
def test_an_exit_in_a_subtask_or_an_unprintable_error_fails_that_one_job_once(stack, program):
    worker = stack.worker(command=program and [sys.executable, "-c", program])
    neighbour = stack.enqueue("wait", {"until": "go"})
    reasons = {
        "exit in a subtask": "SystemExit: 3",
        "interrupt in a subtask": "KeyboardInterrupt",
        "broken str": "Unprintable",
        "broken result": "the handler's result is not JSON: Unprintable",
    }
    for how, reason in reasons.items():
        job = stack.enqueue("misbehave_async", {"how": how})
        eventually(lambda job=job: stack.state(job) == "failed")
        assert stack.job(job)["failedReason"] == reason
    (stack.folder / "go").touch()
    eventually(lambda: stack.state(neighbour) == "completed")
    assert len(stack.journal("start")) == 1 + len(reasons)
    assert worker.alive


def test_a_task_of_the_servers_own_can_still_end_the_process(stack):
    program = ON_THE_SERVERS_LOOP.replace("asyncio.sleep(600)", "asyncio.create_task(leave())")
    program = f"async def leave(): raise SystemExit(9)\n{program}"
    assert stack.worker(command=[sys.executable, "-c", program], wait=False).wait() == 9


def test_a_job_within_its_timeout_may_block_the_loop_and_make_its_neighbour_late(stack):
    worker = stack.worker(WATCHDOG_MODE="self-exit", WATCHDOG_STOP_GRACE="1s")
    watchdog = stack.watchdog("--mode", "self-exit", watching=[worker])
    stack.with_queue(lambda queue: queue.pause())
    neighbour = stack.enqueue("wait_briefly", {"s": 600}, attempts=1)
    job = stack.enqueue("block_the_loop_in_time", {"s": 2 * LONGER_THAN_A_STALL_S})
    stack.with_queue(lambda queue: queue.resume())

    eventually(lambda: worker.consumer("other")["paused_reason"] == "job_blocks_loop")
    eventually(lambda: stack.state(job) == "completed")
    eventually(lambda: stack.state(neighbour) == "failed")
    assert "unhealthy" not in worker.log
    assert (worker.alive, watchdog.heals, stack.inbox.story()) == (True, [], [])


def test_a_job_that_blocks_the_loop_past_its_timeout_is_overdue(stack):
    worker = stack.worker(WATCHDOG_MODE="self-exit")
    job = stack.enqueue("block_the_loop", stalldog={"timeout_ms": 500})
    assert worker.wait() == 75
    assert f"(job_overdue): job {job} (block_the_loop)" in worker.log


def test_a_timed_job_that_awaits_does_not_excuse_a_parked_loop(stack):
    worker = stack.worker()
    stack.enqueue("wait_with_timeout", {"until": "never"})
    eventually(lambda: stack.journal("start"))
    worker.park()
    eventually(lambda: get(worker.url)[0] == 503)
