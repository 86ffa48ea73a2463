"""Drills 3 to 6, 15, 16 and 33 in JavaScript: what is not its own fault heals nobody."""

import signal
import socket
from pathlib import Path

import psycopg
import pytest

from support.javascript import PACKAGE, fleet, plain, replica
from support.net import get, ports_in_a_row, reserve_port
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout


def execute(stack, statement):
    with psycopg.connect(stack.database_url) as connection:
        connection.execute(statement)


@pytest.mark.parametrize(("runtime", "version"), [("node", 5), ("bun", 6)])
def test_idle_busy_limited_paused_and_resized_workers_are_all_well(stack, runtime, version):
    port = reserve_port()
    variables = {"FLAGS": "more-queues", "APP_PORT": port, "CONCURRENCY": 2, "TIMEOUT": "10m"}
    worker = replica(stack, runtime, BULLMQ=version, WATCHDOG_MODE="self-exit", **variables)
    for queue in ("store", "resized", "late"):
        stack.enqueue("wait", {"s": 600}, queue)
    stack.enqueue("wait", queue="limited")
    stack.enqueue("wait", queue="limited")
    eventually(lambda: len(stack.journal("start")) == 4 and worker.consumer("late"))
    get(f"http://127.0.0.1:{port}/resize/resized")
    get(f"http://127.0.0.1:{port}/pause/store")
    eventually(lambda: worker.consumer()["paused_reason"] == "operator")
    get(f"http://127.0.0.1:{port}/resume/store")

    def well_while_jobs_for_tomorrow_come_in():
        stack.enqueue("wait", queue="later", delay=86_400_000)
        return worker.health["local"]["ok"]

    throughout(LONGER_THAN_A_STALL_S, well_while_jobs_for_tomorrow_come_in, every_s=0.3)
    assert worker.consumer("limited")["paused_reason"] == "rate_limit"
    assert worker.consumer("late")["in_flight"] == 1

    job = stack.enqueue("compute", {"s": 6}, "later")  # Past frozen_after, within store's timeout.
    eventually(lambda: stack.state(job, "later") == "completed")
    get(f"http://127.0.0.1:{port}/close/later")
    eventually(lambda: not worker.consumer("later"))
    assert worker.alive
    assert "unhealthy" not in worker.log


def test_a_bull_queue_on_the_next_free_port_is_held_in_an_outage_and_drained_by_a_stop(stack):
    first = ports_in_a_row(2)
    stack.enter_context(socket.create_server(("127.0.0.1", first)))
    variables = {"REDIS_URL": None, "REPLICA_ID": None, "WATCHDOG_HEALTH_PORT": first}
    app = plain(stack, "bull4", QUEUES="", NODE_OPTIONS=None, **variables)
    app.url = f"http://127.0.0.1:{first + 1}/health"
    app.order("explicit", **{"from": str(PACKAGE / "src/index.js")})
    identity = app.health["replica"]
    assert identity["id"] == f"{socket.gethostname()}:{first + 1}"
    assert (identity["first_port"], identity["attached"]) == (first, False)

    jobs = [app.add("until", file="done") for _ in range(4)]
    eventually(lambda: app.consumer()["in_flight"] == 3)
    eventually(lambda: app.health["shared"]["ok"])  # It is false until each first probe has ended.
    (stack.folder / "down").touch()
    eventually(lambda: not app.health["shared"]["ok"])
    (stack.folder / "done").touch()
    eventually(lambda: app.consumer()["paused_reason"] == "dependency_down")
    throughout(1, lambda: app.state(jobs[-1]) == "waiting", every_s=0.3)
    (stack.folder / "down").unlink()
    app.add(s=1)
    eventually(lambda: len(stack.journal("start")) == 5)
    assert app.stop() == 0
    assert len(stack.journal("end")) == 5


def test_drills_06_and_05_no_job_is_taken_or_spent_in_an_outage(stack):
    execute(
        stack, "CREATE TABLE edits (revision int UNIQUE); CREATE TABLE inbox (id int, park bool)"
    )
    watchdog = fleet(stack, "auto", WATCHDOG_POSTGRES=stack.database_url, FLAGS="loop")
    before = watchdog.boots
    stack.enqueue_edits(20, work_s=2)  # With one attempt each.
    eventually(lambda: len(stack.journal("start")) == 20)
    stack.postgres_server.stop()

    eventually(lambda: stack.redis.llen("bull:store:wait") == 20)
    stack.enqueue_edits(5)
    throughout(LONGER_THAN_A_STALL_S, lambda: len(stack.journal("start")) == 20)
    assert "failed while postgres was down; no attempt is used" in watchdog.log
    stack.postgres_server.start()
    stack.all_edits_arrive()
    outage = ["firing dependency_down", "resolved dependency_down"]
    eventually(lambda: stack.inbox.story() == outage)

    failing = stack.enqueue("fail")
    eventually(lambda: stack.state(failing) == "failed")

    stack.redis_server.stop()
    eventually(lambda: len(stack.inbox.story()) == 3)
    throughout(LONGER_THAN_A_STALL_S, lambda: watchdog.boots == before)
    stack.redis_server.start()
    stack.enqueue_edits(5)
    stack.all_edits_arrive()
    eventually(lambda: stack.inbox.story() == outage * 2)
    assert (watchdog.heals, watchdog.boots) == ([], before)

    execute(stack, "INSERT INTO inbox VALUES (7, true)")
    eventually(lambda: stack.inbox.find("resolved", "replica_stalled"))
    (polled,) = stack.journal("polled")
    assert "no reply from queue inbox" in stack.inbox.find("firing", "replica_stalled")[0]["text"]
    assert watchdog.heal_story == [f"self-exit {polled['replica']} cured"]


