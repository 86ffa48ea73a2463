"""It brings nothing, borrows what the app has, and stops no app over a variable of the app's."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import psycopg
import pytest

from support.adapters import DOCS, ORDERED_LOOP, give_job, park
from support.marks import on_one_python
from support.net import get, reserve_port
from support.processes import helper_of
from support.stack import APPS
from support.waiting import eventually

ROOT = DOCS.parent


def dependencies(worker):
    return worker.health["shared"]["dependencies"]


def test_the_tables_of_cases_hold_on_this_python(programs):
    options = ["-q", "--noconftest", "-c", "/dev/null", "-p", "no:cacheprovider"]
    command = [programs / "pytest", *options, ROOT / "tests/agent/test_cases.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_with_the_standard_library_alone_it_says_what_it_lacks_and_heals(stack, app):
    worker = app(
        ORDERED_LOOP,
        flags=["-S"],
        PYTHONPATH=f"{APPS}:{ROOT / 'worker/agent'}",
        REDIS_URL="redis://127.0.0.1:1",
        DATABASE_URL="postgresql://127.0.0.1:1/shop",
        WATCHDOG_MODE="self-exit",
    )
    assert dependencies(worker) == {}
    assert "stalldog_worker_healthy" in get(worker.url.replace("health", "metrics"))[1]
    park(stack, worker.pid)
    assert worker.wait() == 75
    assert worker.log.count("going on without Redis: redis-py 4 or later") == 1
    assert worker.log.count("going on without a probe of Postgres: neither psycopg") == 1


@on_one_python
@pytest.mark.parametrize(
    "variables",
    [
        {"DATABASE_URL": "mysql://shop:hunter2@db/shop", "REDIS_URL": "redis-cluster://db"},
        {"DATABASE_URL_FILE": "/nowhere", "REDIS_URL": "redis://127.0.0.1:1?retry=1&pool=5"},
        {"DATABASE_URL": "postgres://a:\udcff@db/shop", "REDIS_URL": "redis://:\udcff@db"},
    ],
)
def test_variables_that_it_cannot_use_get_one_line_each(stack, app, variables):
    worker = app(ORDERED_LOOP, **variables)
    give_job(stack, "pass")
    assert worker.health["local"]["problems"] == []
    assert dependencies(worker) == {}
    eventually(lambda: worker.log.count("going on without") == 2)
    assert len(worker.log.splitlines()) == 2
    assert "hunter2" not in worker.log


@on_one_python
def test_it_leaves_the_app_its_health_port(stack, app):
    port, ours = reserve_port(), reserve_port()
    with socket.create_server(("127.0.0.1", port)):
        worker = app(ORDERED_LOOP, wait=False, HEALTH_PORT=port)
        give_job(stack, "pass")
        eventually(lambda: "set WATCHDOG_HEALTH_PORT to a free port" in worker.log)
        app(ORDERED_LOOP, wait=False, HEALTH_PORT=port, WATCHDOG_HEALTH_PORT=ours)
        eventually(lambda: get(f"http://127.0.0.1:{ours}/health")[0] == 200)
    check = stack.cli(program="stalldog-health", HEALTH_PORT=port, WATCHDOG_HEALTH_PORT=ours)
    assert check.returncode == 0


def test_it_probes_postgres_with_the_apps_driver(stack, app):
    proxy, url = stack.proxy(stack.database_url, stack.postgres_server.port)
    with psycopg.connect(stack.database_url) as migration:
        migration.execute("CREATE TABLE edits ()")
        migration.commit()
        django = url.replace("postgresql:", "postgis:") + "?conn_max_age=60"
        worker = app(ORDERED_LOOP, DATABASE_URL=django)
        assert dependencies(worker)["postgres"]["sees_locks"]

        migration.execute("LOCK edits")
        driver = "try: import psycopg\nexcept ImportError: import psycopg2 as psycopg\n"
        give_job(
            stack,
            f"{driver}psycopg.connect({stack.database_url!r}).cursor().execute('TABLE edits')",
        )
        lock = eventually(lambda: dependencies(worker)["postgres"]["lock"])
        assert (lock["holder_pid"], lock["certain"]) == (migration.info.backend_pid, True)

    proxy.swallowing = True
    eventually(lambda: not dependencies(worker)["postgres"]["ok"])
    proxy.swallowing = False
    eventually(lambda: dependencies(worker)["postgres"]["ok"])

    mistaken = app(ORDERED_LOOP, name="other", DATABASE_URL=stack.database_url + "_typo")
    (problem,) = eventually(lambda: mistaken.health["local"]["problems"])
    assert "does not exist" in problem["error"]
    assert dependencies(mistaken) == {}


def test_it_imports_on_the_apps_thread_and_so_never_beside_it(stack, app):
    """Of two threads that import psycopg at once, one gets an ImportError."""
    source = """
    import sys, threading, time
    from stalldog_agent.loop import watch

    def note(event, arguments):
        if event == "import" and threading.get_ident() != threading.main_thread().ident:
            print("imported aside:", arguments[0], flush=True)

    sys.addaudithook(note)
    loop = watch("store", fetch_every=None, timeout="1m")
    time.sleep(600)
    """
    urls = {"REDIS_URL": stack.redis_server.url, "DATABASE_URL": stack.database_url}
    worker = app(source, WATCHDOG_URL="127.0.0.1:1", WATCHDOG_MODE="self-exit", **urls)
    eventually(lambda: worker.health["local"]["problems"])
    assert eventually(worker.consumer)["no_signal"].startswith("its fetch_every is None; ")
    assert worker.consumer()["limits_every_job"]
    assert re.findall("imported aside: (.*)", worker.log) == []


@on_one_python
def test_it_works_from_a_zip(stack, app):
    archive = shutil.make_archive(stack.folder / "agent", "zip", ROOT / "worker/agent")
    worker = app(ORDERED_LOOP, PYTHONPATH=f"{archive}:{APPS}", REDIS_URL=stack.redis_server.url)
    assert dependencies(worker)["redis"]["ok"]
    assert archive.encode() in Path(f"/proc/{helper_of(worker.pid)}/cmdline").read_bytes()


@on_one_python
def test_an_app_that_closes_our_files_keeps_its_own_and_is_still_seen(stack, app):
    worker = app(ORDERED_LOOP)
    give_job(stack, "os.closerange(3, 256); os.files = [open(f'file-{n}', 'w') for n in range(20)]")
    eventually(lambda: "the app has closed the agent's files" in worker.log)
    give_job(stack, "[print('whole', file=file, flush=True) for file in os.files]")
    eventually((stack.folder / "done").exists)
    assert {path.read_text() for path in stack.folder.glob("file-*")} == {"whole\n"}
    eventually(lambda: worker.ready)


@on_one_python
def test_a_child_that_imports_the_app_anew_is_no_worker_and_a_daemon_is(stack, app):
    source = """
    import multiprocessing, os, time
    from stalldog_agent.loop import watch

    loop = watch("store", fetch_every="1s")

    if __name__ == "__main__":
        child = multiprocessing.get_context("spawn").Process(target=time.sleep, args=[0.5])
        child.start(), child.join()
        if os.fork():
            os._exit(0)
        while not os.path.exists("go"):
            time.sleep(0.05)
        while os.path.exists("go"):
            loop.fetched()
            time.sleep(0.05)
    """
    worker = app(source, wait=False)
    assert worker.wait() == 0
    eventually(lambda: not worker.health)
    (stack.folder / "go").touch()
    stack.callback((stack.folder / "go").unlink)
    eventually(lambda: worker.ready)
    assert worker.log == ""
