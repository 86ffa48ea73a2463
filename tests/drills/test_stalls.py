"""Drills 1, 2, 7, 8 and 9: a replica that has stopped is named, and comes back."""

import signal

import pytest

from support.stack import LONGER_THAN_A_STALL_S, paste
from support.waiting import eventually, throughout

ONE_STALL = ["firing replica_stalled worker-1", "resolved replica_stalled worker-1"]


@pytest.mark.parametrize(
    ("mode", "method"), [("self-exit", "self-exit"), ("restart", "restart"), ("auto", "self-exit")]
)
def test_drill_01_the_parked_replica_alone_is_healed(stack, mode, method):
    watchdog = stack.fleet(mode)
    before = watchdog.boots
    watchdog.park("worker-1")
    stack.enqueue_edits(20)
    stack.all_edits_arrive()

    eventually(lambda: stack.inbox.story() == ONE_STALL)
    assert watchdog.heal_story == [f"{method} worker-1 cured"]
    assert watchdog.boots["worker-1"] != before["worker-1"]
    assert watchdog.boots["worker-2"] == before["worker-2"]
    assert ("worker-1 ended with exit code 75" in watchdog.log) == (method == "self-exit")

    (alert,) = stack.inbox.find("firing", "replica_stalled")
    assert (alert["service"], alert["reason"]) == ("worker", "fetch_parked")
    assert alert["text"] in watchdog.log
    assert alert["evidence"]["health"]["local"]["consumers"][0]["fetch_silence_s"] > 3
    [(health, logs)] = watchdog.evidence_of_cures
    assert before["worker-1"].encode() in health
    assert "takes jobs from" in logs


def test_drill_01_alert_only_names_the_replica_and_touches_nothing(stack):
    parked, sibling = stack.workers(2)
    watchdog = stack.watchdog(watching=[parked, sibling])
    eventually(lambda: watchdog.sees_well(2))
    parked.park()

    (alert,) = eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
    assert alert["command"] is None  # Nothing shows that it is a container.
    assert paste(alert["next"]).stdout.startswith("worker-1 of worker is stalled (fetch_parked)")
    throughout(3, lambda: parked.alive and watchdog.verdicts["worker-1"] == "stalled")
    parked.unpark()
    eventually(lambda: stack.inbox.story() == ONE_STALL)
    assert watchdog.heals == []


def test_drill_02_the_backlog_that_remains_restarts_nobody(stack):
    watchdog = stack.fleet("auto", "--backlog-after", "3s", CONCURRENCY=1)
    stack.enqueue_edits(150, work_s=0.25)
    watchdog.park("worker-1")

    eventually(lambda: stack.inbox.story() == ONE_STALL)
    assert stack.redis.llen("bull:store:wait") > 0
    stack.all_edits_arrive()
    assert watchdog.heal_story == ["self-exit worker-1 cured"]
    assert len(stack.inbox.find("firing", "backlog")) == 1


def test_drill_07_a_frozen_replica_is_restarted_without_its_long_grace(stack):
    watchdog = stack.fleet("auto", "--stop-grace", "150s")
    stack.enqueue_edits(30, work_s=0.5)
    watchdog.signal_replica("worker-1", signal.SIGSTOP)

    eventually(lambda: stack.inbox.find("resolved", "replica_frozen"))
    assert stack.inbox.story() == [line.replace("stalled", "frozen") for line in ONE_STALL]
    assert watchdog.heal_story == ["restart worker-1 cured"]
    assert watchdog.heals[0]["stop_s"] == 2
    stack.all_edits_arrive()


def test_drill_07_self_exit_cannot_help_a_frozen_replica_and_says_so(stack):
    watchdog = stack.fleet("self-exit", postgres=False)
    before = watchdog.boots
    watchdog.signal_replica("worker-1", signal.SIGSTOP)

    (alert,) = eventually(lambda: stack.inbox.find("firing", "replica_frozen"))
    assert (alert["severity"], alert["evidence"]["not_healed"]) == ("critical", "cannot_exit")
    watchdog.signal_replica("worker-1", signal.SIGCONT)
    eventually(lambda: stack.inbox.find("resolved", "replica_frozen"))
    throughout(LONGER_THAN_A_STALL_S, lambda: watchdog.boots == before)


@pytest.mark.parametrize("mode", ["self-exit", "restart"])
def test_drill_08_a_hung_job_is_named_and_never_runs_beside_its_retry(stack, mode):
    watchdog = stack.fleet(mode, postgres=False)
    job_id = stack.enqueue("hang", {"times": 1}, jobId="report-7")

    eventually(lambda: stack.inbox.find("resolved", "replica_stalled"))
    (alert,) = stack.inbox.find("firing", "replica_stalled")
    assert alert["reason"] == "job_overdue"
    assert "job report-7 (hang)" in alert["text"]
    assert stack.state(job_id) == "completed"
    assert [entry["event"] for entry in stack.journal()] == ["hang", "hang"]
    assert stack.job(job_id)["stc"] == "1"
    assert watchdog.heal_story == [f"{mode} {alert['replica']} cured"]


@pytest.mark.parametrize(("prefix", "exit_code"), [((), 1), (["nohup"], 64)])
def test_drill_09_a_gil_holder_leaves_and_is_counted_afterwards(stack, prefix, exit_code):
    watchdog = stack.fleet("self-exit", replicas=1, postgres=False, prefix=prefix)
    job_id = stack.enqueue("hold_the_gil", {"s": 3600})
    eventually(lambda: stack.journal("start"))
    stack.with_queue(lambda queue: queue.pause())  # So that the new process does not take it too.

    eventually(lambda: stack.inbox.find("resolved", "replica_frozen"))
    assert f"worker-1 ended with exit code {exit_code}\n" in watchdog.log
    assert "in hold_the_gil" in watchdog.log
    assert [(heal["alone"], heal["outcome"]) for heal in watchdog.heals] == [(True, "cured")]
    assert stack.state(job_id) == "paused"
