"""What a new process must show before its heal counts as a cure, at the default numbers."""

import dataclasses

import pytest
from msgspec.structs import replace

from simulation.fleet import Process
from simulation.watch import Watch, reporting
from stalldog.decide.healing.heals import Stage
from stalldog_agent.values import Mode

ERROR = "OSError: no space left on device"


def paused_for(reason):
    def edit(sample):
        (consumer,) = sample.health.local.consumers
        paused = dataclasses.replace(consumer, paused=True, paused_reason=reason)
        return reporting("local", consumers=(paused,))(sample)

    return edit


def restart_the_first(watch):
    (heal,) = watch.memory.heals
    watch.memory = replace(watch.memory, heals=(heal.enter(Stage.VERIFYING, watch.now),))
    watch.fleet[0].exit(watch.now)
    watch.fleet[0].boot(watch.now, start_s=0)
    return watch


@pytest.fixture
def watch():
    """Its replica has just been restarted for a stall."""
    replica = Process("worker", "worker-1", by_address=False)
    watch = Watch(replica, mode=Mode.RESTART)
    replica.parked = True
    watch.run(16)
    return restart_the_first(watch)


@pytest.fixture
def after_failing():
    """Its first replica has just been restarted for failing what the second finishes."""
    bad, good = (Process("worker", f"worker-{n}", by_address=False) for n in (1, 2))
    watch = Watch(bad, good, mode=Mode.RESTART)

    def work():
        for _ in range(3):
            bad.jobs.run_one(ERROR)
            good.jobs.run_one()

    watch.run(24, work)
    return restart_the_first(watch)


def outcomes(watch):
    return [heal.outcome for heal in watch.memory.heals]


@pytest.mark.parametrize("reason", ["dependency_down", "starting"])
def test_a_process_that_still_waits_for_its_own_checks_is_not_cured(watch, reason):
    watch.edit = paused_for(reason)
    watch.run(40)
    assert outcomes(watch) == [None]
    assert watch.alerts == ["firing replica_stalled"]
    watch.edit = lambda sample: sample
    watch.run(14)
    assert outcomes(watch) == ["cured"]
    assert watch.alerts[1:] == ["resolved replica_stalled"]


def test_a_heal_does_not_wait_for_ever_on_such_a_process(watch):
    watch.edit = paused_for("dependency_down")
    watch.run(600)
    assert outcomes(watch) == ["failed"]
    assert watch.alerts == ["firing replica_stalled"]


@pytest.mark.parametrize("reason", ["operator", "rate_limit"])
def test_a_process_that_is_paused_on_purpose_is_cured(watch, reason):
    watch.edit = paused_for(reason)
    watch.run(14)
    assert outcomes(watch) == ["cured"]


def test_a_replica_with_no_fault_that_waits_for_its_checks_is_not_in_doubt():
    watch = Watch(Process("worker", "worker-1", by_address=False), mode=Mode.AUTO)
    watch.edit = paused_for("dependency_down")
    assert watch.run(60) == [("paused", "paused")]
    assert not watch.decision.diagnoses["worker-1"].doubtful
    assert watch.alerts == []


def test_a_process_that_has_only_failed_is_not_cured_of_failing(after_failing):
    watch, jobs = after_failing, after_failing.fleet[0].jobs
    jobs.run_one(ERROR)
    watch.run(40)
    assert outcomes(watch) == [None]
    assert "fault:worker-1" in watch.memory.incidents
    jobs.run_one()
    watch.run(14)
    assert outcomes(watch) == ["cured"]
    assert "fault:worker-1" not in watch.memory.incidents


@pytest.mark.parametrize("errors", [[], [None, ERROR]], ids=["no job", "one bad job"])
def test_a_quiet_queue_or_a_bad_job_does_not_keep_it_from_being_cured(after_failing, errors):
    for error in errors:
        after_failing.fleet[0].jobs.run_one(error)
    after_failing.run(14)
    assert outcomes(after_failing) == ["cured"]
