"""Forks, shutdowns, several loops in a process, missing hooks and bad input."""

import os
import signal
import sys
import time
from importlib.metadata import version
from pathlib import Path

import pytest
import rq
from celery import Celery
from redis import Redis

from stalldog_agent.adapter.watched import Library
from stalldog_agent.wire import Keys
from support.adapters import RENAMES_A_HOOK, example, script
from support.net import get
from support.processes import children, helper_of, is_running
from support.waiting import eventually, throughout


def start_example(stack, heading, *, before=(), **variables):
    url = variables.pop("BROKER_URL", None) or stack.redis_server.url
    command = example(heading, stack.folder, BROKER_URL=url)
    if before:
        command = [*before, *command[command[0].endswith("python") :]]
    return stack.worker(command=command, BROKER_URL=url, **{"REDIS_URL": None, **variables})


def enqueue(stack, heading, seconds):
    url = stack.redis_server.url
    if heading == "Celery":
        with Celery(broker=url) as app:
            app.send_task("tasks.report", [seconds], queue="reports")
    elif heading == "RQ":
        with Redis.from_url(url) as redis:
            rq.Queue("reports", connection=redis).enqueue("time.sleep", seconds)
    else:
        stack.enqueue("report", {"seconds": seconds}, "reports")


def listening_sockets(pid):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = {f"socket:[{row[9]}]" for row in rows if row[3] == "0A"}
    return listening & {Path(os.path.realpath(fd)).name for fd in Path(f"/proc/{pid}/fd").iterdir()}


@pytest.mark.parametrize("heading", ["BullMQ for Python", "Celery", "RQ"])
def test_the_apps_own_shutdown_is_reported_and_waits_as_long_as_it_likes(stack, heading):
    worker = start_example(stack, heading, WATCHDOG_MODE="self-exit", WATCHDOG_STOP_GRACE="1s")
    enqueue(stack, heading, 6)
    eventually(lambda: worker.consumer("reports").get("in_flight"))
    worker.signal(signal.SIGTERM)

    eventually(lambda: worker.health["replica"]["phase"] == "draining")
    assert not worker.ready
    left_s = []
    while (health := worker.health) and health["local"]["consumers"][0]["in_flight"]:
        left_s.append(health["replica"]["drain_left_s"])
        time.sleep(0.2)
    assert any(left_s[-3:])
    if heading == "RQ":  # Its own exit may then wait a minute for its pub/sub thread.
        eventually(lambda: "Job OK" in worker.log and "stopping on request" in worker.log)
        return
    assert worker.wait() == 0
    assert "leaving now" not in worker.log
    assert stack.redis.zcard(Keys("stalldog").heartbeats[0]) == 0


STALLS_ON_DEMAND = """
    import os, threading, time
    from stalldog_agent.loop import watch as watch_loop

    def poll():
        loop = watch_loop("side", fetch_every="0.2s")
        while not os.path.exists("park"):
            loop.fetched()
            time.sleep(0.1)
"""


def test_with_no_redis_a_parked_loop_leaves_by_its_own_mode(stack):
    command = script(stack, STALLS_ON_DEMAND + "\n    poll()\n    time.sleep(600)")
    worker = stack.worker(command=command, REDIS_URL=None, WATCHDOG_MODE="self-exit")
    (stack.folder / "park").touch()
    assert worker.wait() == 75
    assert "exiting with no watchdog to ask (fetch_parked)" in worker.log


def test_a_celery_child_keeps_no_port_finishes_its_task_and_then_dies_with_its_parent(stack):
    source = """
    from celery import Celery, signals
    from stalldog_agent.celery import watch

    app = watch(watch(Celery("app", broker=os.environ["REDIS_URL"])))
    signals.worker_ready.connect(lambda **_: threading.Thread(target=poll).start(), weak=False)

    @app.task(name="tasks.report")
    def report(seconds):
        time.sleep(seconds)
        open(f"done-{seconds}", "w").close()

    app.worker_main(["worker", "-c2", "-Qreports", "--max-tasks-per-child=1"])
    """
    command = script(stack, STALLS_ON_DEMAND + source)
    worker = stack.worker(command=command, WATCHDOG_MODE="self-exit", WATCHDOG_STOP_GRACE="6s")
    first = set(children(worker.pid))
    enqueue(stack, "Celery", 0)
    (forked_after_us,) = eventually(lambda: set(children(worker.pid)) - first)
    assert listening_sockets(worker.pid)
    eventually(lambda: not listening_sockets(forked_after_us))

    enqueue(stack, "Celery", 5)
    enqueue(stack, "Celery", 600)
    eventually(lambda: worker.consumer("reports")["in_flight"] == 2)
    family = children(worker.pid)
    (stack.folder / "park").touch()
    assert worker.wait() == 75
    assert (stack.folder / "done-5").exists()
    eventually(lambda: not any(map(is_running, family)))


