"""`/stacks` names the line that each job stands on, and asking changes nothing for the job."""

import json
import os
import signal
import socket
import textwrap
from pathlib import Path

import pytest

from stalldog_agent.frames.listing import encode, listed, marked
from stalldog_agent.stacks import Frame, JobName, Stack
from support.adapters import ORDERED_LOOP, give_job
from support.marks import on_one_python
from support.net import get
from support.stack import APPS
from support.waiting import eventually

CPU = "the CPU, where it is running"


def stacks_of(worker):
    status, body = get(worker.url.replace("health", "stacks"), 10)
    assert status == 200
    return json.loads(body)["stacks"]


def place(stack):
    return next((it["function"] for it in stack["frames"] if it["own"]), None), stack["waits_on"]


def jobs_of(worker):
    return {job["name"]: place(it) for it in stacks_of(worker) for job in it["jobs"]}


def loops_of(worker):
    return [place(it) for it in stacks_of(worker) if it["role"] == "loop"]


def comes_to(expected, read):
    """With the difference shown, if it never does."""
    try:
        eventually(lambda: read() == expected, every_s=0.3)
    except AssertionError:
        assert read() == expected


@pytest.fixture
def peer():
    """It takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_threads_and_coroutines_are_followed_to_what_they_wait_on(stack, programs, peer):
    to_peer = f"a socket to 127.0.0.1:{peer}"
    expected = {
        "reads": ("reads", to_peer),
        "reads_with_a_timeout": ("reads_with_a_timeout", to_peer),
        "sleeps": ("sleeps", "a sleep"),
        "locks": ("locks", "a lock"),
        "waits": ("waits", "an event or a condition"),
        "gets": ("gets", "a queue"),
        "reads_a_pipe": ("reads_a_pipe", "a pipe"),
        "runs_a_program": ("runs_a_program", "a child process"),
        "submits": ("reads", to_peer),
        "runs_asyncio": ("streams", to_peer),
        "recurses": ("recurses", "a sleep"),
        "naps": ("naps", "a sleep"),
        "awaits_a_future": ("awaits_a_future", "a future"),
        "nests": ("streams", to_peer),
        "waits_for_tasks": ("naps", "a sleep"),
        "goes_to_a_thread": ("locks", "a lock"),
        "iterates": ("generates", "an event or a condition"),
        "blocks": ("blocks", "a sleep"),
    }
    command = [programs / "python", APPS / "stuck_app.py", *expected, "sleeps", "sleeps"]
    worker = stack.worker(command=command, REDIS_URL=None, PEER_PORT=peer)
    comes_to(expected, lambda: jobs_of(worker))
    comes_to([("main", "a sleep")], lambda: loops_of(worker))

    stacks = stacks_of(worker)
    (sleepers,) = [it for it in stacks if place(it)[0] == "sleeps"]
    assert (sleepers["count"], len(sleepers["jobs"])) == (3, 3)
    source = Path(sleepers["frames"][0]["file"]).read_text().splitlines()
    assert source[sleepers["frames"][0]["line"] - 1] == "    time.sleep(600)"
    assert max(len(it["frames"]) for it in stacks) == 40
    assert "hunter2" not in json.dumps(stacks)
    assert "stalldog_agent" not in json.dumps(stacks)

    (stack.folder / "block").touch()
    comes_to([("spins", CPU), ("main", "a sleep")], lambda: loops_of(worker))
    assert jobs_of(worker)["blocks"] == ("spins", CPU)


def test_greenlets_are_followed_too(stack, app, peer):
    source = f"""
    from gevent import monkey
    monkey.patch_all()
    import ctypes, gevent, os, socket, time
    from stalldog_agent.loop import watch

    def reads():
        socket.create_connection(("127.0.0.1", {peer})).recv(1)

    def blocks():
        while not os.path.exists("block"):
            time.sleep(0.05)
        ctypes.CDLL(None).sleep(600)

    def run(job):
        with loop.job(1, job.__name__):
            job()

    loop = watch("store", fetch_every=None, concurrency=2)
    gevent.joinall([gevent.spawn(run, job) for job in (reads, blocks)])
    """
    worker = app(source)
    expected = {
        "reads": ("reads", f"a socket to 127.0.0.1:{peer}"),
        "blocks": ("blocks", "a sleep"),
    }
    comes_to(expected, lambda: jobs_of(worker))
    (stack.folder / "block").touch()
    comes_to(("blocks", "a sleep"), lambda: loops_of(worker)[0])
    comes_to(expected, lambda: jobs_of(worker))


def test_the_helper_gets_the_stacks_of_a_process_whose_gil_is_held(stack, app):
    worker = app(ORDERED_LOOP, TIMEOUT="1h")
    (stack.folder / "holds.py").write_text(
        textwrap.dedent("""
        import ctypes, os, re, threading, time

        def sleeps():
            while not os.path.exists("asked"):
                assert ctypes.PyDLL(None).sleep(3) == 0, "a signal has cut it short"

        def idles():
            time.sleep(600)

        def matches():
            threading.Thread(target=idles).start()
            re.match("(a+)+b", "a" * 99)
        """)
    )
    give_job(stack, "import sys; sys.path.append('.'); import holds; holds.sleeps()")
    comes_to({"crunch": ("sleeps", "a sleep")}, lambda: jobs_of(worker))
    (stack.folder / "asked").touch()
    eventually((stack.folder / "done").exists)

    give_job(stack, "import holds; holds.matches()")
    comes_to({"crunch": ("matches", CPU)}, lambda: jobs_of(worker))
    comes_to([("matches", CPU)], lambda: loops_of(worker))
    (first,) = worker.health["local"]["jobs"]["listed"]
    assert (first["timeout_s"], first["own_timeout"]) == (3600, True)
    worker.signal(signal.SIGSTOP)
    stopped = "a signal to continue, since its process is stopped"
    comes_to([(None, stopped)], lambda: loops_of(worker))


@on_one_python
def test_an_idle_thread_is_not_blamed_for_a_holder_that_gets_little_cpu_time(stack, app):
    worker = app(ORDERED_LOOP, TIMEOUT="1h")
    (stack.folder / "holds.py").write_text(
        textwrap.dedent("""
        import os, re, subprocess, threading, time

        def idles():
            time.sleep(600)

        def matches():
            threading.Thread(target=idles).start()
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
            subprocess.Popen(["sh", "-c", "while [ ! -e asked ]; do :; done"])
            os.nice(19)
            open("starved", "w").close()
            re.match("(a+)+b", "a" * 99)
        """)
    )
    give_job(stack, "import sys; sys.path.append('.'); import holds; holds.matches()")
    eventually((stack.folder / "starved").exists)
    blamed = {function for _ in range(3) for function, _ in loops_of(worker)}
    (stack.folder / "asked").touch()
    assert blamed <= {"matches", None}
    comes_to([("matches", CPU)], lambda: loops_of(worker))


def test_threads_that_take_turns_with_the_gil_are_not_taken_for_a_hold(stack, app):
    """Their frames change all the time, so `faulthandler` would crash the process."""
    worker = app("""
    import os, sys, threading, time
    from stalldog_agent.loop import watch

    def spin():
        while not os.path.exists("go"):
            time.sleep(0.1)
        sys.setswitchinterval(0.02)
        while True:
            pass

    watch("store", fetch_every=None).fetched()
    for _ in range(60):
        threading.Thread(target=spin).start()
    """)
    eventually(lambda: any(it["count"] == 60 for it in stacks_of(worker)))
    (stack.folder / "go").touch()
    for _ in range(2):
        assert "while the GIL is held" not in json.dumps(stacks_of(worker))
    assert worker.alive


POOL = """
    import billiard, ctypes, glob, os, time
    from stalldog_agent.loop import watch
    from stalldog_agent.monitor.runners import Child

    def wait_for_our_thread():
        names = lambda: (open(it).read() for it in glob.glob("/proc/self/task/*/comm"))
        while not any(name.startswith("stalldog:") for name in names()):
            time.sleep(0.05)

    def sleeps():
        os._exit(ctypes.CDLL(None).sleep(600))

    def holds_the_gil():
        wait_for_our_thread()
        os._exit(ctypes.PyDLL(None).sleep(600))

    def begins_a_program():
        os.execvp("sleep", ["sleep", "600"])

    def replaces_our_files():
        wait_for_our_thread()
        own = os.open("own", os.O_CREAT | os.O_WRONLY)
        [os.dup2(own, number) for number in range(3, 64) if number != own]
        ctypes.PyDLL(None).sleep(600)

    jobs = [sleeps, holds_the_gil, begins_a_program, replaces_our_files]
    children = {it.__name__: billiard.get_context("fork").Process(target=it) for it in jobs}
    [child.start() for child in children.values()]
    meter = watch("store", fetch_every=None, concurrency=9)._meter
    for name, child in children.items():
        meter.job_taken(str(child.pid), name, runner=Child(child.pid))
    if not os.fork():
        time.sleep(0.5)
        print("threads of a plain fork:", len(os.listdir("/proc/self/task")), flush=True)
        os._exit(0)
    time.sleep(600)
