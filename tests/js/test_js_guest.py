"""The package is a guest: what it cannot use, it reports once and does without."""

import json
import re

import pytest

from support.javascript import LOOP_APP, problems, program, replica
from support.net import get, reserve_port
from support.waiting import eventually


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


def test_without_a_usable_url_it_learns_the_server_from_the_worker(stack):
    variables = {"FIRST_QUEUE_URL": stack.redis_server.url, "WATCHDOG_MODE": "self-exit"}
    sentinels = f"redis+sentinel://127.0.0.1:{reserve_port()}/jobs"
    worker = replica(stack, REDIS_URL=sentinels, **variables)
    job = stack.enqueue("wait")
    eventually(lambda: stack.state(job) == "completed")
    assert worker.consumer()["fetch_every_s"] == 1
    assert problems(worker) == {}
    assert stack.redis.zcard("stalldog:v1:leases") == 1

    stack.redis_server.stop()
    eventually(lambda: not worker.health["shared"]["dependencies"]["redis"]["ok"])