def test_drill_06_a_database_that_hangs_is_down_too(stack):
    execute(stack, "CREATE TABLE edits (revision int UNIQUE)")
    proxy, url = stack.proxy(stack.database_url, stack.postgres_server.port)
    worker = replica(stack, "bun", BULLMQ=6, DATABASE_URL=url, WATCHDOG_MODE="self-exit")
    eventually(lambda: worker.health["shared"]["ok"])  # False until each first probe has ended.
    proxy.swallowing = True
    eventually(lambda: not worker.health["shared"]["ok"])
    eventually(lambda: worker.consumer()["paused_reason"] == "dependency_down")
    stack.enqueue_edits(3)
    throughout(2, lambda: not stack.journal("start"))
    assert (worker.ready, worker.health["status"]) == (False, "healthy")
    proxy.restore()
    stack.all_edits_arrive()


def test_drill_16_a_long_drain_and_a_slow_shutdown_raise_no_alert(stack):
    old = replica(stack, WATCHDOG_STOP_GRACE="150s", CLEANUP_S=3)
    job = stack.enqueue("wait", {"s": LONGER_THAN_A_STALL_S + 3})
    eventually(lambda: stack.journal("start"))
    new = replica(stack, name="worker-2", FLAGS="no-shutdown", WATCHDOG_STOP_GRACE="1s")
    watchdog = stack.watchdog("--mode", "self-exit", watching=[old, new])
    eventually(lambda: watchdog.sees_well(2))

    old.signal(signal.SIGTERM)
    eventually(lambda: watchdog.verdicts["worker-1"] == "draining")
    assert old.health["replica"]["drain_left_s"] > 100
    assert not old.ready
    assert old.wait() == 0
    assert (stack.state(job), len(stack.journal("cleaned_up"))) == ("completed", 1)

    # With no shutdown of its own, and a job that outlasts the grace.
    cut = stack.enqueue("wait", {"s": 600})
    eventually(lambda: len(stack.journal("start")) == 2)
    assert (stack.inbox.story(), watchdog.heals) == ([], [])
    assert new.stop() == 0
    assert (stack.state(cut), stack.job(cut).get("stc")) == ("wait", None)
    assert stack.redis.zcard("stalldog:v1:leases") == 0


def test_a_frozen_replicas_job_is_rescued_and_aborted_when_it_thaws(stack):
    frozen = replica(stack, WATCHDOG_MODE="self-exit")
    job = stack.enqueue("wait", {"s": 600, "heed": True})
    eventually(lambda: f'"id":"{job}"' in "".join(stack.redis.hvals("stalldog:v1:claims")))
    lease = stack.redis.zrange("stalldog:v1:leases", 0, 0, withscores=True)
    eventually(lambda: stack.redis.zrange("stalldog:v1:leases", 0, 0, withscores=True) != lease)
    frozen.signal(signal.SIGSTOP)
    stack.worker("python")  # The two languages rescue each other's jobs.
    eventually(lambda: stack.job(job).get("stc") == "1")

    frozen.signal(signal.SIGCONT)
    (abort,) = eventually(lambda: stack.journal("abort"))
    assert abort["why"] == "the job was taken over"
    throughout(2, lambda: frozen.health["local"]["ok"])


def test_a_sandboxed_handler_is_dead_before_its_job_is_handed_back(stack):
    worker = replica(stack, FLAGS="sandbox", WATCHDOG_STOP_GRACE="1s")
    job = stack.enqueue("any", queue="sandbox")
    (child,) = eventually(lambda: stack.journal("sandboxed"))
    assert worker.stop() == 0
    assert stack.state(job, "sandbox") == "wait"
    command = Path(f"/proc/{child['pid']}/cmdline")
    assert not command.exists() or not command.read_bytes()


def test_the_apps_own_server_may_serve_the_document(stack):
    worker = replica(stack, FLAGS="own-server", WATCHDOG_MODE="self-exit", TIMEOUT="100ms")
    watchdog = stack.watchdog("--mode", "self-exit", watching=[worker])
    eventually(lambda: watchdog.sees_well(1))
    stack.enqueue("compute", {"s": 600})
    assert worker.wait() == 75, "no watchdog can see this fault, so it needs no grant"


@pytest.mark.parametrize(("runtime", "version"), [("node", 5), ("bun", 6)])
def test_drill_33_a_job_within_its_timeout_may_block_the_loop_and_runs_once(
    stack, runtime, version
):
    variables = {"TIMEOUT": "1m", "LOCK_MS": 2000, "STALLED_INTERVAL": 500, "BULLMQ": version}
    watchdog = fleet(stack, "auto", runtime, replicas=3, DRAIN_DELAY=1.2, **variables)
    before = watchdog.boots
    # The third replica would take over either job. A spell is too short to count as a block. Two
    # are long enough for BullMQ to give up on its fetch, and it reconnects one step a spell.
    jobs = [stack.enqueue("compute", {"s": 9})]
    eventually(lambda: stack.journal("start"))
    jobs.append(stack.enqueue("spells", {"s": 1.15, "times": 8}))

    eventually(lambda: {stack.state(job) for job in jobs} == {"completed"})
    assert [entry["id"] for entry in stack.journal("start")] == jobs
    assert "unhealthy" not in watchdog.log
    assert (watchdog.heals, watchdog.boots, stack.inbox.story()) == ([], before, [])
