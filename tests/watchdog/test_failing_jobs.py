"""A replica that fails its jobs, at the default numbers, beside jobs that would fail anywhere."""

import pytest

from simulation.fleet import Process
from simulation.watch import Watch
from stalldog_agent.values import Mode

ERROR = "OSError: no space left on device"


@pytest.fixture
def pair():
    return [Process("worker", f"worker-{n}", by_address=False) for n in (1, 2)]


def work(watch, seconds, *errors, names=("save", "save")):
    """In each round each replica ends three jobs, with its error if it has one."""

    def each_round():
        for replica, error, name in zip(watch.fleet, errors, names, strict=False):
            for _ in range(3):
                replica.jobs.run_one(error, name)

    return watch.run(seconds, each_round)


def test_it_is_failing_once_a_sibling_keeps_finishing_the_same_task(pair):
    watch = Watch(*pair)
    assert work(watch, 10, ERROR, None)[0] == ("working", "jobs_failing")
    assert work(watch, 14, ERROR, None)[0] == ("failing", "fails_unlike_siblings")
    (incident,) = watch.fired
    assert (incident.kind, incident.replica) == ("replica_failing", "worker-1")
    assert f"while worker-2 finishes them; the last error was {ERROR}" in incident.text


@pytest.mark.parametrize(
    ("errors", "names"),
    [([ERROR], ["save"]), ([ERROR, ERROR], ["save", "save"]), ([ERROR, None], ["save", "ping"])],
    ids=["alone", "all fail", "the sibling finishes another task"],
)
def test_with_no_sibling_that_does_better_it_only_alerts(pair, errors, names):
    watch = Watch(*pair[: len(errors)], mode=Mode.AUTO)

    def severities():
        return [it.severity for it in watch.fired if it.replica == "worker-1"]

    work(watch, 28, *errors, names=names)
    assert severities() == []
    work(watch, 560, *errors, names=names)
    assert severities() == ["warning"]
    work(watch, 20, *errors, names=names)
    assert severities() == ["warning", "critical"]
    assert ERROR in watch.fired[0].text
    assert watch.memory.heals == ()
    work(watch, 2, None, None)
    assert watch.memory.incidents == {}


def test_bad_jobs_that_one_replica_happened_to_take_only_warn(pair):
    watch = Watch(*pair, mode=Mode.AUTO)
    work(watch, 14, ERROR)
    watch.run(600, pair[1].jobs.run_one)  # The good jobs that follow all go to the other.
    assert [it.severity for it in watch.fired] == ["warning"]
    assert watch.memory.heals == ()


def test_jobs_that_fail_in_an_outage_raise_only_its_alert(pair):
    watch = Watch(*pair, mode=Mode.AUTO)
    watch.down = {"redis"}
    work(watch, 900, ERROR, ERROR)
    watch.down = set()
    work(watch, 14, ERROR, None)  # One is slower to reconnect.
    work(watch, 60, None, None)
    assert watch.alerts == ["firing dependency_down", "resolved dependency_down"]
    assert watch.memory.heals == ()


@pytest.mark.parametrize(("last", "severities"), [(ERROR, ["warning"]), (None, [])])
def test_failures_add_up_over_processes_that_are_recycled(pair, last, severities):
    replica = pair[0]
    watch = Watch(replica, mode=Mode.AUTO)
    for _ in range(20):
        work(watch, 2, ERROR)
        work(watch, 2, last)
        replica.exit(watch.now, code=0)
        replica.boot(watch.now, start_s=0)
    assert [it.severity for it in watch.fired] == severities
    assert watch.memory.heals == ()
    work(watch, 2, None)
    assert watch.memory.incidents == {}


@pytest.mark.parametrize("state", ["stopped", "paused"])
def test_the_added_up_failures_end_when_an_operator_sets_the_replica_aside(pair, state):
    watch = Watch(*pair)
    for _ in range(20):
        work(watch, 2, ERROR)
        pair[0].exit(watch.now, code=0)
        pair[0].boot(watch.now, start_s=0)
    pair[0].set_aside = state
    watch.run(4)
    assert watch.alerts == ["firing replica_failing", "resolved replica_failing"]
