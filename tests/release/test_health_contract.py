"""The same app answers on /health, /health/ready and /metrics as it did under the release."""

import json
import re
import signal

import pytest

from release.compare import changed_values, lost_fields, metric_fields
from release.polling import eventually
from release.versions import PROGRAMS
from support.net import get

VARYING = {
    *("boot_id", "uptime_s", "drain_left_s", "event_loop_blocked_s", "fetch_silence_s"),
    *("last_job_taken_at", "last_job_taken_age_s", "running_s", "oldest_age_s"),
    *("latency_ms", "last_down_age_s", "error"),
}


def answers(worker):
    status, body = get(worker.url)
    metrics = metric_fields(get(worker.url.replace("/health", "/metrics"))[1])
    assert len(metrics) > 5
    ready = get(worker.url + "/ready")[0]
    return {"status": status, "ready": ready, "health": json.loads(body), "metrics": metrics}


def assert_same(old, new):
    assert lost_fields(old, new) == []
    assert changed_values(old, new, but={*VARYING, "metrics"}) == []


def test_monitor_and_meter_report_the_same(stack, release, today):
    def observe(version):
        command = version.command("python", PROGRAMS / "released_monitor.py")
        variables = {"WATCHDOG_STALL_AFTER": "0.2s", "WATCHDOG_STOP_GRACE": "10m"}
        worker = stack.worker(command=command, wait=False, REDIS_URL=None, **variables)
        eventually(lambda: get(worker.url)[0] == 503 or not worker.alive)
        eventually(lambda: len(worker.health["shared"]["dependencies"]) == 2)
        said = {"overdue": answers(worker)}
        worker.signal(signal.SIGTERM)
        eventually(lambda: worker.health["replica"]["phase"] == "draining")
        said["draining"] = answers(worker)
        (stack.folder / "drained").touch()
        assert worker.wait() == 7
        (stack.folder / "drained").unlink()
        return said

    assert_same(observe(release), observe(today))


@pytest.mark.parametrize("kind", ["worker", "node"])
def test_a_replica_serves_the_same_health_and_metrics(stack, release, today, kind):
    def observe(version):
        stack.redis.flushall()
        variables = {"TIMEOUT": "0.1s", "WATCHDOG_STALL_AFTER": "3s" if kind == "node" else "1h"}
        worker = version.replica(stack, kind, **variables)
        # With every slot full, one job is left to wait.
        for _ in range(worker.consumer()["concurrency"] + 1):
            stack.enqueue("hold", {"in": "worker-1"})
        eventually(lambda: worker.consumer()["in_flight"] == worker.consumer()["concurrency"])
        eventually(lambda: waiting(worker) == 1)
        eventually(lambda: worker.consumer()["jobs_taken"] and not worker.consumer()["paused"])
        eventually(lambda: worker.consumer()["overdue"] or kind != "node")
        said = answers(worker)
        said["health"]["shared"]["wait_lists"].sort(key=lambda it: it["queue"])
        if kind == "node":
            said["api"] = json.loads(re.search("^api (.*)", worker.log, re.MULTILINE)[1])
            worker.signal(signal.SIGUSR2)
            eventually(lambda: worker.health["replica"]["phase"] == "draining")
        worker.kill()
        return said

    def waiting(worker):
        return sum(it["waiting"] for it in worker.health["shared"]["wait_lists"])

    assert_same(observe(release), observe(today))
