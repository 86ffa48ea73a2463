"""It brings nothing, borrows what the app has, and stops no app over a variable of the app's."""

import socket
import subprocess

import psycopg
import pytest

from support.adapters import DOCS, ORDERED_LOOP, give_job, park
from support.net import get, reserve_port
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


@pytest.mark.parametrize(
    "variables",
    [
        {"DATABASE_URL": "mysql://shop:hunter2@db/shop", "REDIS_URL": "redis-cluster://db"},
        {"DATABASE_URL_FILE": "/nowhere", "REDIS_URL": "redis://127.0.0.1:1?pool=5"},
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
