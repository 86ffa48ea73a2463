"""Half-way through an upgrade, or a way back: real processes of both versions together."""

import json

import pytest

from release.polling import eventually
from support.processes import BIN
from support.stock_app import TASKS, StockApp, is_open
from support.waiting import throughout

LEASE_S = 3


def watch_until_it_exits(stack, watching, replica):
    flags = ["--target", f"worker={replica.url}", "--redis", stack.redis_server.url]
    watchdog = watching.watchdog(stack, *flags, "--mode", "self-exit", WATCHDOG_FROZEN_AFTER="1m")
    watchdog.wait_until_well()
    eventually(lambda: replica.health["replica"]["mode"] == "self-exit")
    grant = f"grant:{replica.health['replica']['boot_id']}"

    replica.park()

    eventually(lambda: stack.redis.hexists("stalldog:v1:orders", grant), every_s=0.05)
    assert replica.wait() == 75
    return watchdog


def test_a_watchdog_heals_the_other_versions_worker(stack, both_ways):
    watching, watched = both_ways
    replica = watched.replica(stack, "worker")
    watchdog = watch_until_it_exits(stack, watching, replica)

    watched.replica(stack, "worker", HEALTH_PORT=replica.port)

    watchdog.wait_for("heals_total", method="self-exit", outcome="cured")


def test_javascript_exits_on_the_other_versions_grant(stack, both_ways):
    watching, watched = both_ways
    watch_until_it_exits(stack, watching, watched.replica(stack, "node"))


def test_todays_adapter_exits_on_the_releases_grant(stack, release, today):
    watch_until_it_exits(stack, release, today.replica(stack, "loop"))


def test_an_app_that_calls_the_releases_adapter_is_left_to_it_by_an_attached_agent(stack, release):
    app = StockApp(stack)
    call = "import stalldog_worker.adapters.celery as it; it.watch(app)"
    (stack.folder / "tasks.py").write_text(f"{TASKS}\n{call}")
    path = f"{app.agent}/python:{release.root}/worker"
    command = [BIN / "celery", "-A", "tasks", "worker", "--pool", "solo", "--without-mingle"]
    app.start(command, PYTHONPATH=path, HEALTH_HOST="127.0.0.1", HEALTH_PORT=app.port)
    assert app.works("celery")
    assert "attached" not in app.health()["replica"]
    assert not is_open(app.port + 1)


@pytest.mark.parametrize("kind", ["worker", "node"])
def test_a_job_is_rescued_by_the_other_version_once_its_owner_is_dead(stack, both_ways, kind):
    """The release's side is always Python, since its JavaScript ran the same Lua scripts."""

    def start(version, name):
        own_kind = kind if version.name == "today" else "worker"
        return version.replica(stack, own_kind, name, WATCHDOG_HEARTBEAT_LEASE=LEASE_S)

    dying, rescuing = both_ways
    owner = start(dying, "owner")
    job = stack.enqueue("hold", {"in": "owner"})
    eventually(lambda: owner.consumer()["in_flight"])
    start(rescuing, "rescuer")
    throughout(LEASE_S + 1, lambda: stack.state(job) == "active")

    owner.kill()
    # While the lock stands, BullMQ's own stalled check cannot be what brings the job back.
    stack.redis.persist(f"bull:store:{job}:lock")

    eventually(lambda: stack.state(job) == "completed")
    assert json.loads(stack.job(job)["returnvalue"]) == "rescuer"
