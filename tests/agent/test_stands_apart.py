"""Nothing that the app does can block the agent, and a frozen process still has no voice."""

import json
import os
import signal
import socket

import pytest
from celery import Celery

from support.adapters import ORDERED_LOOP, UNREAD_OUTPUT, give_job, park
from support.marks import on_one_python
from support.net import HttpStub, get
from support.processes import helper_of, is_running
from support.waiting import eventually, throughout

LONGER_THAN_FROZEN_S = 6
HOLD = "ctypes.PyDLL(None).sleep({})"


def test_drill_33_a_job_within_its_limit_may_hold_the_gil_and_no_other_may(stack, app):
    worker = app(ORDERED_LOOP, TIMEOUT="12s", WATCHDOG_MODE="self-exit")
    give_job(stack, HOLD.format(LONGER_THAN_FROZEN_S))
    eventually(lambda: worker.consumer().get("paused_reason") == "job_holds_gil")
    assert worker.health["local"]["jobs"]["listed"][0].items() >= {"id": "7"}.items()
    while not (stack.folder / "done").exists():
        assert get(worker.url, 30)[0] == 200
    eventually(lambda: worker.consumer().get("paused") is False)
    assert "unhealthy" not in worker.log

    give_job(stack, HOLD.format(3600))
    assert worker.wait() == 1
    assert "by no job within its limit; exiting" in worker.log
    assert "ordered_loop.py" in worker.log  # In the stack dump.


@on_one_python
def test_the_helper_does_not_speak_for_a_stopped_process(stack, app):
    worker = app(ORDERED_LOOP, TIMEOUT="1h", WATCHDOG_MODE="self-exit")
    give_job(stack, "time.sleep(3600)")
    worker.signal(signal.SIGSTOP)
    eventually(lambda: get(worker.url, 1)[0] is None)
    throughout(LONGER_THAN_FROZEN_S - 1, lambda: get(worker.url, 1)[0] is None)
    worker.signal(signal.SIGCONT)
    eventually(lambda: get(worker.url)[0] == 200)


@on_one_python
def test_the_helper_lets_jobs_age_and_invents_no_other_clock(stack, app):
    source = f"""
    import ctypes, os, time
    from stalldog_agent.loop import watch

    queued = watch("store", fetch_every="1h", concurrency=9, unstarted=lambda: 1)
    plain = watch("plain", fetch_every="1h", concurrency=9)
    queued.fetched(), plain.fetched()
    with plain.job("untimed"):
        while not os.path.exists("hold"):
            time.sleep(0.05)
        with plain.job("timed", timeout="1h"):
            {HOLD.format(3600)}
    """
    orders = {"modes": [], "timings": {}, "watchdog_alive_s": 3600, "watchdog_id": "one"}
    watchdog = stack.closing(
        HttpStub(lambda it: it.reply(200, json.dumps({"age_s": 0, "orders": orders}).encode()))
    )
    url = f"http://127.0.0.1:{watchdog.port}"
    worker = app(source, WATCHDOG_STALL_AFTER="1h", WATCHDOG_URL=url)
    eventually(lambda: worker.consumer().get("unstarted_s"))
    eventually(lambda: worker.health["replica"]["orders_via"])
    (stack.folder / "hold").touch()
    eventually(lambda: worker.consumer().get("paused_reason") == "job_holds_gil")
    replica = worker.health["replica"]
    assert (replica["watchdog_id"], replica["listens"]["url"]) == ("one", url)

    def ages():
        return {job["id"]: job["running_s"] for job in worker.health["local"]["jobs"]["listed"]}

    before = ages()
    eventually(lambda: all(ages()[id] > before[id] + 1 for id in ("untimed", "timed")))
    clocks = [
        (it["unstarted_s"], it["loop_silence_s"]) for it in worker.health["local"]["consumers"]
    ]
    assert clocks == [(0, None), (None, None)]


@on_one_python
def test_a_job_with_no_limit_that_holds_the_gil_silences_the_process(stack, app):
    """Also if its standard streams are closed, so that a file of ours might take their place."""
    worker = app("import os; os.closerange(0, 3)\n", ORDERED_LOOP)
    assert {os.readlink(f"/proc/{worker.pid}/fd/{n}") for n in range(3)} == {os.devnull}
    give_job(stack, HOLD.format(3600))
    throughout(2, lambda: get(worker.url, 1.5)[0] is None)
    assert worker.alive


@on_one_python
def test_a_start_up_within_its_grace_may_hold_the_gil(stack, app):
    source = f"""
    import ctypes, time
    from stalldog_agent.loop import watch

    loop = watch("store", fetch_every="1h")
    {HOLD.format(LONGER_THAN_FROZEN_S)}
    open("done", "w").close()
    with loop.job():
        {HOLD.format(3600)}
    """
    worker = app(source, wait=False, WATCHDOG_MODE="self-exit", WATCHDOG_START_GRACE="1h")
    eventually(lambda: worker.health.get("replica", {}).get("uptime_s", 0) > 2)
    assert worker.wait() == 1
    assert (stack.folder / "done").exists()


@on_one_python
def test_short_holds_now_and_then_do_not_hide_a_parked_loop(stack, app):
    source = """
    import ctypes, time
    from stalldog_agent.loop import watch

    parked, busy = watch("parked", fetch_every="0.2s"), watch("busy", fetch_every=None, timeout=9)
    parked.fetched()
    while busy.running:
        with busy.job():
            ctypes.PyDLL(None).usleep(600_000)
        time.sleep(1.5)
    """
    worker = app(source, wait=False, WATCHDOG_MODE="self-exit")
    assert worker.wait() == 75
    assert "no reply from queue parked" in worker.log


