"""Replicas that Swarm or Kubernetes runs, in the real core and store. tests/field has both live."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from simulation.fleet import Process
from stalldog.config.values import as_target
from stalldog.decide.facts import Recheck
from stalldog.decide.healing.heals import Stage
from stalldog.runtimes import RuntimeContext, targets
from stalldog.runtimes.engine_dns import kubectl
from stalldog.store.report import read_report
from stalldog_agent.values import Mode
from support.night import Night

TASK = "pr3oy9k4z1rhsbfavmuoim4gy"


class Managed(Process):
    manager = "Kubernetes"

    def describe(self, now):
        return replace(super().describe(now), manager=self.manager)


class Cluster(Night):
    """Its one replica exits on a grant. With `renames`, the next has another name and address."""

    renames = False

    def __init__(self, folder, mode, manager="Kubernetes"):
        super().__init__(folder)
        self.replica = Managed("worker", "worker-0", by_address=True)
        self.replica.manager, self.fleet = manager, (self.replica,)
        self.policy = replace(self.policy, configured=mode)
        self.more["named_services"] = frozenset({"worker"})
        self.run(20)

    def after_round(self):
        self.record(self.decision)
        checking = (it for it in self.memory.heals if it.stage is Stage.CHECKING)
        self.more["rechecked"] = {it.key: Recheck(self.now, self.now) for it in checking}
        if self.decision.grants:
            self.start_again()

    def start_again(self):
        self.replica.exit(self.now)
        self.replica.boot(self.now, start_s=1)
        if self.renames:
            self.replica.name = f"worker-{self.replica.boots}"

    def report(self):
        return read_report(self.database, 0, self.now).services["worker"]


def test_an_alert_does_not_promise_that_the_engine_will_leave_it_alone(tmp_path):
    cluster = Cluster(tmp_path, Mode.ALERT_ONLY)
    cluster.replica.parked = True
    cluster.run(20)
    assert cluster.fired[0].text.endswith(
        "The watchdog does not heal it: the mode is alert-only. "
        "Kubernetes may still restart it, if its own check of it fails."
    )


@pytest.mark.parametrize(
    ("manager", "frozen_s", "ending"),
    [
        ("Kubernetes", 120, "restarted_by_engine"),
        (None, 120, "restarted_by_hand"),
        ("Kubernetes", 24, "healed_by_self_exit"),  # As when a call holds the GIL.
    ],
)
def test_who_ended_a_frozen_process(tmp_path, manager, frozen_s, ending):
    cluster = Cluster(tmp_path, Mode.SELF_EXIT, manager)
    cluster.replica.frozen_at = cluster.now
    cluster.run(frozen_s)
    cluster.start_again()
    cluster.run(30)
    assert cluster.alerts == ["firing replica_frozen", "resolved replica_frozen"]
    assert cluster.report().ended == {ending: 1}


@pytest.mark.parametrize("renames", [False, True])
def test_the_back_off_grows_though_each_replacement_has_a_new_name(tmp_path, renames):
    cluster = Cluster(tmp_path, Mode.SELF_EXIT, "Swarm")
    cluster.renames = renames
    cluster.replica.parked = cluster.replica.born_parked = True
    cluster.run(400)
    heals = cluster.memory.heals
    waits_s = [after.started_at - before.ended_at for before, after in pairwise(heals)]
    assert waits_s == pytest.approx([10, 20, 40, 80], abs=2)
    assert cluster.alerts.count("firing gave_up") == 1
    (counted,) = cluster.database.read("SELECT sum(count) FROM tallies WHERE name = 'heals'")
    assert tuple(counted) == (5,)


@pytest.mark.parametrize(
    ("container", "manager", "command"),
    [
        (f"shop_worker.2.{TASK}", "Swarm", "docker service update --force shop_worker"),
        (f"shop.eu_worker.{TASK}.{TASK}", "Swarm", "docker service update --force shop.eu_worker"),
        ("shop-worker-1", None, None),
        ("shop.2.worker", None, None),
    ],
)
def test_a_swarm_task_is_known_by_its_name(monkeypatch, container, manager, command):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    found = targets.Targets([as_target("worker=http://10.0.0.1:4002")], RuntimeContext(lambda: 0))
    (replica,) = (targets._named(it, container) for it in found.replicas.values())
    assert (replica.manager, replica.restart_command) == (manager, command)


@pytest.mark.parametrize(
    "host", ["worker.jobs", "worker.jobs.svc", "worker-0.worker.jobs.svc.cluster.local."]
)
def test_a_pod_in_another_namespace_is_deleted_there(host):
    assert kubectl("delete pod", host) == ("kubectl", "-n", "jobs", "delete", "pod")
