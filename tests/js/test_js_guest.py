"""The package is a guest: what it cannot use, it reports once and does without."""

import json
import re

import pytest

from support.javascript import LOOP_APP, problems, program, replica
from support.net import get, reserve_port
from support.waiting import eventually, throughout


def test_variables_of_the_apps_get_one_warning_each_and_no_password_is_shown(stack):
    port = reserve_port()
    apps = {"REDIS_URL": "memcached://:hunter2@cache", "HEALTH_PORT": "http", "REPLICA_ID": "a\tb"}
    ours = {"WATCHDOG_HEALTH_PORT": port, "WATCHDOG_URL": "http://me:hunter2@127.0.0.1"}
    check = {"CHECK_ERROR": "no luck with host=db password=hunter2"}
    worker = stack.start("worker", [program("node"), LOOP_APP], **apps, **ours, **check)
    url = f"http://127.0.0.1:{port}/health"
    eventually(lambda: "password=***" in get(url)[1])

    status, body = get(url)
    (problem,) = json.loads(body)["local"]["problems"]
    assert status == 200
    assert problem["error"].startswith("WATCHDOG_URL: cannot use")
    assert re.findall(r"going on without (\w+)", worker.log) == ["REPLICA_ID", "REDIS_URL"]
    assert "hunter2" not in body + worker.log


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_with_its_port_taken_the_app_works_on(stack, runtime):
    worker = replica(stack, runtime, wait=False, HEALTH_PORT=stack.inbox.port)
    job = stack.enqueue("wait")
    eventually(lambda: stack.state(job) == "completed" or not worker.alive)
    assert worker.alive
    assert worker.log.count("set WATCHDOG_HEALTH_PORT to a free port") == 1


def test_a_worker_whose_redis_it_cannot_probe_works_on_and_is_not_healed_for_an_outage(stack):
    variables = {"FIRST_QUEUE_URL": stack.redis_server.url, "WATCHDOG_MODE": "self-exit"}
    sentinels = f"redis+sentinel://127.0.0.1:{reserve_port()}/jobs"
    worker = replica(stack, REDIS_URL=sentinels, WATCHDOG_STALL_AFTER="0.5s", **variables)
    job = stack.enqueue("wait")
    eventually(lambda: stack.state(job) == "completed")
    assert "a parked BullMQ worker is not found" in problems(worker)["the probe of redis"]

    stack.redis_server.stop()
    throughout(3, lambda: worker.health["local"]["ok"])
