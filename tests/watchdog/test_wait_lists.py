"""Work that waits, at the default numbers. No message here carries a time, as in Celery."""

import pytest

from simulation.fleet import Process
from simulation.watch import Watch, reporting
from stalldog_agent.contract import WaitList
from stalldog_agent.values import Mode


@pytest.fixture
def replica():
    return Process("worker", "worker-1", by_address=False)


@pytest.fixture
def watch(replica):
    watch = Watch(replica, mode=Mode.AUTO)
    yield watch
    assert watch.memory.heals == ()


def test_a_list_that_does_not_move_alerts_and_names_who_could_take_it(replica, watch):
    replica.waiting = 122
    assert watch.run(60) == [("idle", "jobs_wait")]
    assert watch.fired == []
    watch.run(10)
    (incident,) = watch.fired
    assert (incident.kind, incident.reason) == ("backlog", "wait_list_still")
    assert "122 jobs wait in q, and none has been taken for 1m" in incident.text
    assert "Suspect: worker-1" in incident.text
    replica.jobs.run_one()
    watch.run(2)
    assert watch.alerts == ["firing backlog", "resolved backlog"]


def test_a_list_that_grows_while_its_jobs_are_taken_is_moving(replica, watch):
    def each_round():
        replica.waiting += 5
        replica.jobs.run_one()

    watch.run(600, each_round)
    assert watch.fired == []


def test_a_list_that_an_unwatched_worker_shortens_is_moving(replica, watch):
    replica.waiting = 1000
    watch.run(600, lambda: setattr(replica, "waiting", replica.waiting - 1))
    assert watch.fired == []


@pytest.mark.parametrize("taking", [False, True])
def test_more_replicas_are_advised_only_while_jobs_are_taken(replica, watch, taking):
    """The list is old when it is first read, so it has not yet been seen to stand still."""
    replica.jobs.fill("export")
    watch.run(100)
    watch.edit = reporting("shared", wait_lists=(WaitList("q", 3, oldest_age_s=70),))
    watch.run(14, replica.jobs.run_one if taking else lambda: None)
    (incident,) = watch.fired
    assert ("may need more replicas" in incident.text) is taking
    assert ("(export) of q has run for" in incident.text) is not taking


def test_a_pause_is_named_only_while_jobs_grow_old(replica, watch):
    replica.app_paused = True
    assert watch.run(3600) == [("paused", "paused")]
    assert watch.fired == []
    replica.waiting = 3
    watch.run(70)
    (incident,) = watch.fired
    assert (incident.reason, incident.severity) == ("paused", "warning")
    assert "Paused: worker-1 (operator). No replica is healed for a pause." in incident.text


def test_a_pause_is_not_believed_for_ever_where_no_list_can_be_read(replica, watch):
    replica.app_paused, watch.edit = True, reporting("shared", wait_lists=())
    watch.run(590)
    assert watch.fired == []
    watch.run(20)
    assert [it.reason for it in watch.fired] == ["paused"]


@pytest.mark.parametrize(("late_s", "reasons"), [(55, []), (65, ["scheduled_overdue"])])
def test_scheduled_jobs_that_are_long_overdue(watch, late_s, reasons):
    watch.edit = reporting("shared", wait_lists=(WaitList("q", 0, late=4, late_s=late_s),))
    assert watch.run(60) == [("idle", "jobs_wait")]
    assert [it.reason for it in watch.fired] == reasons
