"""A heal waits for the jobs that may yet finish, and names those that it cuts or strands."""

import json
import signal
import time

import pytest
from celery import Celery

from stalldog_agent.monitor.departure import Departure
from stalldog_agent.monitor.heartbeat import Heartbeat
from stalldog_agent.monitor.meter import Meter
from stalldog_agent.settings import DOCKER_STOP_GRACE_S, UNTIMED_JOB_GRACE_S, Settings
from support import javascript
from support.adapters import script
from support.net import get, reserve_port
from support.waiting import eventually, throughout

PAST_DOCKERS_GRACE_S = DOCKER_STOP_GRACE_S + 1


def resolved(stack, kind="replica_stalled"):
    (alert,) = eventually(lambda: stack.inbox.find("resolved", kind))
    return alert


def test_with_no_stop_grace_stated_a_self_exit_waits_for_a_healthy_job(stack):
    watchdog = stack.fleet("self-exit", replicas=1, postgres=False)
    job = stack.enqueue("wait", {"until": "go"}, "other")
    eventually(lambda: stack.journal("start"))
    watchdog.park("worker-1")
    eventually(lambda: watchdog.verdicts == {"worker-1": "draining"})
    throughout(PAST_DOCKERS_GRACE_S + 3, lambda: watchdog.verdicts == {"worker-1": "draining"})
    (stack.folder / "go").touch()

    assert "cut" not in resolved(stack)["text"], "it was in the last answer, and then finished"
    assert (stack.state(job, "other"), len(stack.journal("start"))) == ("completed", 1)
    assert watchdog.heal_story == ["self-exit worker-1 cured"]


def test_javascript_waits_too(stack):
    worker = javascript.replica(stack, FLAGS="parks", WATCHDOG_MODE="self-exit")
    job = stack.enqueue("wait", {"s": 2 * PAST_DOCKERS_GRACE_S})
    assert worker.wait() == 75
    assert stack.state(job) == "completed"


@pytest.mark.parametrize("kind", ["ours", "node"])
def test_a_stop_signal_ends_that_wait_in_time_to_hand_the_job_back(stack, kind):
    job = stack.enqueue("wait", {"s": 600})
    if kind == "node":
        worker = javascript.replica(stack, FLAGS="parks", WATCHDOG_MODE="self-exit")
        eventually(lambda: stack.journal("shutdown"))
    else:
        worker = stack.worker(WATCHDOG_MODE="self-exit")
        eventually(lambda: stack.journal("start"))
        worker.park()
    eventually(lambda: worker.health["replica"]["phase"] == "draining")
    assert worker.stop() == 75
    assert (stack.state(job), stack.job(job).get("stc")) == ("wait", None)


@pytest.mark.parametrize(
    ("timeout_s", "running_s", "drained_s", "waits"),
    [
        (None, 400, UNTIMED_JOB_GRACE_S - 5, True),
        (None, 400, UNTIMED_JOB_GRACE_S + 5, False),
        (3600, 400, UNTIMED_JOB_GRACE_S + 5, True),
        (60, 75, 20, False),
        (60, 1, UNTIMED_JOB_GRACE_S - 5, True),
        (60, 1, UNTIMED_JOB_GRACE_S + 5, False),  # Its loop has gone on taking jobs.
    ],
)
def test_the_wait_is_for_a_jobs_own_limit_or_five_minutes(timeout_s, running_s, drained_s, waits):
    settings, meter = Settings.from_environment({}), Meter("q", concurrency=1, fetch_every_s=1)
    departure = Departure(Heartbeat(settings), None, [meter], lambda: 10)
    meter.job_taken("1", "export", timeout_s).started_at -= running_s
    departure.set_deadline(DOCKER_STOP_GRACE_S)
    departure._unhurried_since = time.monotonic() - drained_s
    assert departure.worth_waiting() is waits


def test_a_job_whose_result_could_not_be_recorded_counts_as_cut(stack):
    proxy, url = stack.proxy(stack.redis_server.url, stack.redis_server.port)
    worker = stack.worker(REDIS_URL=url)
    job = stack.enqueue("wait", {"until": "go"})
    eventually(lambda: stack.journal("start"))
    proxy.swallowing = True
    (stack.folder / "go").touch()
    eventually(lambda: stack.journal("end"))
    worker.stop()
    assert f"this exit cuts or strands: job {job} of store" in worker.log


