"""What a worker process says about itself, and when it leaves."""

import json
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.net import get
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout


def test_the_document_is_the_contract_and_last_job_taken_is_this_processs_own(stack):
    parked, working = stack.workers(2, DATABASE_URL=stack.database_url, WATCHDOG_SERVICE="edits")
    parked.park()
    eventually(lambda: parked.consumer()["fetch_silence_s"] > 1)
    stack.enqueue_edits(3)
    stack.all_edits_arrive()

    status, body = get(working.url)
    document = json.loads(body)
    assert (status, document["contract"], document["status"]) == (200, 1, "healthy")
    replica = {"id": "worker-2", "service": "edits", "phase": "running", "mode": "alert-only"}
    assert replica.items() <= document["replica"].items()
    redis = f"127.0.0.1:{stack.redis_server.port}/0"
    assert document["replica"]["listens"] == {"namespace": "stalldog", "url": None, "redis": redis}
    assert document["replica"]["watchdog_id"] is None
    assert set(document["shared"]["dependencies"]) == {"redis", "postgres"}
    assert working.consumer()["jobs_taken"] == 3
    assert working.consumer()["last_job_taken_at"].endswith("Z")

    eventually(lambda: get(parked.url)[0] == 503)
    assert get(f"{parked.url}/live") == (200, '{"live":true,"phase":"running"}')
    assert parked.health["local"]["reason"] == "fetch_parked"
    assert parked.health["shared"]["ok"]
    assert parked.consumer()["last_job_taken_at"] is None
    checks = [stack.cli(program="stalldog-health", HEALTH_PORT=it.port) for it in (working, parked)]
    assert [check.returncode for check in checks] == [0, 1]


def test_metrics_are_prometheus_text(stack):
    worker = stack.worker(REPLICA_ID='odd "name"\\')
    stack.enqueue("wait")
    eventually(lambda: stack.journal("end"))

    text = get(worker.url.replace("health", "metrics"))[1]
    samples = {
        (sample.name, sample.labels.get("queue")): sample
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["stalldog_worker_jobs_taken_total", "store"].value == 1
    assert samples["stalldog_worker_fetch_every_seconds", "other"].value == 1
    assert samples["stalldog_worker_healthy", None].labels["replica"] == 'odd "name"\\'
    assert ("stalldog_worker_last_job_taken_age_seconds", "other") not in samples


def test_the_wait_list_counts_due_jobs_and_does_not_age_a_delayed_one_from_its_creation(stack):
    (stack.folder / "born-parked").touch()
    stack.enqueue("wait", priority=3)
    stack.enqueue("wait", delay=3_600_000)
    now_ms = stack.redis.time()[0] * 1000
    stack.enqueue("wait", timestamp=now_ms - 3_600_000, delay=3_500_000)
    stack.redis.hset("bull:store:1", "opts", '{"backoff":{"delay":9000000},"priority":3}')
    stack.redis.hset("bull:store:1", "timestamp", now_ms - 150_000)
    worker = stack.worker()

    wait_list = worker.health["shared"]["wait_lists"][0]
    assert wait_list["waiting"] == 2
    assert 150 <= wait_list["oldest_age_s"] < 250


def test_with_no_watchdog_a_parked_process_dumps_its_stacks_and_exits_75(stack):
    began = datetime.now(UTC)
    worker = stack.worker(WATCHDOG_MODE="self-exit", WATCHDOG_STOP_GRACE="60s", TZ="IST-5:30")
    healthy = stack.enqueue("wait", {"until": "go"}, "other")
    eventually(lambda: stack.journal("start"))
    worker.signal(signal.SIGWINCH)

    eventually(lambda: worker.health["replica"]["phase"] == "draining")
    (stack.folder / "go").touch()
    assert worker.wait() == 75
    assert stack.state(healthy, "other") == "completed"
    said = re.search(r"(?m)^(.*) ERROR +exiting with no watchdog to ask \(fetch_parked", worker.log)
    assert datetime.fromisoformat(said[1]).utcoffset() == timedelta(hours=5, minutes=30)
    assert began <= datetime.fromisoformat(said[1]) <= datetime.now(UTC)
    assert "(most recent call first)" in worker.log


def test_a_blocked_event_loop_still_answers_and_leaves_by_the_deadline(stack):
    worker = stack.worker(WATCHDOG_MODE="self-exit", WATCHDOG_STOP_GRACE="3s")
    job_id = stack.enqueue("block_the_loop")
    eventually(lambda: worker.health["replica"]["phase"] == "draining")

    assert worker.wait() == 75
    assert "in block_the_loop" in worker.log
    assert (stack.state(job_id), stack.job(job_id)["stc"]) == ("wait", "1")


@pytest.mark.parametrize("mode", ["alert-only", "restart"])
def test_it_never_leaves_in_a_mode_that_does_not_say_so(stack, mode):
    worker = stack.worker(WATCHDOG_MODE=mode)
    worker.park()
    eventually(lambda: get(worker.url)[0] == 503)
    stack.enqueue("hold_the_gil", {"s": 5})
    worker.unpark()
    eventually(lambda: stack.journal("end") or not worker.alive)
    assert worker.alive


@pytest.mark.parametrize("fault", ["redis down", "redis black-holed", "postgres down"])
def test_a_shared_fault_never_makes_it_leave(stack, fault):
    proxy, url = stack.proxy(stack.redis_server.url, stack.redis_server.port)
    worker = stack.worker(WATCHDOG_MODE="self-exit", REDIS_URL=url, DATABASE_URL=stack.database_url)
    server = stack.postgres_server if fault == "postgres down" else stack.redis_server
    eventually(lambda: worker.health["shared"]["ok"])  # False until each first probe has ended.
    if fault == "redis black-holed":
        proxy.swallowing = True
    else:
        server.stop()

    eventually(lambda: not worker.health["shared"]["ok"])
    throughout(LONGER_THAN_A_STALL_S, lambda: get(worker.url)[0] == 200 and not worker.ready)
    proxy.restore()
    if server.process is None:
        server.start()
    stack.enqueue_edits(3)
    stack.all_edits_arrive()
    assert worker.alive


def test_importing_the_library_loads_no_client_that_is_not_in_use():
    program = "import sys; from stalldog_worker import App, Job; App(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"docker", "typer", "bullmq", "psycopg", "stalldog"}.isdisjoint(loaded)
