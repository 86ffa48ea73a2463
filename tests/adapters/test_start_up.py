"""Drill 35: start-up lasts until the first fetch, and a job within its timeout may block a loop."""

import pytest

from support.adapters import script
from support.javascript import replica
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

LOAD = """
    import asyncio, os, time

    def load(**_):
        open("loading", "w").close()
        while not os.path.exists("loaded"):
            time.sleep(0.05)
"""
SLOW_STARTERS = {
    "celery": """
    from celery import Celery, signals
    from stalldog_agent.celery import watch

    signals.worker_ready.connect(load)
    watch(Celery("app", broker=os.environ["REDIS_URL"])).worker_main(["worker", "-c1"])
    """,
    "bullmq": """
    from bullmq import Worker
    from stalldog_agent.bullmq import watch

    async def main():
        options = {"connection": os.environ["REDIS_URL"], "drainDelay": 1}
        watch(Worker("store", asyncio.sleep, options))
        load()
        await asyncio.Event().wait()

    asyncio.run(main())
    """,
    "loop": """
    from stalldog_agent.loop import watch

    with watch("inbox", fetch_every="0.5s") as loop:
        load()
        while loop.running:
            loop.fetched()
            time.sleep(0.1)
    """,
}


def slow_starter(stack, kind, **variables):
    variables |= {"wait": False, "WATCHDOG_MODE": "self-exit"}
    if kind == "node":
        worker = replica(stack, FLAGS="slow-start", **variables)
    else:
        worker = stack.worker(command=script(stack, LOAD + SLOW_STARTERS[kind]), **variables)
    eventually((stack.folder / "loading").exists)
    return worker


@pytest.mark.parametrize("kind", [*SLOW_STARTERS, "node"])
def test_drill_35_a_slow_start_up_hook_within_the_grace_is_left_to_finish(stack, kind):
    worker = slow_starter(stack, kind, WATCHDOG_START_GRACE="5m")
    watchdog = stack.watchdog("--mode", "self-exit", "--start-grace", "5m", watching=[worker])
    eventually(lambda: watchdog.verdicts == {"worker-1": "starting"})
    throughout(LONGER_THAN_A_STALL_S + 2, lambda: worker.health["replica"]["phase"] == "starting")
    assert not worker.ready

    (stack.folder / "loaded").touch()
    eventually(lambda: worker.ready and watchdog.sees_well(1))
    assert (watchdog.heals, stack.inbox.story()) == ([], [])


@pytest.mark.parametrize("kind", [*SLOW_STARTERS, "node"])
def test_a_hook_that_never_ends_is_a_stall_once_the_grace_is_over(stack, kind):
    assert slow_starter(stack, kind, WATCHDOG_START_GRACE="2s").wait() == 75


def test_one_loop_may_still_be_starting_while_another_fetches(stack):
    source = """
    import threading
    from stalldog_agent.loop import watch

    threading.Thread(target=lambda: (watch("slow", fetch_every="0.5s"), load())).start()
    quick = watch("quick", fetch_every="0.5s")
    while True:
        quick.fetched()
        time.sleep(0.1)
    """
    worker = stack.worker(command=script(stack, LOAD + source), WATCHDOG_START_GRACE="5m")
    throughout(LONGER_THAN_A_STALL_S, lambda: worker.health["status"] == "healthy")
    assert worker.consumer("slow")["paused_reason"] == "starting"


def test_a_loops_job_within_its_timeout_may_block_the_event_loop_that_others_share(stack):
    source = """
    from stalldog_agent.loop import watch

    async def poll(queue):
        with watch(queue, fetch_every="0.5s", timeout="5m") as loop:
            while loop.running:
                loop.fetched()
                await asyncio.sleep(0.1)
                if queue == "exports":
                    with loop.job():
                        load()

    async def main():
        await asyncio.gather(poll("mail"), poll("exports"))

    asyncio.run(main())
    """
    worker = stack.worker(command=script(stack, LOAD + source))
    eventually(lambda: worker.consumer("mail")["paused_reason"] == "job_blocks_loop")
    throughout(LONGER_THAN_A_STALL_S, lambda: worker.health["status"] == "healthy")
