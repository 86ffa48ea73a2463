"""What the job library says of its jobs, its schedules and its own end."""

import json
import sys
import textwrap

import pytest

from support.adapters import script
from support.faulty import CARD, line_of, send, start, task
from support.net import get
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout


def stacks_of(worker):
    return json.loads(get(worker.url.replace("health", "stacks"), 10)[1] or "{}").get("stacks", [])


def place(stack):
    own = next((it for it in stack["frames"] if it["own"]), None)
    return own and f"{own['file'].rpartition('/')[2]}:{own['line']} in {own['function']}"


def jobs_of(worker):
    return {job["id"]: job for job in worker.health["local"]["jobs"]["listed"]}


def test_outcomes_limits_and_stacks(stack):
    worker = start(stack, "store-1")

    def outcome(name):
        return [task(worker, name).get(it) for it in ("finished", "failed", "error")]

    retried = {"attempts": 2, "backoff": {"type": "fixed", "delay": 1}}
    send(stack, "store", "save", 1, retried, bad=True)
    eventually(lambda: outcome("save") == [0, 2, "ConnectionError: the pool is closed to …"])
    assert worker.consumer()["failed_in_a_row"] == 1  # Both were one job.
    send(stack, "store", "overrun")
    eventually(lambda: outcome("overrun") == [0, 1, "TimeoutError: timed out after 0.2s"])
    send(stack, "store", "gone")
    eventually(lambda: outcome("gone")[:2] == [0, 1])

    (cancelled,) = send(stack, "store", "export", until="never")
    eventually(lambda: cancelled in jobs_of(worker))
    assert jobs_of(worker)[cancelled].items() >= {"name": "export", "timeout_s": None}.items()
    words = ("faulty_app:app", "cancel", "store", cancelled)
    stack.cli(*words, program="stalldog-worker", REDIS_URL=stack.redis_server.url, REPLICA_ID="x")
    eventually(lambda: stack.state(cancelled) == "failed")
    assert outcome("export")[:2] == [0, 0]
    assert worker.consumer()["failed_in_a_row"] == 3

    # The helper tells which of two threads holds the GIL.
    (waits,) = send(stack, "store", "crunch", until="go")
    eventually(lambda: waits in jobs_of(worker))
    (holds,) = send(stack, "store", "crunch", until="go", holds_gil=True)

    def lines_while_held():
        stacks = stacks_of(worker)
        held = any("GIL is held" in it["title"] for it in stacks)
        return held and {job["id"]: place(it) for it in stacks for job in it["jobs"]}

    lines = eventually(lines_while_held)
    assert lines.keys() == {waits, holds}
    assert lines[waits] != lines[holds]
    assert jobs_of(worker)[holds].items() >= {"timeout_s": 3600, "own_timeout": True}.items()
    (stack.folder / "go").touch()
    eventually(lambda: outcome("crunch") == [2, 0, None])
    assert CARD not in json.dumps([worker.health, stacks_of(worker)])


SERVER = """
    import asyncio, os, time
    from stalldog_worker import App

    app = App(concurrency=1)

    def wait_for(file):
        while not os.path.exists(file):
            time.sleep(0.05)

    @app.task(queue="store")
    def in_a_thread(job):
        wait_for("end")

    @app.task(queue="store")
    async def on_the_loop(job):
        wait_for("go")

    def request():
        wait_for("end")

    async def main():
        async with app.running():
            while not os.path.exists("request"):
                await asyncio.sleep(0.05)
            request()

    asyncio.run(main())
"""


def test_with_every_slot_in_use_only_a_handler_may_block_the_loop(stack):
    worker = stack.worker(command=script(stack, SERVER))
    stack.enqueue("on_the_loop")
    eventually(lambda: worker.consumer()["in_flight"])
    throughout(LONGER_THAN_A_STALL_S, lambda: worker.health["local"]["ok"], every_s=0.5)
    (stack.folder / "go").touch()
    stack.enqueue("in_a_thread")
    eventually(lambda: [it["name"] for it in jobs_of(worker).values()] == ["in_a_thread"])
    eventually(lambda: worker.consumer()["loop_silence_s"] is not None)
    (stack.folder / "request").touch()
    eventually(lambda: worker.consumer()["loop_silence_s"] > 2)
    assert worker.health["local"]["reason"] == "loop_hung"
    first = next(it for it in stacks_of(worker) if it["role"] == "loop")
    assert [it["function"] for it in first["frames"][:2]] == ["wait_for", "request"]


def test_a_handler_that_blocks_the_loop_is_named_for_the_loop_and_for_its_job(stack):
    worker = start(stack, "store-1")
    send(stack, "store", "convert", until="never")
    eventually(lambda: worker.health.get("local", {}).get("reason") == "fetch_parked")
    first = {it["role"]: place(it) for it in reversed(stacks_of(worker))}
    assert first["job"] == first["loop"] == line_of("convert")


def test_a_schedule_is_late_only_while_no_replica_makes_its_jobs(stack):
    source = """
    import asyncio, os
    from stalldog_worker import App
    from stalldog_worker.jobs.scripts import Scripts

    app, run = App(), Scripts.run_async

    async def run_or_hang(self, client, name, **input):
        while name == "offer" and os.path.exists("hang-" + os.environ["REPLICA_ID"]):
            await asyncio.sleep(0.05)
        return await run(self, client, name, **input)

    @app.task(queue="store", every="0.5s")
    def tick(job): ...

    Scripts.run_async = run_or_hang
    app.run()
    """
    (stack.folder / "hang-worker-1").touch()
    first, second = stack.workers(2, command=script(stack, source))

    def late():
        lists = first.health["shared"]["wait_lists"]
        return sum(it["late"] for it in lists if it["queue"] == "store")

    throughout(4, lambda: not late(), every_s=0.3)
    (stack.folder / f"hang-{second.name}").touch()
    eventually(lambda: late() == 1)
    (stack.folder / "hang-worker-1").unlink()
    eventually(lambda: not late())


@pytest.mark.parametrize(("end", "crashed"), [("sys.exit()", False), ("1 / 0", True)])
def test_a_server_that_ends_for_an_error_says_no_goodbye(stack, end, crashed):
    source = f"""
    import sys
    from stalldog_worker import App

    app = App()
    app.task(name="save")(print)
    with app.running():
        {end}
    """
    stack.worker(command=[sys.executable, "-c", textwrap.dedent(source)], wait=False).wait()
    (key,) = stack.redis.keys("*farewell*")
    assert json.loads(stack.redis.get(key)).get("crashed", False) is crashed
