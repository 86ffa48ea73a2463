"""What a blocked loop is excused, in plain numbers."""

import pytest

from stalldog_agent.local_fault import job_timeout_s, local_fault
from stalldog_agent.monitor.meter import Meter

STALL_AFTER_S = 10


class Loop:
    def __init__(self):
        self.now = 0.0
        self.meter = Meter("q", concurrency=5, fetch_every_s=1, clock=lambda: self.now)

    def run_job(self, *, blocks_s, timeout_s):
        job, since = self.meter.job_taken("blocker", timeout_s=timeout_s), self.now
        self.block(blocks_s, [job], since)
        self.meter.job_ended(job)

    def block(self, for_s, by, since):
        self.now += for_s
        self.meter.blocked("job_holds_gil", since, by)

    @property
    def fault(self):
        consumers = [self.meter.read(STALL_AFTER_S)]
        fault = local_fault(consumers, stall_after_s=STALL_AFTER_S, calm_s={})
        return fault and fault.reason


@pytest.mark.parametrize(("between_s", "fault"), [(0, None), (0.1, None), (0.5, "fetch_parked")])
def test_only_the_time_between_blocks_is_silence(between_s, fault):
    loop = Loop()
    for _ in range(30):
        loop.now += between_s
        loop.block(2, [], loop.now)
    assert loop.fault == fault


def test_a_job_is_not_late_for_anothers_block_and_is_for_its_own():
    loop = Loop()
    job = loop.meter.job_taken("neighbour", timeout_s=5)
    loop.run_job(blocks_s=3000, timeout_s=3600)
    assert loop.fault is None
    loop.block(16, [job], loop.now)
    assert loop.fault == "job_overdue"


def test_a_stream_of_blocking_jobs_does_not_hide_one_that_hangs():
    loop = Loop()
    loop.meter.job_taken("hung", timeout_s=5)
    while loop.fault is None and loop.now < 1000:
        loop.run_job(blocks_s=1, timeout_s=30)
    assert (loop.fault, loop.now) == ("job_overdue", 5 + STALL_AFTER_S + 30 + 1)


def test_one_task_that_goes_on_failing_keeps_a_grant_for_failures_good():
    outcomes = Loop().meter.outcomes
    for id in "123":
        outcomes.failed("save", id, "OSError")
        outcomes.finished("ping", 0.1)
        assert outcomes.still_failing == (id == "3")
    outcomes.finished("save", 0.1)
    assert not outcomes.still_failing


def test_jobs_that_fail_in_turn_at_each_retry_count_once_each():
    outcomes = Loop().meter.outcomes
    for id in "ababab":
        outcomes.failed("save", id, "OSError")
    assert outcomes.failed_in_a_row == 2


@pytest.mark.parametrize(
    ("queue", "limits", "limit_s"),
    [
        ("mail,reports", {"*": 5, "reports": 7200}, 7200),
        ("mail,reports", {"*": 600, "reports": 5}, 600),
        ("mail,reports", {"reports": 5}, None),
        ("mail,reports", {"reports": 7200, "save": 5}, 5),
        ("mail,rep…", {"*": 5, "reports": 7200}, 7200),
    ],
)
def test_a_consumer_of_several_queues_gets_the_longest_of_their_limits(queue, limits, limit_s):
    assert job_timeout_s(limits, queue, "save") == limit_s
