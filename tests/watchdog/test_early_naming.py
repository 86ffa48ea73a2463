"""A parked loop is named early where jobs wait for it, and is healed no sooner than any other."""

import pytest

from simulation.fleet import Process
from simulation.history import History
from simulation.watch import Watch, limits_with, reporting
from stalldog.decide.verdicts import early
from stalldog_agent.contract import Dependency
from stalldog_agent.values import Mode

NAMED = ["firing replica_stalled"]


def parked(name="worker-1", service="worker", by_address=False):
    replica = Process(service, name, by_address)
    replica.waiting = 3
    return replica


def park(*fleet, **options):
    watch = Watch(*fleet, **options)
    for replica in fleet:
        replica.parked = True
    return watch


def test_it_is_named_after_four_and_a_half_seconds_by_the_one_alert_of_its_stall():
    watch = park(parked())
    began = watch.now
    watch.run(4)
    assert (watch.alerts, watch.decision.look_again_at) == ([], began + 4.5)
    assert watch.decision.wants_stacks == {"worker-1"}
    watch.run(2)
    assert (watch.fired[0].severity, watch.fired[0].reason) == ("critical", "fetch_parked")
    assert watch.fired[0].text == (
        "worker-1 of worker is stalled: no reply from queue q for 6.0s with 2 of 2 slots free "
        "(normal is 1s; no job taken yet), while 3 job(s) wait. It is left alone: the mode is "
        "alert-only. To restart it: restart worker-1"
    )
    watch.fleet[0].waiting = 0  # A sibling has taken them.
    assert watch.run(10) == [("stalled", "fetch_parked")]
    assert watch.alerts == NAMED


def test_the_heal_waits_for_the_stall_to_be_confirmed():
    watch = park(parked(), mode=Mode.RESTART)
    watch.run(14)
    assert watch.fired[0].severity == "warning"
    assert watch.fired[0].text.endswith("It will be healed unless it recovers first.")
    assert watch.memory.heals == ()
    watch.run(2)
    assert (len(watch.memory.heals), watch.alerts) == (1, NAMED)


@pytest.mark.parametrize(
    ("lost_s", "alerts"), [(4, []), (10, [*NAMED, "resolved replica_stalled"])]
)
def test_a_client_that_gets_over_a_lost_connection_is_never_healed(lost_s, alerts):
    watch = park(parked(), mode=Mode.RESTART)
    watch.run(lost_s)
    watch.fleet[0].parked = False
    watch.run(20)
    assert (watch.alerts, watch.memory.heals) == (alerts, ())


def slow_broker(watch):
    watch.edit = reporting("shared", dependencies={"redis": Dependency(ok=True, latency_ms=900)})


@pytest.mark.parametrize(
    "doubt",
    [
        lambda watch: setattr(watch.fleet[0], "waiting", 0),
        lambda watch: watch.fleet[0].jobs.fill("export", 1),
        lambda watch: watch.down.add("redis"),
        lambda watch: setattr(watch, "edit", reporting("shared", dependencies={})),
        lambda watch: setattr(watch, "limits", limits_with(stall_after="1m")),
        slow_broker,
    ],
    ids=["no job waits", "a job runs", "outage", "no probe", "a longer stall_after", "slow broker"],
)
def test_with_less_evidence_it_waits_as_long_as_ever(doubt):
    watch = park(parked())
    doubt(watch)
    watch.run(14)
    assert NAMED[0] not in watch.alerts


def test_services_that_park_together_still_get_one_alert():
    watch = park(*(parked(f"{name}-1", name) for name in ("mail", "sms", "store")))
    watch.fleet[1].waiting = watch.fleet[2].waiting = 0
    watch.run(20)
    assert watch.alerts == ["firing fleet_stalled"]


def test_an_outage_does_not_resolve_it():
    watch = park(parked())
    watch.run(6)
    watch.down = {"redis"}
    watch.run(20)
    assert [it for it in watch.alerts if "stalled" in it] == NAMED


def test_somebody_is_paged_if_the_promised_heal_cannot_be_made():
    watch = park(parked(by_address=True), mode=Mode.SELF_EXIT)
    watch.run(6)
    watch.fleet[0].frozen_at = watch.now
    watch.run(30)
    assert [(it.kind, it.severity) for it in watch.fired] == [
        ("replica_stalled", "warning"),
        ("heal_failed", "critical"),
    ]
    assert "cannot be healed after all" in watch.fired[1].text


def test_it_breaks_no_invariant_of_the_simulation(monkeypatch):
    """The simulation's stalls are confirmed before the least wait is over, so that is lifted."""
    monkeypatch.setattr(early, "_LEAST_EXCESS_S", 0)
    named, real = [], early._parked
    monkeypatch.setattr(early, "_parked", lambda it: named.append(real(it)) or named[-1])
    for seed in range(100):
        History(seed).play()
    assert any(named)