"""


def test_a_pools_children_answer_and_none_is_disturbed(stack, app):
    worker = app(POOL)
    expected = {
        "sleeps": ("sleeps", "a sleep"),
        "holds_the_gil": ("holds_the_gil", "a sleep"),
        "begins_a_program": (None, "a sleep"),
        "replaces_our_files": (None, "a sleep"),
    }
    for _ in range(2):  # A child that a signal had woken or killed would be gone the second time.
        comes_to(expected, lambda: jobs_of(worker))
    assert (stack.folder / "own").read_text() == ""
    eventually(lambda: "threads of a plain fork: 1" in worker.log)

    pids = {job["name"]: int(job["id"]) for job in worker.health["local"]["jobs"]["listed"]}
    os.kill(pids["sleeps"], signal.SIGSTOP)
    eventually(lambda: "its process is stopped" in jobs_of(worker)["sleeps"][1])


@on_one_python
def test_it_answers_with_no_helper_too(stack, app):
    no_python = "import sys; sys.executable = sys.base_exec_prefix = '/nowhere/app'\n"
    worker = app(no_python, ORDERED_LOOP)
    give_job(stack, "time.sleep(600)")
    comes_to({"crunch": ("run", "a sleep")}, lambda: jobs_of(worker))


@pytest.mark.parametrize(
    ("outermost_first", "own"),
    [
        ("celery/app/trace.py superset/init.py celery/app/task.py superset/a.py psycopg/b.py", 2),
        ("rq/worker.py sentry_sdk/rq.py rq/job.py sentry_sdk/a.py netbox/a.py urllib3/b.py", 1),
        ("celery/app/trace.py celery/backends/redis.py sqlalchemy/a.py", 0),
        ("celery/app/trace.py /app/celery/tasks.py requests/api.py", 1),
        ("/usr/local/bin/celery celery/worker/loops.py kombu/hub.py", 0),
    ],
)
def test_an_installed_package_is_the_apps_if_it_has_the_handler(outermost_first, own):
    files = (str(Path("/env/site-packages", it)) for it in reversed(outermost_first.split()))
    (stack,) = marked([Stack("thread", tuple(Frame(it, 1, "f") for it in files))])
    assert sum(frame.own for frame in stack.frames) == own


def test_the_answer_is_bounded_and_keeps_the_loop_and_the_apps_line():
    def deep(line, role):
        library = (Frame("/é" * 500, line, "f" * 500),) * 200
        jobs = tuple(JobName("q" * 500, str(id) * 500, "n" * 500) for id in range(3))
        return Stack("thread", (*library, Frame("tasks.py", 23, "audit", True)), role, jobs=jobs)

    stacks = listed([*(deep(line, "job") for line in range(99)), deep(0, "loop")])
    assert len(encode(stacks)) < 200 * 1024
    assert [it.role for it in stacks[-2:]] == ["job", "loop"]
    assert {it.frames[-1].function for it in stacks} == {"audit"}
