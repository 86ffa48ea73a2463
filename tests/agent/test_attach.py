"""`watchdog agent`, and PYTHONPATH: the agent in an app that has not asked for it."""

import json
import os
import shutil
import stat

import pytest

from stalldog.cli import agent
from support.adapters import PYTHONS
from support.processes import helper_of
from support.stock_app import TASKS, StockApp, is_open
from support.waiting import eventually

NO_WORKER = """
import importlib.util, json, os, sys, threading
import celery.apps.worker, redis, rq, sitecustomize, tasks

tasks.task.delay("pass")
rq.Worker(["default"], connection=redis.Redis.from_url(os.environ["BROKER"]))
print(json.dumps({
    "ours": [name for name in sys.modules if name.startswith("stalldog")],
    "threads": len(os.listdir("/proc/self/task")),
    "own": sitecustomize.OWN,
    "variable": os.environ["PYTHONPATH"],
}))
"""


@pytest.fixture
def app(stack):
    return StockApp(stack)


def our_lines(process):
    return [line for line in process.log.splitlines() if "stalldog" in line]


@pytest.mark.parametrize("version", PYTHONS)
def test_it_sleeps_where_no_worker_starts_and_keeps_the_apps_sitecustomize(stack, version):
    app = StockApp(stack, version)
    (stack.folder / "sitecustomize.py").write_text("OWN = True")
    producer = app.start([app.python, "-W", "ignore", "-c", NO_WORKER])
    assert producer.wait() == 0
    found = json.loads(producer.log)
    assert found == {"ours": [], "threads": 1, "own": True, "variable": app.variables["PYTHONPATH"]}


def test_an_error_of_the_apps_sitecustomize_is_still_shown(app):
    (app.folder / "sitecustomize.py").write_text("import no_such_module")
    program = app.start([app.python, "-c", "print('ran')"])
    assert program.wait() == 0
    assert "No module named 'no_such_module'" in program.log
    assert program.log.endswith("ran\n")


def test_drill_42_with_no_watchdog_it_only_watches_and_leaves_the_apps_variables_alone(stack, app):
    apps_own = {
        "HEALTH_PORT": app.port + 3,
        "HEALTH_HOST": "no such host",
        "REPLICA_ID": "the-apps",
        "REDIS_URL": "redis://127.0.0.1:1",
        "DATABASE_URL": "postgres://127.0.0.1:1/app",
    }
    command = [*app.celery_worker, "--concurrency", 2, "--beat", "--max-tasks-per-child", 1]
    worker = app.start(command, WATCHDOG_URL=f"http://127.0.0.1:{app.port + 2}", **apps_own)
    assert app.works("celery")
    assert app.works("celery")
    eventually(lambda: app.health()["local"]["consumers"][0]["jobs_taken"] == 2)
    health = eventually(lambda: (it := app.health())["shared"]["ok"] and it)
    assert health["status"] == "healthy"
    assert health["replica"]["attached"]
    assert health["replica"]["id"] == os.uname().nodename
    assert {name: it["ok"] for name, it in health["shared"]["dependencies"].items()} == {
        "redis": True
    }
    assert health["replica"]["neighbours"] == [], "neither beat nor a pool child has a port"
    assert not is_open(app.port + 1)
    assert not is_open(app.port + 3)
    assert worker.stop() == 0
    assert stack.redis.keys("stalldog*") == []


def test_a_pool_forks_before_most_of_the_agent_is_loaded(app):
    """Each child would have a copy of it."""
    app.start([*app.celery_worker, "--concurrency", 1])
    loaded = app.folder / "loaded"
    code = f"import sys; open({str(loaded)!r}, 'w').write(' '.join(sys.modules))"
    eventually(app.send("celery", code).exists)
    modules = loaded.read_text().split()
    assert "stalldog_agent.monitor.stack_server" in modules
    assert "stalldog_agent.contract" not in modules


def test_a_full_redis_is_an_outage_though_it_writes_nothing(stack, app):
    app.start([*app.celery_worker, "--pool", "solo"])
    assert app.works("celery")
    eventually(lambda: not stack.redis.exists("unacked"))  # Celery dies of an ack that is refused.
    stack.redis.config_set("maxmemory", 1)
    error = eventually(lambda: app.health()["shared"]["dependencies"].get("redis", {}).get("error"))
    assert "maxmemory" in error


def test_a_dead_connection_of_the_probes_own_is_no_outage(app):
    worker = app.start([*app.celery_worker, "--concurrency", 1], WATCHDOG_MODE="self-exit")
    assert app.works("celery")
    eventually(lambda: app.health()["shared"]["ok"])
    app.proxy.park_all()
    assert worker.wait() == 75
    assert "is down" not in worker.log


