"""Nothing that the app does can block the agent, and a frozen process still has no voice."""

import os
import signal
import socket

import pytest
from celery import Celery

from support.adapters import ORDERED_LOOP, UNREAD_OUTPUT, give_job, helper_of, is_running, park
from support.net import get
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


def test_the_helper_does_not_speak_for_a_stopped_process(stack, app):
    worker = app(ORDERED_LOOP, TIMEOUT="1h", WATCHDOG_MODE="self-exit")
    give_job(stack, "time.sleep(3600)")
    worker.signal(signal.SIGSTOP)
    eventually(lambda: get(worker.url, 1)[0] is None)
    throughout(LONGER_THAN_FROZEN_S - 1, lambda: get(worker.url, 1)[0] is None)
    worker.signal(signal.SIGCONT)
    eventually(lambda: get(worker.url)[0] == 200)


def test_a_job_with_no_limit_that_holds_the_gil_silences_the_process(stack, app):
    worker = app(ORDERED_LOOP)
    give_job(stack, HOLD.format(3600))
    throughout(2, lambda: get(worker.url, 1.5)[0] is None)
    assert worker.alive


CELERY = """
    import ctypes, os, time
    from celery import Celery
    from stalldog_agent.celery import watch

    app = watch(Celery("tasks", broker=os.environ["BROKER_URL"]))

    @app.task(time_limit=600)
    def holds_the_gil(seconds):
        ctypes.PyDLL(None).sleep(seconds)
        open("done", "w").close()

    @app.task
    def holds_up_greenlets(seconds):
        ctypes.CDLL(None).sleep(seconds)
        open("done", "w").close()
"""


@pytest.mark.parametrize(
    ("pool", "task"), [("gevent", "holds_up_greenlets"), ("threads", "holds_the_gil")]
)
def test_drill_33_a_celery_task_that_blocks_its_pool_runs_to_its_end(stack, programs, pool, task):
    (stack.folder / "tasks.py").write_text(CELERY.replace("\n    ", "\n"))
    url = stack.redis_server.url
    worker = stack.worker(
        command=[programs / "celery", "-A", "tasks", "worker", "-P", pool, "-c", "4"],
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


def test_where_no_helper_can_start_it_serves_the_port_itself(stack, app):
    bundled = "import sys; sys.executable = sys.base_exec_prefix = '/nowhere/app'\n"
    worker = app(bundled, ORDERED_LOOP, WATCHDOG_MODE="self-exit")
    assert helper_of(worker.pid) is None
    park(stack, worker.pid)
    assert worker.wait() == 75
    assert worker.log.count("cannot run its helper process") == 1