def test_drill_33_a_greenlet_within_its_timeout_may_hold_up_the_loop(stack, app):
    """With no helper, as in a bundled program, so that the port is served from a thread."""
    source = """
    import sys
    sys.executable = sys.base_exec_prefix = "/nowhere/app"
    from gevent import monkey
    monkey.patch_all()
    import gevent, ordered_loop, signal

    gevent.signal_handler(signal.SIGHUP, print, "reloaded", file=sys.stderr)
    ordered_loop.run(timeout="1h")
    """
    worker = app(source, WATCHDOG_MODE="self-exit")
    give_job(stack, "ctypes.CDLL(None).sleep(4)")
    eventually(lambda: worker.consumer().get("paused_reason") == "job_blocks_loop")
    eventually((stack.folder / "done").exists)
    worker.signal(signal.SIGHUP)
    eventually(lambda: "reloaded" in worker.log)
    assert "unhealthy" not in worker.log

    park(stack, worker.pid)
    assert worker.wait() == 75
    assert worker.log.count("cannot run its helper process") == 1


CELERY = """
    import ctypes, os, time
    from celery import Celery
    from stalldog_agent.celery import watch

    app = watch(Celery("tasks", broker=os.environ["BROKER_URL"]))

    @app.task
    def holds_the_gil(seconds):
        ctypes.PyDLL(None).sleep(seconds)
        open("done", "w").close()

    @app.task
    def holds_up_greenlets(seconds):
        ctypes.CDLL(None).sleep(seconds)
        open("done", "w").close()
"""


@pytest.mark.parametrize(
    ("pool", "task"),
    [
        ("gevent", "holds_up_greenlets"),
        ("eventlet", "holds_up_greenlets"),
        ("threads", "holds_the_gil"),
    ],
)
def test_drill_33_a_celery_task_that_blocks_its_pool_runs_to_its_end(stack, programs, pool, task):
    (stack.folder / "tasks.py").write_text(CELERY.replace("\n    ", "\n"))
    url, limit = stack.redis_server.url, ["--time-limit", "600"]
    worker = stack.worker(
        command=[programs / "celery", "-A", "tasks", "worker", "-P", pool, "-c", "4", *limit],
        BROKER_URL=url,
        WATCHDOG_MODE="self-exit",
    )
    eventually(lambda: worker.consumer("celery")["concurrency"] == 4)
    with Celery(broker=url) as producer:
        producer.send_task(f"tasks.{task}", [LONGER_THAN_FROZEN_S])
    eventually(lambda: worker.consumer("celery").get("in_flight") == 1)
    while not (stack.folder / "done").exists():
        assert get(worker.url, 30)[0] == 200
    eventually(lambda: worker.consumer("celery").get("in_flight") == 0)
    eventually(lambda: worker.ready)
    assert "is down" not in worker.log


def test_an_import_of_ours_does_not_break_a_gevent_app_that_imports_the_same(stack, app):
    """gevent raises `LoopExit` in an idle main thread that waits for another thread's import."""
    source = """
    from gevent import monkey
    monkey.patch_all()
    import socket, sys
    from stalldog_agent.loop import watch

    sleep = monkey.get_original("time", "sleep")
    slowed = lambda event, it: event == "exec" and "resolver/thread" in it[0].co_filename
    sys.addaudithook(lambda event, it: slowed(event, it) and sleep(1))
    watch("store", fetch_every=None)
    sleep(0.5)
    socket.getaddrinfo("localhost", 80)
    """
    assert app(source, wait=False, REDIS_URL=stack.redis_server.url).wait() == 0


CHATTER = "while True: logging.error('.')"


def test_drill_36_with_its_output_unread_it_stays_unhealthy_and_leaves(stack, app):
    worker = app(UNREAD_OUTPUT, ORDERED_LOOP, TIMEOUT="0.1s", WATCHDOG_MODE="self-exit")
    give_job(stack, CHATTER)
    eventually(lambda: get(worker.url)[0] == 503)
    statuses = set()
    eventually(lambda: statuses.add(get(worker.url)[0]) or not worker.alive)
    assert worker.exit_code == 75
    assert 200 not in statuses


def test_drill_36_a_stack_dump_that_nobody_reads_does_not_keep_a_gil_holder(stack, app):
    worker = app(UNREAD_OUTPUT, ORDERED_LOOP, WATCHDOG_MODE="self-exit")
    give_job(stack, f"os.write(2, b'.' * 4096); {HOLD.format(3600)}")
    assert worker.wait() == 1


@on_one_python
def test_drill_36_a_line_of_ours_that_nobody_reads_keeps_no_app_from_ending(stack, app):
    source = """
    os.write(2, b"." * 4096)
    from stalldog_agent.loop import watch
    watch("store", fetch_every=None)
    """
    assert app(UNREAD_OUTPUT, source, wait=False, DATABASE_URL="mysql://db").wait() == 0


def test_a_killed_helper_comes_back_and_none_outlives_the_app(stack, app):
    worker = app(ORDERED_LOOP)
    first = helper_of(worker.pid)
    os.kill(first, signal.SIGKILL)
    second = eventually(lambda: {helper_of(worker.pid)} - {first, None}).pop()
    eventually(lambda: worker.ready)

    give_job(stack, "if not os.fork(): Path('child').write_text(str(os.getpid())); time.sleep(60)")
    child = stack.folder / "child"
    stack.callback(os.kill, int(eventually(lambda: child.exists() and child.read_text())), 9)
    worker.signal(signal.SIGKILL)
    eventually(lambda: not is_running(second))
    socket.create_server(("127.0.0.1", worker.port)).close()