@pytest.mark.parametrize("mode", ["self-exit", "restart"])
def test_the_alert_and_the_incident_list_every_job_that_was_cut(stack, mode):
    flags = ["--stop-grace", "4s"]
    watchdog = stack.fleet(mode, *flags, replicas=1, postgres=False, CONCURRENCY=200)
    jobs = [{"name": "wait", "data": {"until": "go"}}] * 150
    ids = {job.id for job in stack.with_queue(lambda queue: queue.addBulk(jobs))}
    eventually(lambda: len(stack.journal("start")) == len(ids))
    watchdog.park("worker-1")

    alert = resolved(stack)
    assert "Jobs cut or stranded: job 1 (wait) of store; " in alert["text"]
    assert alert["text"].endswith("; 140 more.")
    assert {job["id"] for job in alert["evidence"]["cut"]} == ids
    incident = json.loads(stack.cli("incidents", alert["incident"], "--json").stdout)
    assert incident["heals"][0]["cut"] == alert["evidence"]["cut"]
    assert "| cut: store 150 wait\n" in stack.cli("incidents", alert["incident"]).stdout


def test_a_javascript_replica_names_the_job_that_it_cut(stack):
    javascript.fleet(stack, "self-exit", replicas=1, TIMEOUT="500ms")
    job = stack.enqueue("hang")
    assert resolved(stack)["text"].endswith(f"Jobs cut or stranded: job {job} (hang) of store.")


CELERY = """
    import os, threading, time
    from celery import Celery, signals
    from stalldog_agent.celery import watch
    from stalldog_agent.loop import watch as watch_loop

    app = watch(Celery("app", broker=os.environ["REDIS_URL"]))

    @app.task(name="report")
    def report(seconds):
        with open("started", "a") as file:
            print(report.request.id, file=file)
        time.sleep(seconds)

    @app.task(name="limited", rate_limit="1/h")
    def limited():
        pass

    def poll():
        loop = watch_loop("side", fetch_every="0.2s")
        while not os.path.exists(f"park-{os.getpid()}"):
            loop.fetched()
            time.sleep(0.1)

    signals.worker_ready.connect(lambda **_: threading.Thread(target=poll).start(), weak=False)
    app.worker_main(["worker", "-c1", "--pool", os.environ["POOL"]])
"""


def busy_celery(stack, mode, pool):
    """The watchdog, and the ids of a task that runs on and of three that were fetched ahead."""
    spawn = ["--spawn", " ".join(script(stack, CELERY)), "--replicas", 1, "--stop-grace", "3s"]
    watchdog = stack.watchdog(
        *spawn, "--mode", mode, HEALTH_PORT=(port := reserve_port()), POOL=pool
    )
    eventually(lambda: watchdog.sees_well(1))
    app = stack.closing(Celery(broker=stack.redis_server.url))
    ids = [app.send_task("report", [seconds]).id for seconds in (0, 600, 0, 0)][1:]
    ids.append(app.send_task("report", [0], countdown=5).id)
    url = f"http://127.0.0.1:{port}/health"

    def held():
        return [it["id"] for it in json.loads(get(url)[1])["local"]["jobs"]["listed"]]

    eventually(lambda: held() == ids)
    seen_at = watchdog.status.at
    eventually(lambda: watchdog.status.at > seen_at + 1)
    return watchdog, ids


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_self_exit_puts_back_what_celery_had_prefetched(stack, pool):
    watchdog, ids = busy_celery(stack, "self-exit", pool)
    (stack.folder / f"park-{watchdog.replicas['worker-1'].pid}").touch()

    assert [job["id"] for job in resolved(stack)["evidence"]["cut"]] == ids[:1]
    eventually(lambda: (stack.folder / "started").read_text().split()[1:] == ids)


def test_it_puts_back_a_task_that_a_rate_limit_holds_too(stack):
    worker = stack.worker(command=script(stack, CELERY), POOL="solo", WATCHDOG_MODE="self-exit")
    app = stack.closing(Celery(broker=stack.redis_server.url))
    held = [app.send_task("limited").id for _ in range(2)][1]
    eventually(lambda: [it["id"] for it in worker.health["local"]["jobs"]["listed"]] == [held])
    (stack.folder / f"park-{worker.pid}").touch()
    assert worker.wait() == 75
    assert [held in message for message in stack.redis.lrange("celery", 0, -1)] == [True]


def test_the_restart_of_a_frozen_celery_names_what_it_stranded(stack):
    watchdog, ids = busy_celery(stack, "restart", "prefork")
    watchdog.signal_replica("worker-1", signal.SIGSTOP)

    alert = resolved(stack, "replica_frozen")
    assert f"job {ids[1]} (report) of celery, not yet begun" in alert["text"]
    cut = [(job["id"], job["started"], job["certain"]) for job in alert["evidence"]["cut"]]
    assert cut == [(id, id == ids[0], False) for id in ids]
