"""The stack in compose/, on a real engine: drills 1, 5 and 7, and drill 9 as PID 1."""

from support.stack import FAST, LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

ONE_STALL = ["firing replica_stalled", "resolved replica_stalled"]


def starts(containers):
    return [container.started_at for container in containers]


def story(watchdog):
    """Without Postgres, whose first probe loads a driver and may time out on a busy machine."""
    return watchdog.story(not_about="postgres")


def test_drills_01_and_05_with_no_socket(compose):
    # A worker whose look-up of Redis hangs sees it return up to 5 s after the watchdog does.
    compose.up(socket=False, timings=FAST | {"WATCHDOG_SETTLE": "7s"})
    watchdog, (parked, sibling) = compose.watchdog, compose.service("worker")
    watchdog.logs(" is well", times=2)
    mounts = [mount for it in compose.containers for mount in it.handle.attrs["Mounts"]]
    assert {mount["Type"] for mount in mounts} == {"volume"}
    assert parked.exec("id", "-u").strip() == watchdog.exec("id", "-u").strip() == "10001"
    assert '"status":"healthy"' in parked.exec("stalldog-health")

    said = compose("exec", "watchdog", "watchdog", "policy", "set", "restart")
    assert "all services: alert-only -> restart" in said
    assert "warning: this watchdog has no Docker socket" in said
    compose("exec", "watchdog", "watchdog", "policy", "set", "self-exit")
    before = starts([parked, sibling])
    parked.park()
    watchdog.logs("RESOLVED replica_stalled")
    assert story(watchdog) == ONE_STALL
    # Podman's DNS does not tell a container's name from its service's.
    name = parked.name if compose.engine.program == "docker" else parked.id[:12]
    assert f"FIRING replica_stalled: {name} of worker is stalled" in watchdog.log
    assert "exiting on the watchdog's grant" in parked.log
    after = starts([parked, sibling])
    assert after[0] != before[0]
    assert after[1] == before[1]

    compose("stop", "redis")
    watchdog.logs("FIRING dependency_down: redis")
    throughout(LONGER_THAN_A_STALL_S, lambda: starts([parked, sibling]) == after, every_s=1)
    compose("start", "redis")
    watchdog.logs("RESOLVED dependency_down: redis")
    assert compose.all_edits_arrive()
    assert story(watchdog) == [*ONE_STALL, "firing dependency_down", "resolved dependency_down"]
    assert starts([parked, sibling]) == after


def test_drills_01_and_07_with_the_socket(compose):
    compose.up(socket=True, overlay={"worker": {"stop_grace_period": "150s"}})
    watchdog, (first, second) = compose.watchdog, compose.service("worker")
    watchdog.logs(" is well", times=2)
    assert "warning" not in compose("exec", "watchdog", "watchdog", "policy", "set", "restart")
    assert [it["replica"] for it in watchdog.status()["replicas"]] == [first.name, second.name]

    compose("run", "--detach", "worker")
    watchdog.logs("is ignored: it is a one-off container")

    before = starts([first, second])
    first.park()
    watchdog.logs("RESOLVED replica_stalled")
    watchdog.logs(f"heal of {first.name}: restart cured")
    assert first.started_at != before[0]
    assert second.started_at == before[1]

    second.handle.kill("STOP")
    watchdog.logs("RESOLVED replica_frozen")
    assert f"heal of {second.name}: restarting it, with 2s to stop in" in watchdog.log
    assert second.started_at != before[1]
    assert compose.all_edits_arrive()
    assert story(watchdog) == [*ONE_STALL, "firing replica_frozen", "resolved replica_frozen"]


def test_drill_09_pid_1_leaves_when_a_regex_holds_the_gil(site):
    worker = site.worker(environment={"WATCHDOG_MODE": "self-exit"}, restart_policy=None)
    worker.logs("takes jobs from")
    assert "stalldog-worker" in worker.exec("cat", "/proc/1/cmdline")
    site.enqueue("hold_the_gil")

    eventually(lambda: not worker.state["Running"], every_s=0.2)
    assert worker.state["ExitCode"] == 1
    assert "in hold_the_gil" in worker.log


def test_a_paused_container_does_not_exit_when_it_thaws(site):
    worker = site.worker(environment={"WATCHDOG_MODE": "self-exit"}, restart_policy=None)
    worker.logs("takes jobs from")
    worker.pause()
    throughout(LONGER_THAN_A_STALL_S + 1, lambda: worker.state["Paused"], every_s=1)
    worker.handle.unpause()

    site.enqueue("wait")
    worker.logs('"event": "end"')
    assert worker.state["Running"]
    assert "unhealthy" not in worker.log