def test_a_redis_user_with_no_right_to_our_keys_is_no_problem(stack, app):
    stack.redis.execute_command("ACL", "SETUSER", "default", "resetkeys", "~rq:*")
    worker = app.start(app.rq_worker)
    assert app.works("rq")
    eventually(lambda: app.health()["shared"]["ok"])
    assert app.health()["local"]["problems"] == []
    assert our_lines(worker) == []


def test_the_heartbeat_is_opt_in(stack, app):
    app.start(app.rq_worker, WATCHDOG_RESCUE="true")
    eventually(lambda: stack.redis.zcard("stalldog:v1:leases") == 1)


def remove_the_release(app):
    shutil.rmtree(app.agent / "releases")


def break_a_module(app):
    (module,) = app.agent.glob("releases/*/python/stalldog_agent/monitor/meter.py")
    module.write_text("from a later release import")


def set_a_bad_value(app):
    app.variables["WATCHDOG_STALL_AFTER"] = "soon"


@pytest.mark.parametrize(
    ("library", "damage", "said"),
    [
        ("rq", remove_the_release, "No module named '_stalldog_marks'"),
        ("rq", break_a_module, "SyntaxError"),
        ("rq", set_a_bad_value, "WATCHDOG_STALL_AFTER"),
        ("celery", set_a_bad_value, "WATCHDOG_STALL_AFTER"),
    ],
)
def test_drill_42_an_error_of_ours_is_one_line_and_the_app_works(app, library, damage, said):
    damage(app)
    worker = app.start(app.rq_worker if library == "rq" else [*app.celery_worker, "-c", 1])
    assert app.works(library)
    # From within a job: RQ itself may hang on a stop that comes just as it sends a fetch.
    done = app.send(library, f"import os, time; os.kill({worker.pid}, 15); time.sleep(0.5)")
    assert worker.wait() == 0
    assert done.exists()
    (line,) = our_lines(worker)
    assert said in line
    assert "Traceback" not in worker.log


def test_an_app_that_calls_watch_too_is_watched_once_and_as_it_asked(app):
    call = "import stalldog_agent.celery as it; it.watch(app, depends_on={'api': lambda: None})"
    (app.folder / "tasks.py").write_text(f"{TASKS}\n{call}")
    app.start([*app.celery_worker, "--pool", "solo"])
    assert app.works("celery")
    eventually(lambda: "api" in app.health()["shared"]["dependencies"])
    health = app.health()
    assert len(health["local"]["consumers"]) == 1
    assert not health["replica"]["attached"]
    assert not is_open(app.port + 1)


@pytest.mark.parametrize("library", ["rq", "celery"])
def test_a_job_with_no_limit_is_not_cut_for_holding_the_gil(stack, app, library):
    in_process = {"rq": ["-w", "rq.SimpleWorker"], "celery": ["--pool", "threads"]}[library]
    command = app.rq_worker if library == "rq" else app.celery_worker
    worker = app.start([*command, *in_process], WATCHDOG_MODE="self-exit")
    eventually(lambda: app.health().get("replica", {}).get("phase") == "running")
    done = app.send(library, "import ctypes; ctypes.PyDLL(None).sleep(7)", job_timeout=-1)
    eventually(lambda: done.exists() or not worker.alive)
    assert worker.alive


def test_a_new_release_is_written_beside_a_running_worker(app, monkeypatch):
    worker = app.start(app.rq_worker)
    boot_id = eventually(app.health)["replica"]["boot_id"]
    before = {path: path.stat().st_ino for path in app.agent.rglob("*") if path.is_file()}
    agent.write_agent(app.agent)
    assert {path: path.stat().st_ino for path in before} == before

    files = dict(agent._files()) | {"python/stalldog_agent/helper/main.py": b"raise SystemExit"}
    monkeypatch.setattr(agent, "_files", files.items)
    agent.write_agent(app.agent)
    assert len(list(app.agent.glob("releases/*"))) == 2
    os.kill(first := helper_of(worker.pid), 9)
    eventually(lambda: helper_of(worker.pid) not in (None, first))
    assert eventually(app.health)["replica"]["boot_id"] == boot_id
    assert app.works("rq")


def test_the_command_writes_for_any_user_and_says_what_to_set(stack):
    umask = os.umask(0o077)
    try:
        done = stack.cli("agent", "new/agent")
    finally:
        os.umask(umask)
    folder = stack.folder / "new/agent"
    assert done.stdout.splitlines()[:2] == [
        f"PYTHONPATH={folder}/python",
        f"NODE_OPTIONS=--require {folder}/node/attach.cjs",
    ]
    assert all(path.stat().st_mode & stat.S_IROTH for path in folder.parent.rglob("*"))
    assert [path.name for path in (folder / "python").iterdir()] == ["sitecustomize.py"]

    done = stack.cli("agent", folder / "node/attach.cjs")
    assert done.returncode == 1
    assert done.stderr.endswith("attach.cjs: Not a directory\n")