def test_an_rq_horse_keeps_no_port_and_is_not_left_behind(stack):
    source = """
    from redis import Redis
    from rq import Worker
    from stalldog_agent.rq import watch

    threading.Thread(target=poll).start()
    redis = Redis.from_url(os.environ["REDIS_URL"])
    watch(Worker(["reports"], connection=redis)).work(with_scheduler=True)
    """
    command = script(stack, STALLS_ON_DEMAND + source)
    worker = stack.worker(command=command, WATCHDOG_MODE="self-exit", WATCHDOG_STOP_GRACE="2s")
    enqueue(stack, "RQ", 170)
    eventually(lambda: len(children(worker.pid)) == 3)  # With the scheduler and the helper.
    family = children(worker.pid)
    eventually(lambda: list(filter(listening_sockets, family)) == [helper_of(worker.pid)])

    (stack.folder / "park").touch()
    assert worker.wait() == 75
    eventually(lambda: not any(map(is_running, family)))


def test_the_rq_page_script_runs_and_a_second_redis_is_a_dependency_of_its_own(stack):
    example("RQ", stack.folder, BROKER_URL="")
    proxy, url = stack.proxy(stack.redis_server.url, stack.redis_server.port)
    worker = stack.worker(command=[sys.executable, "worker.py"], BROKER_URL=url)
    enqueue(stack, "RQ", 0)
    eventually(lambda: worker.consumer("reports")["jobs_taken"] == 1)

    proxy.swallowing = True
    eventually(lambda: not worker.health["shared"]["dependencies"]["broker"]["ok"])
    assert worker.health["shared"]["dependencies"]["redis"]["ok"]


def test_celery_keeps_its_sighup(stack):
    worker = start_example(stack, "Celery", WATCHDOG_MODE="self-exit")
    boot_id = worker.health["replica"]["boot_id"]
    worker.signal(signal.SIGHUP)
    eventually(lambda: worker.ready and worker.health["replica"]["boot_id"] != boot_id)


def test_loops_share_a_process_and_only_the_one_that_dies_is_a_fault(stack):
    source = """
    import os, threading, time
    from redis import Redis, RedisError
    from stalldog_agent.loop import watch

    def poll(queue):
        redis = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True)
        with watch("mail", fetch_every="0.5s", depends_on={"disk": os.getcwd}) as loop:
            while loop.running:
                try:
                    _, order = redis.blpop(queue, 0.3) or (queue, None)
                except RedisError:
                    time.sleep(0.1)
                    continue
                loop.fetched()
                if order == "rest":
                    loop.pause("3s")
                    time.sleep(3)
                elif order == "stop":
                    loop.stop()
                elif order:
                    raise ValueError(order)

    for queue in "abc":
        threading.Thread(target=poll, args=[queue]).start()
    """
    worker = stack.worker(command=script(stack, source), WATCHDOG_MODE="self-exit")

    def consumers():
        health = worker.health
        assert (health["local"]["ok"], health["replica"]["phase"]) == (True, "running")
        return health["local"]["consumers"]

    eventually(lambda: len(consumers()) == 3)
    assert list(worker.health["shared"]["dependencies"]) == ["redis", "disk"]
    assert 'queue="mail#3"' in get(worker.url.replace("health", "metrics"))[1]
    stack.redis.rpush("a", "rest", "stop")
    eventually(lambda: "rate_limit" in [it["paused_reason"] for it in consumers()])
    eventually(lambda: len(consumers()) == 2, every_s=0.2)

    stack.redis_server.stop()
    throughout(3, consumers, every_s=0.3)
    stack.redis_server.start()
    stack.redis.rpush("b", "crash")
    assert worker.wait() == 75
    assert "(consumer_stopped)" in worker.log


