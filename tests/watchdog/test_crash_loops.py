"""Replicas that do not stay or are not there, at the default numbers, beside orderly ends."""

import pytest

from simulation.fleet import Process
from simulation.watch import Watch, limits_with
from stalldog.decide.facts import Stop
from stalldog.decide.policy import Change, Policy

EACH_RUNTIME = pytest.mark.parametrize("by_address", [False, True], ids=["engine", "target"])


def fleet(count, by_address=False):
    return [Process("worker", f"worker-{n + 1}", by_address) for n in range(count)]


def live_and_end(watch, replicas, times, *, code=139, lives_s=6, goodbye=False):
    for _ in range(times):
        for replica in replicas:
            if goodbye:
                watch.more["goodbyes"] = {*watch.more.get("goodbyes", ()), replica.boot_id}
            replica.exit(watch.now, code)
        watch.run(2)
        for replica in replicas:
            replica.boot(watch.now, start_s=0)
        watch.run(lives_s)


def told(watch):
    return [(it.kind, it.severity) for it in watch.fired]


@EACH_RUNTIME
def test_four_short_lives_are_a_crash_loop_though_a_sibling_is_well(by_address):
    crashing, well = fleet(2, by_address)
    watch = Watch(crashing, well)
    live_and_end(watch, [crashing], 3)
    assert told(watch) == []
    live_and_end(watch, [crashing], 5)
    assert told(watch) == [("crash_loop", "critical")]
    assert "of worker is in a crash loop: 4 processes have ended" in watch.fired[0].text
    watch.run(60)
    assert "no process of it has ended for" in watch.memory.incidents["crash_loop:worker"].text
    watch.run(30)
    assert watch.alerts == ["firing crash_loop", "resolved crash_loop"]


@EACH_RUNTIME
def test_replicas_that_die_together_are_one_crash(by_address):
    watch = Watch(*fleet(5, by_address))
    live_and_end(watch, watch.fleet, 1, lives_s=100)
    assert told(watch) == []


@EACH_RUNTIME
def test_a_worker_that_is_recycled_after_each_job_is_in_no_loop(by_address):
    watch = Watch(*fleet(1, by_address))
    live_and_end(watch, watch.fleet, 20, code=0, goodbye=by_address)
    assert told(watch) == []


@EACH_RUNTIME
def test_a_worker_that_exits_while_its_broker_is_down_is_in_no_loop(by_address):
    watch = Watch(*fleet(1, by_address))
    watch.down = {"redis"}
    live_and_end(watch, watch.fleet, 20, code=1)
    watch.down = set()
    watch.run(100)
    assert told(watch) == [("dependency_down", "critical")]


@EACH_RUNTIME
def test_no_workers_at_all_is_critical_and_a_deploys_gap_is_nothing(by_address):
    watch = Watch(*fleet(2, by_address))
    replicas, watch.fleet = watch.fleet, ()
    watch.run(40)
    watch.fleet = replicas[:1]  # And scaled down.
    watch.run(600)
    assert told(watch) == []
    watch.fleet = ()
    watch.run(48)
    assert told(watch) == [("replicas_missing", "critical")]
    assert watch.fired[0].text.startswith("worker has had no workers at all for 46s.")


def test_a_service_that_is_meant_to_be_gone_is_dismissed_by_name():
    watch = Watch(*fleet(1))
    watch.fleet = ()
    watch.run(60)
    assert watch.fired[0].text.endswith("watchdog policy reset --service=worker")
    for service, still_open in ((None, 1), ("worker", 0)):
        watch.policy = Policy(changes=(Change(verb="reset", service=service, at=watch.now),))
        watch.run(600)
        assert len(watch.memory.incidents) == still_open


@pytest.mark.parametrize(
    ("stop", "alerts"),
    [(Stop.WITH_ITS_PROJECT, []), (Stop.ALONE, [("replicas_missing", "warning")])],
)
def test_an_operator_who_removes_the_workers_is_not_paged(stop, alerts):
    watch = Watch(*fleet(2))
    watch.fleet, watch.more["stops"] = (), {"worker": stop}
    watch.run(600)
    assert told(watch) == alerts


@pytest.mark.parametrize(("least", "left", "reasons"), [(2, 1, ["too_few"]), (0, 0, [])])
def test_min_replicas(least, left, reasons):
    watch = Watch(*fleet(2), limits=limits_with(services=f"worker.min_replicas={least}"))
    watch.fleet = watch.fleet[:left]
    watch.run(600)
    assert [it.reason for it in watch.fired] == reasons


@pytest.mark.parametrize(("code", "severity"), [(0, "warning"), (1, "critical")])
def test_processes_that_end_before_any_has_answered(code, severity):
    (replica,) = fleet(1)
    replica.exit(float("inf"))
    watch = Watch(replica)
    watch.run(600, lambda: replica.exit(float("inf"), code))
    assert told(watch) == [("crash_loop", severity)]


@pytest.mark.parametrize(("socket", "alerts"), [(True, []), (False, [("crash_loop", "critical")])])
def test_an_address_that_comes_and_goes_is_a_crash_unless_the_engine_knows_better(socket, alerts):
    steady, glimpsed = Process("worker", "a", not socket), Process("worker", "b", by_address=True)
    glimpsed.exit(float("inf"))
    watch = Watch(steady)
    for _ in range(8):
        for watch.fleet in ((steady, glimpsed), (steady,)):
            watch.run(2)
    assert told(watch) == alerts
