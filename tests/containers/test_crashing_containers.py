"""Drill 40 under Docker: crash loops and missing workers, beside what an operator does."""

import re

import pytest

from support.containers import PLAIN_IMAGE
from support.net import BLIND
from support.waiting import eventually, throughout

GRACE_S = 5
CRASH = "sleep 1.5; echo 'ImportError: no module named settings'; exit 1"


@pytest.mark.parametrize("socket", [True, False], ids=["socket", "no socket"])
def test_drill_40_a_container_that_crashes_at_import(site, socket):
    target = () if socket else ("--target", "worker=http://worker:4002/health")
    # As on a host with no outside DNS, where a name that Docker does not know takes long to fail.
    watchdog = site.watchdog("auto", *target, socket=socket, dns=["127.0.0.1"])
    watchdog.logs("watching")
    crashing = site.run(
        "worker-1",
        ["sh", "-c", CRASH],
        labels={"watchdog.enable": "true"},
        restart_policy={"Name": "always"},
        networking_config={site.project: {"Aliases": ["worker"]}},
    )
    watchdog.logs("FIRING crash_loop")
    (text,) = (text for _, kind, text in watchdog.alerts() if kind == "crash_loop")
    assert "of worker is in a crash loop" in text
    assert ("with exit code 1. Its log says: ImportError: no module" in text) == socket
    assert "heal of" not in watchdog.log
    if socket:
        crashing.handle.stop(timeout=0)
        watchdog.logs("RESOLVED crash_loop")


def test_drill_40_the_last_worker_dies_and_then_its_project_is_taken_down(site, watch):
    neighbour = site.checked("web-1", labels={})
    first, second = site.checked("worker-1"), site.checked("worker-2")
    watchdog = watch("--start-grace", f"{GRACE_S}s", sees=2)

    def quiet_for_long(alerts):
        throughout(2 * GRACE_S + 2, lambda: watchdog.log.count("FIRING replicas_m") == alerts)

    first.handle.stop(timeout=1)
    first.handle.remove()
    quiet_for_long(0)

    second.handle.exec_run(["sh", "-c", "kill -9 -1"], detach=True)
    (alert,) = eventually(
        lambda: [it for it in watchdog.status.alerts if it.severity == "critical"]
    )
    assert "worker has had no workers at all" in alert.text
    assert f"{second.name} ended with exit code 0" in alert.text
    second.handle.start()
    eventually(lambda: not watchdog.status.alerts)

    for container in (second, neighbour):
        container.handle.stop()
        container.handle.remove()
    quiet_for_long(1)


def test_drill_40_a_project_is_taken_down_while_docker_waits_to_start_a_crashed_worker(site, watch):
    watchdog = watch("--start-grace", f"{GRACE_S}s", sees=0)
    crashing = site.run(
        "worker-1",
        ["sh", "-c", "exit 1"],
        image=PLAIN_IMAGE,
        network_mode="none",  # From outside the engine, its address would be a stranger's.
        labels={"watchdog.enable": "true"},
        restart_policy={"Name": "always"},
    )

    def waits_for_long():  # Docker doubles its wait, from a tenth of a second.
        crashing.handle.reload()
        return crashing.handle.status == "restarting" and crashing.handle.attrs["RestartCount"] > 6

    eventually(lambda: "FIRING crash_loop" in watchdog.log and waits_for_long())
    crashing.handle.stop()  # There is no process to signal, so the engine tells of no `kill`.
    # On a slow engine the service has been called missing by now. The stop ends that too.
    eventually(lambda: "RESOLVED crash_loop" in watchdog.log and not watchdog.status.alerts)
    fired = re.findall(r"FIRING (\w+)", watchdog.log)
    # With no network it reaches nothing, until it sees that the process has ended.
    assert [it for it in fired if it not in ("replicas_missing", BLIND)] == ["crash_loop"]
    crashing.handle.remove()
    throughout(2 * GRACE_S + 2, lambda: watchdog.log.count("FIRING") == len(fired))