def test_bullmq_workers_that_rest_or_block_are_well_and_an_overdue_job_is_not(stack):
    source = """
    import asyncio, os, time
    from bullmq import Worker
    from stalldog_agent.bullmq import watch

    async def process(job, token, signal):
        assert not signal.aborted
        time.sleep(job.data["seconds"])

    async def main():
        def worker(queue, **options):
            options |= {"connection": os.environ["REDIS_URL"], "concurrency": 2, "drainDelay": 1}
            return watch(Worker(queue, process, options), timeout="2s")

        worker("reports"), worker("idle"), worker("later", autorun=False)
        await worker("paused").pause()
        await asyncio.Event().wait()

    asyncio.run(main())
    """
    worker = stack.worker(command=script(stack, source), WATCHDOG_MODE="self-exit")
    eventually(lambda: worker.consumer("paused").get("paused_reason") == "operator")
    assert worker.consumer("later")["paused_reason"] == "not_started"
    assert worker.consumer("idle")["limits_every_job"]

    enqueue(stack, "BullMQ for Python", 600)
    eventually(lambda: worker.consumer("idle")["paused_reason"] == "job_blocks_loop")
    assert worker.wait() == 75
    assert "unhealthy (job_overdue): job 1 (report) of reports" in worker.log
    assert "fetch_parked" not in worker.log


@pytest.mark.parametrize(
    ("heading", "package", "hook", "least"),
    [
        ("BullMQ for Python", "bullmq", "getNextJob", "BullMQ 2.15"),
        ("Celery", "kombu", "_brpop_start", "Celery 5.3"),
        ("RQ", "rq", "dequeue_job_and_maintain_ttl", "RQ 1.16"),
    ],
)
def test_a_version_without_the_hook_works_says_so_and_gives_no_signal(
    stack, heading, package, hook, least
):
    """The real library, loaded with the hook under another name."""
    before = [*script(stack, RENAMES_A_HOOK), package, hook]
    worker = start_example(stack, heading, before=before)
    enqueue(stack, heading, 0)
    eventually(lambda: worker.consumer("reports")["jobs_taken"] == 1)
    consumer = worker.consumer("reports")
    assert (consumer["fetch_silence_s"], consumer["fetch_every_s"]) == (None, None)
    (line,) = [line for line in worker.log.splitlines() if "no fetch signal" in line]
    assert hook in line
    why, name = consumer["no_signal"], least.split()[0]
    assert line.endswith(why)
    assert why.startswith(f"{name} {version(name)} lacks ")
    assert why.endswith(f"needs {least} or later, up to the newest in docs/tested.md")


def test_celery_on_another_transport_gives_no_signal(stack):
    worker = start_example(stack, "Celery", BROKER_URL="memory://")
    assert worker.consumer("reports")["fetch_silence_s"] is None
    assert worker.health["shared"]["dependencies"] == {}
    why = worker.consumer("reports")["no_signal"]
    assert why.startswith("its transport, memory, shows no sign of life; the signal needs Redis")
    eventually(lambda: why in worker.log)


def test_a_version_that_is_too_old_is_told_the_oldest_that_would_do():
    why = Library("RQ", (99, 1)).lacks("heartbeat")
    assert why == f"RQ {version('rq')} lacks heartbeat; the signal needs RQ 99.1 or later"


def test_there_is_no_signal_while_the_brokers_probe_cannot_work(stack):
    stack.redis.execute_command("ACL SETUSER app on >right ~* &* +@all -ping")
    source = f"""
    import redis, rq
    from stalldog_agent.rq import watch

    client = redis.Redis("127.0.0.1", {stack.redis_server.port}, username="app", password="right")
    queue = rq.Queue("store", connection=client, default_timeout=-1)
    watch(rq.SimpleWorker([queue], connection=client)).work()
    """
    worker = stack.worker(command=script(stack, source), wait=False, REDIS_URL=None)
    why = eventually(lambda: worker.consumer().get("no_signal"))
    assert why.startswith("its broker cannot be probed (")
    assert "ping" in why
    eventually(lambda: why in worker.log)
    assert worker.consumer()["fetch_silence_s"] is None

    stack.redis.execute_command("ACL SETUSER app +ping")
    eventually(lambda: worker.consumer()["fetch_silence_s"] is not None)
    assert worker.consumer()["no_signal"] is None
    assert not worker.consumer()["limits_every_job"]
    assert worker.log.count("no fetch signal") == 1


@pytest.mark.parametrize("heading", ["Celery", "RQ"])
def test_a_bad_variable_is_one_line_and_exit_code_2(stack, heading):
    worker = start_example(stack, heading, wait=False, WATCHDOG_MODE="sometimes")
    assert worker.wait() == 2
    assert "stalldog: WATCHDOG_MODE: cannot use 'sometimes'" in worker.log
    assert "Traceback" not in worker.log
