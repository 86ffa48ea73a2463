"""Half-way through an upgrade, or a way back: real processes of both versions together."""

import json

import pytest

from release.polling import eventually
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
