"""The release's variables of a replica, in Python and in JavaScript."""

import json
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
