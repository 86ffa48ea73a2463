"""The release's variables of a replica, in Python and in JavaScript."""

import json
import re
import signal

import pytest

from release.compare import changed_values
from release.polling import eventually


@pytest.mark.parametrize("kind", ["worker", "node"])
def test_a_replicas_variables_have_their_effect(stack, today, kind):
    (stack.folder / "service").write_text("mail\n")
    worker = today.replica(
        stack,
        kind,
        "mail-7",
        WATCHDOG_SERVICE_FILE="service",
        WATCHDOG_MODE="restart",
        WATCHDOG_NAMESPACE="shop",
        WATCHDOG_STOP_GRACE="10m",
        WATCHDOG_HEARTBEAT_LEASE="17s",
    )
    replica = worker.health["replica"]
    expected = {"id": "mail-7", "service": "mail", "mode": "restart"}
    assert changed_values(expected, replica) == []
    claims = eventually(lambda: stack.redis.hget("shop:v1:claims", replica["boot_id"]))
    assert json.loads(claims)["lease_ms"] == 17_000

    stack.enqueue("hold", {"in": "mail-7"})
    eventually(lambda: worker.consumer()["in_flight"])
    worker.signal(signal.SIGTERM)
    assert 300 < eventually(lambda: worker.health["replica"]["drain_left_s"]) <= 600


@pytest.mark.parametrize("kind", ["loop", "node"])
def test_a_replica_reads_each_of_its_timings(stack, today, kind):
    """Whether it then stops or goes on, it names a variable that it cannot use."""
    names = ("INTERVAL", "FAILURES", "STALL_AFTER", "FROZEN_AFTER", "SETTLE")
    unnamed = {f"WATCHDOG_{name}" for name in names}
    command = today.replica_command(stack, kind)
    if kind == "node":  # Without BullMQ, which takes most of a start's time.
        command[-1] = command[-1].with_name("start.mjs")
        command[-1].write_text('import { start } from "stalldog"; await start();')

    def named(variables):
        unusable = dict.fromkeys(variables, "soon")
        worker = stack.worker(command=command, wait=False, REDIS_URL=None, **unusable)
        found = eventually(lambda: variables & set(re.findall(r"\w+", worker.log)))
        worker.kill()
        return found

    while unnamed:
        unnamed -= named(unnamed)
