"""What deploy/ ships, on a real Swarm and a real Kubernetes, at default timings."""

import json
import re
import time

import pytest

from field.platforms.cluster import CELERY
from field.platforms.kubernetes import Kubernetes
from field.platforms.swarm import Swarm
from support.waiting import eventually, throughout

pytest_plugins = ["field.apps.alone"]

OUTAGE_S = 45
"""Longer than a stall takes to be healed."""
HEALED = ["firing replica_stalled", "resolved replica_stalled"]
UNSEEN = ["firing replica_unobservable", "resolved replica_unobservable"]
OUTAGE = ["firing dependency_down", "resolved dependency_down"]


class Deployment:
    def __init__(self, cluster, *, attached=False):
        self.cluster, self._told = cluster, 0
        cluster.deploy(attached=attached)
        self.watchdog = cluster.program("watchdog")
        self.settle()

    def workers(self):
        return self.cluster.processes("worker")

    def settle(self):
        """Waits for two workers that are well and hear the watchdog. Returns the alerts since."""

        def calm():
            status = self.watchdog.status()
            replicas = [(it["verdict"], it["replica_mode"]) for it in status["replicas"]]
            well = [it in (("working", "self-exit"), ("idle", "self-exit")) for it in replicas]
            return well == [True, True] and not status["alerts"]

        self.watchdog.logs(" watching, in mode ")
        eventually(calm, 300, every_s=2)
        told, story = self._told, self.watchdog.story()
        self._told = len(story)
        return story[told:]

    def story(self):
        return self.watchdog.story()[self._told :]

    def successor(self, old, timeout_s=120):
        def find():
            return [it for it in self.workers() if it.name == old.name and it != old]

        return eventually(find, timeout_s, every_s=1)[0]

    def alert(self, kind, timeout_s=120):
        """The text of the last such alert, once one has fired since things were calm."""
        eventually(lambda: f"firing {kind}" in self.story(), timeout_s, every_s=1)
        return [it[2] for it in self.watchdog.alerts() if it[:2] == ("firing", kind)][-1]

    def paste(self, text):
        """Runs the command with which an alert ends, as an operator of the cluster would."""
        self.cluster.manager.run("sh", "-c", text.rpartition(": ")[2])

    def last_ending(self):
        incidents = json.loads(self.watchdog.exec("watchdog", "incidents", "--json"))
        return max(incidents["incidents"], key=lambda it: it["opened_at"])["ended"]


def drill_1(it):
    parked, sibling = it.workers()
    parked.signal("USR1")
    began = time.time()
    new = it.successor(parked)
    took_s = time.time() - began
    assert it.settle() == HEALED
    assert it.workers() == [new, sibling]
    assert it.last_ending() == "healed_by_self_exit"
    return f"that one replaced, after {took_s:.0f} s"


def drill_5(it):
    before = it.workers()
    it.cluster.scale("redis", 0)
    throughout(OUTAGE_S, lambda: it.workers() == before, every_s=2)
    it.cluster.scale("redis", 1)
    assert it.settle() == OUTAGE
    assert it.workers() == before
    return f"none replaced in {OUTAGE_S} s, one alert"


def drill_10(it):
    before = it.workers()
    it.cluster.scale("redis", 0)
    it.alert("dependency_down")
    for worker in before:
        worker.signal("USR1")
    it.cluster.scale("redis", 1)
    for worker in before:
        it.successor(worker, 240)
    assert sorted(it.settle()) == sorted([*OUTAGE, *HEALED, *HEALED])
    steps = re.findall("granted it leave to exit|self-exit cured", it.watchdog.log)
    assert steps[-4:] == ["granted it leave to exit", "self-exit cured"] * 2
    return "one replaced and seen fetching, then the other"


