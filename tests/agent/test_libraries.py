"""The pages' examples on old and new libraries, under the real watchdog."""

import shlex
import shutil
from pathlib import Path

import pytest
from celery import Celery

from support.adapters import DOCS, FetchProxy, app_bin, example
from support.engine import run
from support.net import reserve_port
from support.waiting import eventually


def heal_a_parked_worker(stack, programs, heading, *, database, unset="NOTHING"):
    proxy = stack.closing(FetchProxy(stack.redis_server.port))
    broker = f"redis://127.0.0.1:{proxy.port}/{database}"
    program, *words = example(heading, stack.folder, BROKER_URL=broker)
    command = ["env", "-u", "REDIS_URL", "-u", unset, str(programs / Path(program).name), *words]
    watchdog = stack.watchdog(
        *("--spawn", shlex.join(command), "--replicas", 1, "--mode", "self-exit"),
        HEALTH_PORT=reserve_port(),
        BROKER_URL=broker,
    )
    eventually(lambda: watchdog.sees_well(1))
    proxy.parked_pid = watchdog.replicas["worker-1"].pid
    eventually(lambda: watchdog.heal_story == ["self-exit worker-1 cured"])
    assert stack.inbox.find("firing", "replica_stalled")[0]["reason"] == "fetch_parked"
    assert "ended with exit code 75" in watchdog.log
    assert "Traceback" not in watchdog.log
    return watchdog


@pytest.mark.parametrize(("heading", "version"), [("Celery", "3.15"), ("RQ", "3.9")])
def test_a_parked_worker_is_healed_on_a_grant_through_its_own_broker(stack, heading, version):
    heal_a_parked_worker(stack, app_bin(version), heading, database=0, unset="WATCHDOG_URL")


def test_beside_celery_5_3_it_adds_one_package_moves_none_and_heals(stack, tmp_path):
    home, source = tmp_path / "environment", tmp_path / "agent"
    shutil.copytree(DOCS.with_name("worker") / "agent", source)
    run(app_bin("3.9") / "python", "-m", "venv", "--without-pip", home)
    pip = [app_bin("3.9") / "python", "-m", "pip", "--python", home / "bin/python"]
    pins = DOCS.with_name("tests") / "agent/oldest.lock"
    run(*pip, "install", "--no-compile", "-c", pins, "celery[redis]==5.3.6", "redis==4.6.0")
    before = set(run(*pip, "list", "--format=freeze").stdout.split())
    run(*pip, "install", source)
    after = set(run(*pip, "list", "--format=freeze").stdout.split())
    assert [it.partition("==")[0] for it in after ^ before] == ["stalldog-agent"]
    assert not list(home.glob("lib/*/site-packages/stalldog_agent/**/*.so"))

    watchdog = heal_a_parked_worker(stack, home / "bin", "Celery", database=1)
    with Celery(broker=f"redis://127.0.0.1:{stack.redis_server.port}/1") as producer:
        producer.send_task("tasks.report", [0], queue="reports")
    eventually(lambda: watchdog.replicas["worker-1"].verdict == "working")
