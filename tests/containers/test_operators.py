"""Drills 16, 17, 18 and 27: what operators do to containers is never undone or mistaken."""

import threading

import pytest

from support.socket_proxy import SocketProxy
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

FROZEN_AFTER_S = 12
"""A busy engine goes on resolving the name of a container for seconds after it has ended."""


@pytest.mark.parametrize("socket", [True, False], ids=["socket", "no socket"])
def test_drill_16_deploys_scaling_and_rollbacks_restart_nothing(site, socket):
    def deploy(number, **options):
        worker = site.worker(
            f"worker-{number}", environment={"WATCHDOG_STOP_GRACE": "150s"}, **options
        )
        site.join_service(worker, "worker")
        return worker

    def retire(worker):
        worker.handle.stop(timeout=150)
        worker.handle.remove()

    old = deploy(1)
    old.logs("takes jobs from")
    site.enqueue("wait", {"until": "/tmp/go"})
    old.logs('"event": "start"')
    second = deploy(2)
    target = ("--target", "worker=http://worker:4002/health", "--settle", "0")
    timings = ("--start-grace", "20s", "--frozen-after", f"{FROZEN_AFTER_S}s")
    watchdog = site.watchdog("auto", *target, *timings, socket=socket)
    watchdog.logs(" is well", times=2)

    # Up to four, while the old one drains for longer than a stall or a freeze takes.
    retiring = threading.Thread(target=retire, args=[old])
    retiring.start()
    old.logs("draining")
    added = [deploy(3), deploy(4)]
    watchdog.logs(" is well", times=4)
    if socket:
        added[0].pause()
        added[1].handle.stop()
        one_off = site.worker("worker-9", labels={"com.docker.compose.oneoff": "True"})
        one_off.logs("takes jobs from")
        one_off.park()
    throughout(FROZEN_AFTER_S + 3, lambda: watchdog.story() == [], every_s=1)
    if socket:
        assert (added[0].state["Paused"], added[1].state["Running"]) == (True, False)
        added[0].handle.unpause()
    old.touch("/tmp/go")
    retiring.join()
    for worker in added:
        retire(worker)

    # A rollback to an image with no contract, most likely at an address that has just come free.
    retire(second)
    rollback = site.checked("worker-5", {"watchdog.enable": "true"}, healthcheck={"test": ["NONE"]})
    site.join_service(rollback, "worker")
    started_at = rollback.started_at
    watchdog.logs("FIRING replica_unobservable")
    deploy(6)
    assert rollback.started_at == started_at
    retire(rollback)
    eventually(lambda: watchdog.status()["alerts"] == [], every_s=1)
    assert "heal of" not in watchdog.log
    kinds = {kind for _, kind, _ in watchdog.alerts()}
    assert kinds - {"runtime_unavailable"} == {"replica_unobservable"}


def test_drill_17_what_changes_between_decision_and_action_calls_it_off(stack, site, watch):
    proxy = stack.closing(SocketProxy(site.engine))
    changes = {
        "recovers": lambda it: (
            it.exec("rm", "/tmp/sick"),
            eventually(lambda: it.state["Health"]["Status"] == "healthy"),
        ),
        "replaced": lambda it: it.handle.restart(timeout=0),
        "stopped": lambda it: it.handle.stop(timeout=0),
    }
    containers = {name: site.checked(f"app-{n}") for n, name in enumerate(changes)}
    watchdog = watch(sees=3, DOCKER_HOST=proxy.host)
    pending, changed = {}, threading.Event()

    def between(method, path):
        # The logs are read after the decision. No event tells of the change: only looking does.
        if "/logs" in path and pending:
            name, container = pending.popitem()
            changes[name](container)
            changed.set()
        elif "/logs" not in path and not pending:
            changed.wait(30)
        return (403, "no") if "/events" in path else None

    changed.set()
    proxy.intercept = between
    proxy.cut()
    for number, (name, container) in enumerate(containers.items(), 1):
        pending[name] = container
        changed.clear()
        container.sicken()
        eventually(lambda n=number: watchdog.log.count("restart cancelled") >= n)
        changed.wait(30)

    eventually(lambda: not watchdog.status.alerts)
    assert not any(call.startswith("POST") for call in proxy.calls)
    assert not containers["stopped"].state["Running"]


def test_drill_18_a_long_stop_grace_is_for_jobs_and_not_for_a_hung_shutdown(site):
    def with_long_grace(name, app):
        model = site.worker(name, app, environment={"WATCHDOG_STOP_GRACE": "150s"})
        config = {**model.handle.attrs["Config"], "StopTimeout": 150, "Hostname": ""}
        config["HostConfig"] = model.handle.attrs["HostConfig"] | {"NetworkMode": site.project}
        model.handle.remove(force=True)
        made = site.engine.client.api.create_container_from_config(config, model.name)
        return site.adopt(site.engine.client.containers.get(made["Id"]))

    busy = with_long_grace("busy", "drill_app:app")
    busy.logs("takes jobs from")
    site.enqueue("wait", {"until": "/tmp/go"}, "other")
    busy.logs('"event": "start"')
    deaf = with_long_grace("deaf", "deaf_app:app")
    watchdog = site.watchdog("restart")
    watchdog.logs(" is well", times=2)
    busy.signal("WINCH")
    deaf.park()

    watchdog.logs(f"heal of {deaf.name}: restart cured")
    assert f"heal of {deaf.name}: restarting it, with 2s to stop in" in watchdog.log
    watchdog.logs(f"heal of {busy.name}: restarting it, with 150s to stop in")
    started_at = busy.started_at
    throughout(11, lambda: busy.started_at == started_at, every_s=1)  # Past any client timeout.
    busy.touch("/tmp/go")
    watchdog.logs(f"heal of {busy.name}: restart cured")
    assert '"event": "end"' in busy.log
    assert (
        sorted(watchdog.story())
        == ["firing replica_stalled"] * 2 + ["resolved replica_stalled"] * 2
    )


def test_drill_27_a_container_that_would_stay_down_is_not_allowed_to_exit(site):
    no_policy = site.worker("first", restart_policy=None)
    cancelled = site.worker("second")
    watchdog = site.watchdog("self-exit")
    watchdog.logs(" is well", times=2)
    no_policy.park()
    cancelled.handle.kill("USR1")

    watchdog.logs("FIRING replica_stalled", times=2)
    assert "it has no restart policy, so it would stay down" in watchdog.log
    assert f"a {site.engine.program} kill has cancelled its restart policy" in watchdog.log
    said = watchdog.exec("watchdog", "policy", "set", "self-exit")
    assert "will not be allowed to exit" in said

    # Nor does it decide alone once the watchdog has gone.
    watchdog.handle.kill()
    throughout(
        10 + LONGER_THAN_A_STALL_S / 2,
        lambda: no_policy.state["Running"] and cancelled.state["Running"],
        every_s=1,
    )
