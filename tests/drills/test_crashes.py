"""Drill 40 with no Docker: replicas that crash at each start, and none at all."""

import pytest

from stalldog.decide.verdicts.crashes import IN_A_LOOP
from support.net import reserve_port
from support.processes import BIN
from support.waiting import eventually


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("crash", "after it started, with exit code 139"),
        ("import", "a_package_that_the_image_lacks"),
    ],
)
def test_drill_40_a_spawned_replica_in_a_crash_loop(stack, ending, words):
    (stack.folder / "ending").write_text(ending)
    spawn = ("--spawn", "stalldog-worker crashing_app:app", "--replicas", 1, "--mode", "auto")
    watchdog = stack.watchdog(*spawn, HEALTH_PORT=reserve_port())
    (alert,) = eventually(lambda: stack.inbox.find("firing", "crash_loop"))
    assert alert["severity"] == "critical"
    assert "is in a crash loop" in alert["text"]
    assert words in alert["text"]
    assert watchdog.heals == []
    doctor = stack.cli("doctor")
    assert doctor.returncode == 1
    assert "a critical alert is open" in doctor.stdout


def restarted_for_ever(stack, ending, **variables):
    (stack.folder / "ending").write_text(ending)
    loop = f"while :; do {BIN}/stalldog-worker crashing_app:app; echo it has ended; done"
    return stack.worker(command=["sh", "-c", loop], **variables)


def test_drill_40_a_target_in_a_crash_loop(stack):
    worker = restarted_for_ever(stack, "crash")
    stack.watchdog("--start-grace", "6s", watching=[worker])
    (alert,) = eventually(lambda: stack.inbox.find("firing", "crash_loop"))
    assert (alert["severity"], alert["replica"]) == ("critical", "worker-1")
    (stack.folder / "ending").unlink()
    eventually(lambda: stack.inbox.find("resolved", "crash_loop"))


@pytest.mark.parametrize("goodbye", ["by redis", "by url"])
def test_a_target_that_is_recycled_is_in_no_crash_loop(stack, goodbye):
    listen = f"127.0.0.1:{reserve_port()}"
    by_url = {"WATCHDOG_URL": f"http://{listen}", "WATCHDOG_NAMESPACE": "unheard"}
    worker = restarted_for_ever(stack, "orderly", **(by_url if goodbye == "by url" else {}))
    stack.watchdog(watching=[worker], WATCHDOG_LISTEN=listen)
    eventually(lambda: worker.log.count("it has ended") > IN_A_LOOP + 1, timeout_s=120)
    assert stack.inbox.story() == []


def test_drill_40_no_workers_at_all(stack):
    worker = stack.worker()
    watchdog = stack.watchdog("--start-grace", "3s", watching=[worker])
    eventually(lambda: watchdog.sees_well(1))
    worker.kill()
    (alert,) = eventually(lambda: stack.inbox.find("firing", "replicas_missing"))
    assert alert["severity"] == "critical"
    assert "worker has had no workers at all" in alert["text"]
    stack.worker(HEALTH_PORT=worker.port)
    eventually(lambda: stack.inbox.find("resolved", "replicas_missing"))
