"""Drill 41: each worker process at an address is a replica, and is healed alone."""

import contextlib
import os
import shlex
import signal

from support.managers import one_is_replaced
from support.processes import BIN, children, is_running
from support.stock_app import StockApp, is_open, web_server
from support.waiting import eventually

SUPERVISORD = """
[supervisord]
nodaemon=true
childlogdir=.
[program:web]
command={}
[program:worker]
command=sh worker
numprocs=2
process_name=worker-%(process_num)s
"""


def line(command):
    return shlex.join(map(str, command))


def test_under_supervisord_beside_a_web_server_that_has_the_first_port(stack):
    app = StockApp(stack)
    watchdog = app.watchdog("self-exit")
    worker = ["env", f"PYTHONPATH={app.variables.pop('PYTHONPATH')}", *app.rq_worker]
    wait = f"until [ -e go ]; do sleep 0.1; done; exec {line(worker)}"
    (stack.folder / "worker").write_text(wait)
    (stack.folder / "supervisord.conf").write_text(SUPERVISORD.format(line(web_server(app.port))))
    manager = app.start([BIN / "supervisord", "-c", "supervisord.conf"])
    stack.callback(manager.stop)
    eventually(lambda: is_open(app.port))
    (stack.folder / "go").touch()
    eventually(lambda: watchdog.sees_well(2))
    host, before = os.uname().nodename, set(children(manager.pid))
    assert set(watchdog.replicas) == {f"{host}:{app.port + 1}", f"{host}:{app.port + 2}"}

    one_is_replaced(app, watchdog, "rq")
    assert len(before - set(children(manager.pid))) == 1
    assert is_open(app.port)
    doctor = stack.cli("doctor", "--target", f"worker=http://127.0.0.1:{app.port}")
    assert doctor.stdout.count("of worker answers") == 2


def test_under_s6_beside_a_web_server(stack):
    app = StockApp(stack)
    watchdog = app.watchdog("self-exit")
    worker = ["env", f"PYTHONPATH={app.variables.pop('PYTHONPATH')}", *app.celery_worker, "-c", 1]
    for name, command in {"web": web_server(app.port + 3), "worker": worker}.items():
        (script := stack.folder / "services" / name / "run").parent.mkdir(parents=True)
        script.write_text(f"#!/bin/sh\necho started {name}\nexec {line(command)}")
        script.chmod(0o755)
    manager = app.start(["s6-svscan", "services"])
    stack.callback(manager.stop)
    one_is_replaced(app, watchdog, "celery", workers=1)
    assert manager.log.count("started worker") == 2
    assert manager.log.count("started web") == 1


def test_in_a_pool_of_rq(stack):
    app = StockApp(stack, "3.15")
    watchdog = app.watchdog("self-exit")
    pool = app.start([*app.rq, "worker-pool", "--num-workers", 2, *app.rq_options])
    stack.callback(pool.stop)
    one_is_replaced(app, watchdog, "rq")
    assert pool.alive


def test_under_celery_multi_which_starts_nothing_again(stack):
    app = StockApp(stack)
    watchdog = app.watchdog("self-exit")
    files = ["--pidfile=%n.pid", "--logfile=%n.log", f"--workdir={stack.folder}"]
    pids = lambda: {int(it.read_text() or 0) for it in stack.folder.glob("*.pid")} - {0}  # noqa: E731

    @stack.callback
    def end_the_daemons():
        for pid in filter(is_running, pids()):
            with contextlib.suppress(OSError):
                for each in (pid, *children(pid)):
                    os.kill(each, signal.SIGKILL)

    options = ["-A", "tasks", "-c", "1", "--without-mingle", "--without-gossip", *files]
    assert app.start([*app.celery, "multi", "start", "a", "b", *options]).wait() == 0
    eventually(lambda: watchdog.sees_well(2))
    before = pids()
    one_is_replaced(app, watchdog, "celery")
    assert pids() == before
    assert [len(children(pid)) for pid in before] == [2, 2], "a pool child and a helper"


def test_a_worker_that_would_replace_itself_heeds_a_stop_and_its_first_folder(stack):
    app = StockApp(stack)
    (stack.folder / "source").mkdir()
    command = [app.python, "-m", "celery", "--workdir", "source", *app.celery_worker[3:], "-c", 2]
    daemon = ["sh", "-c", f"{line(command)} & echo $! >pid"]
    app.start(daemon, WATCHDOG_MODE="self-exit").wait()
    pid = int((stack.folder / "pid").read_text())
    stack.callback(lambda: is_running(pid) and os.kill(pid, signal.SIGKILL))

    def replica():
        return app.health().get("replica", {})

    assert app.works("celery")
    first = replica()["boot_id"]
    app.proxy.park_one()
    eventually(lambda: replica().get("boot_id", first) != first)
    assert app.works("celery")

    done = app.send("celery", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)")
    eventually(lambda: app.health()["local"]["consumers"][0]["in_flight"])
    app.proxy.park_one()
    eventually(lambda: replica()["phase"] == "draining")
    os.kill(pid, signal.SIGTERM)
    (stack.folder / "source/go").touch()
    eventually(lambda: not is_running(pid))
    assert done.exists()