def drill_11(it):
    it.watchdog.exec("watchdog", "policy", "reset")  # The other drills have spent of the budget.
    sick, sibling = it.workers()
    lives = set()

    def park_until_given_up():
        for worker in it.workers():
            if worker.name == sick.name:
                lives.add(worker)
                # Again and again, since a process that starts ignores it. It may have just ended.
                worker.signal("USR1", check=False)
        return "firing gave_up" in it.story()

    eventually(park_until_given_up, 900, every_s=2)
    left = it.workers()
    # Longer than the engine's own check would take to fail, if it went by the stall.
    throughout(150, lambda: it.workers() == left, every_s=5)
    assert sibling in left
    assert len(lives) == 6
    # The kubelet's own back-off keeps the last processes down for longer than `start_grace`. How
    # many depends on how often that pod has restarted in the other drills.
    story = it.story()
    kept_down = story.count(UNSEEN[0]) if isinstance(it.cluster, Kubernetes) else 0
    assert story == ["firing replica_stalled", *UNSEEN * kept_down, "firing gave_up"]

    it.paste(it.alert("gave_up"))
    it.successor(next(worker for worker in left if worker != sibling), 400)
    it.settle()
    warning = f"; {kept_down} warning(s) during the kubelet's back-off" if kept_down else ""
    return f"5 heals, then `gave_up`; the engine left it too{warning}"


def policy(it):
    it.watchdog.exec("watchdog", "policy", "set", "alert-only")
    parked, _ = before = it.workers()
    parked.signal("USR1")
    text = it.alert("replica_stalled")
    throughout(OUTAGE_S, lambda: it.workers() == before, every_s=2)
    it.paste(text)
    eventually(lambda: parked not in it.workers(), every_s=1)
    eventually(lambda: "resolved replica_stalled" in it.story(), 120, every_s=1)
    it.watchdog.exec("watchdog", "policy", "set", "self-exit")
    assert it.settle() == HEALED
    return "none replaced; the alert's command did it"


def backstop(it):
    frozen, sibling = it.workers()
    frozen.signal("STOP")
    began = time.time()
    assert "may still restart it, if its own check of it fails" in it.alert("replica_frozen")
    it.successor(frozen, 400)
    took_s = time.time() - began
    assert it.settle() == ["firing replica_frozen", "resolved replica_frozen"]
    assert sibling in it.workers()
    # Swarm takes a task out of DNS a whole stop grace before it starts the next.
    assert it.last_ending() == ("gone" if isinstance(it.cluster, Swarm) else "restarted_by_engine")
    return f"alerted; the engine replaced it after {took_s:.0f} s"


def attached(it):
    parked, sibling = it.workers()
    (redis,), server = it.cluster.processes("redis"), it.cluster.program("redis")
    fetching = rf"addr={parked.address}:(\d+) .* cmd=brpop"
    port = eventually(lambda: re.search(fetching, server.exec("redis-cli", "client", "list")))[1]
    drop = ("nsenter", "--net", "--target", redis.pid, "iptables", "--jump", "DROP")
    redis.node.run(*drop, "-A", "INPUT", "-p", "tcp", "--source", parked.address, "--sport", port)
    began = time.time()
    new = it.successor(parked)
    took_s = time.time() - began
    assert it.settle() == HEALED
    assert it.workers() == [new, sibling]

    def has_done_a_job():
        it.cluster.program("worker").exec("celery", "--app", "tasks", "call", "note")
        return new.name in server.exec("redis-cli", "smembers", "workers").split()

    eventually(has_done_a_job, 120)
    return f"that one replaced, after {took_s:.0f} s"


DRILLS = {
    "Drill 1: one replica parks": drill_1,
    "Drill 5: Redis is down": drill_5,
    "Drill 10: all stay parked after an outage": drill_10,
    "A replica parks after `policy set alert-only`": policy,
    "A replica is frozen": backstop,
    "Drill 11: a restart is no cure": drill_11,
}


@pytest.fixture(params=[Swarm, Kubernetes], ids=["swarm", "kubernetes"])
def cluster(request, site):
    with request.param() as cluster:
        cluster.start(site.engine, site.image)
        yield cluster
        print(cluster.logs())


@pytest.mark.usefixtures("alone")
@pytest.mark.timeout(3000)
def test_the_watchdog_governs_and_the_engine_is_only_the_backstop(cluster, row):
    """The drills share one cluster, since it takes minutes to start."""
    for is_attached, drills in (
        (False, DRILLS),
        (True, {f"Attached Celery {CELERY} parks": attached}),
    ):
        deployment = Deployment(cluster, attached=is_attached)
        for title, drill in drills.items():
            cells = row("clusters", {"Platform": cluster.title, "Fault": title})
            cells["What happened"] = drill(deployment)
        if not is_attached:
            cluster.remove()
