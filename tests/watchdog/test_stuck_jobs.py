"""Jobs that run too long, at the default numbers, each beside the healthy job most like it."""

import msgspec
import pytest

from simulation.fleet import Process
from simulation.watch import Watch, limits_with, reporting
from stalldog.decide.round import Memory
from stalldog_agent.contract import HeldJob, HeldJobs
from stalldog_agent.stacks import Frame, JobName, Stack, Stacks
from stalldog_agent.values import Mode


@pytest.fixture
def replica():
    return Process("worker", "worker-1", by_address=False)


def after_a_quick_job(replica, **options):
    watch = Watch(replica, **options)
    replica.jobs.run_one()
    watch.run(2)
    return watch


def told(watch):
    return [(it.kind, it.severity) for it in watch.fired]


@pytest.mark.parametrize(("slots", "severity"), [(1, "warning"), (2, "critical")])
def test_a_stuck_job_alerts_after_a_minute_and_heals_nothing(replica, slots, severity):
    watch = after_a_quick_job(replica, mode=Mode.AUTO)
    replica.jobs.fill("save", slots)
    assert watch.run(58)[0][1] != "job_stuck"
    assert watch.run(12)[0][1] == "job_stuck"
    watch.run(600)
    assert told(watch) == [("job_stuck", severity)]
    assert watch.fired[0].text.endswith("give the watchdog WATCHDOG_JOB_TIMEOUT=save=1m")
    assert watch.memory.heals == ()
    replica.jobs.finish()
    watch.run(2)
    assert watch.alerts == ["firing job_stuck", "resolved job_stuck"]


def test_a_warning_is_followed_by_a_page_when_the_last_slot_goes(replica):
    watch = after_a_quick_job(replica)
    replica.jobs.fill("save", 1)
    watch.run(100)
    replica.jobs.running.append(("save", watch.now))
    watch.run(50)
    assert told(watch) == [("job_stuck", "warning")]
    watch.run(30)
    assert told(watch)[1:] == [("job_stuck", "critical")]


def test_a_task_that_has_never_finished_gets_an_hour(replica):
    watch = after_a_quick_job(replica)
    replica.jobs.fill("export")
    watch.run(3590)
    assert told(watch) == []
    watch.run(20)
    assert told(watch) == [("job_stuck", "critical")]
    assert "no job of that name has been seen to finish" in watch.fired[0].text


def test_a_task_that_is_sometimes_slow_alerts_once_though_both_sides_restart(replica):
    watch = after_a_quick_job(replica)
    for _night in range(3):
        replica.jobs.fill("save")
        watch.run(300)
        replica.jobs.finish()
        watch.run(4)
        replica.exit(watch.now)
        watch.now += 86400
        replica.boot(watch.now - 100, start_s=0)
        stored = msgspec.json.decode(msgspec.json.encode(watch.memory), type=Memory)
        watch.memory = msgspec.structs.replace(stored, last_round_at=None)
        watch.run(30, replica.jobs.run_one)
    assert watch.alerts == ["firing job_stuck", "resolved job_stuck"]


def test_a_sibling_teaches_its_service_and_no_other(replica):
    sibling = Process("worker", "worker-2", by_address=False)
    stranger = Process("mail", "mail-1", by_address=False)
    watch = Watch(replica, sibling, stranger)
    sibling.jobs.run_one()
    replica.jobs.fill("save")
    stranger.jobs.fill("save")
    watch.run(100)
    assert [it.replica for it in watch.fired] == ["worker-1"]


def test_a_job_that_sits_through_an_outage_is_not_stuck_and_teaches_nothing(replica):
    watch = after_a_quick_job(replica)
    replica.jobs.fill("save")
    watch.down = {"redis"}
    watch.run(400)
    watch.down = set()
    watch.run(20)
    replica.jobs.finish()
    watch.run(700)
    assert told(watch) == [("dependency_down", "critical")]
    assert watch.memory.paces["worker"]["q/save"].longest_s == 0.1


@pytest.mark.parametrize("limit", ["5m", "save=5m", "q=5m", "1m, save=5m", "q=1m, save=5m"])
def test_job_timeout_heals_a_replica_that_has_not_heard_of_it(replica, limit):
    watch = after_a_quick_job(replica, limits=limits_with(job_timeout=limit))
    replica.jobs.fill("save", 1)
    assert watch.run(310) == [("working", "job_stuck")]
    assert watch.fired[0].text.endswith("It is left alone until its limit of 5m00s.")
    assert watch.run(8) == [("stalled", "job_overdue")]


@pytest.mark.parametrize(
    "stated", [{"timeout_s": 3600, "own_timeout": True}, {"soft_timeout_s": 3600}], ids=str
)
def test_job_timeout_cuts_no_job_that_is_within_the_apps_own_limit(replica, stated):
    watch = after_a_quick_job(replica, limits=limits_with(job_timeout="1m"), mode=Mode.AUTO)
    replica.jobs.fill("save", 1)
    job = HeldJob("q", "0", "save", running_s=3000, **stated)
    watch.edit = reporting("local", jobs=HeldJobs((job,)))
    assert watch.run(60) == [("working", "job_stuck")]
    assert watch.memory.heals == ()
    assert watch.fired[0].text.endswith("It is left alone until its limit of 1h00m.")


def test_the_alert_names_the_innermost_line_of_the_app_in_that_job(replica):
    library = Frame("/usr/lib/python3/socket.py", 7, "recv")
    frames = (library, Frame("/app/tasks.py", 23, "audit", True), Frame("/app/a.py", 1, "f", True))
    stacks = (
        Stack("other", (Frame("/app/other.py", 5, "g", True),), "job", jobs=(JobName("q", "9"),)),
        Stack("thread", frames, "job", jobs=(JobName("q", "0"),), waits_on="a socket to db:5432"),
    )
    watch = after_a_quick_job(replica)
    replica.jobs.fill("save", 1)
    watch.run(58)
    assert watch.decision.wants_stacks == set()
    watch.run(2)
    assert watch.decision.wants_stacks == {"worker-1"}
    watch.more["stacks"] = {"worker-1": Stacks(replica.boot_id, stacks)}
    watch.run(4)
    (incident,) = watch.fired
    assert " It stands at tasks.py:23 in audit, and waits on a socket to db:5432. " in incident.text
    assert len(incident.evidence["stacks"]) == 2
    assert watch.decision.wants_stacks == set()
