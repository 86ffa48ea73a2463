import json
import math
from pathlib import Path

import msgspec
import pytest

from stalldog_agent.contract import Consumer
from stalldog_agent.local_fault import Timings, local_fault
from stalldog_worker import Meter

TABLE = json.loads((Path(__file__).parents[1] / "cases/local_rule.json").read_text())


@pytest.mark.parametrize("case", TABLE["cases"], ids=lambda case: case["name"])
def test_the_local_rule(case):
    fault = local_fault(
        [msgspec.convert(TABLE["consumer"] | case.get("consumer", {}), Consumer)],
        stall_after_s=10,
        calm_s=case.get("calm_s", {}),
        watched_s=case.get("watched_s", math.inf),
    )
    assert (fault.reason if fault else None) == case["fault"]


@pytest.mark.parametrize(
    ("checks", "lasted_s", "confirmed"), [(3, 4, True), (2, 60, False), (9, 1, False)]
)
def test_a_fault_needs_both_the_checks_and_the_time_that_they_take(checks, lasted_s, confirmed):
    assert Timings().confirms(checks, lasted_s) == confirmed


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def meter(clock):
    return Meter("q", concurrency=1, fetch_every_s=1, clock=clock)


def test_silence_counts_from_when_a_slot_came_free(meter, clock):
    job = meter.job_taken("1")
    clock.now = 100
    assert meter.read(10).fetch_silence_s == 0
    meter.job_ended(job)
    clock.now = 103
    assert (meter.read(10).fetch_silence_s, meter.read(10).last_job_taken_age_s) == (3, 103)


def test_a_pause_that_is_not_renewed_stops_hiding_the_silence(meter, clock):
    meter.pause("rate_limit", for_s=5)
    clock.now = 4
    assert (meter.read(10).paused_reason, meter.read(10).fetch_silence_s) == ("rate_limit", 0)
    clock.now = 25
    assert (meter.read(10).paused, meter.read(10).fetch_silence_s) == (False, 20)


def test_a_job_is_overdue_only_stall_after_past_a_timeout_of_its_own(meter, clock):
    meter.job_taken("timed", "save", timeout_s=30)
    meter.job_taken("untimed")
    clock.now = 40
    assert meter.read(10).overdue == 0
    clock.now = 4000
    assert [job.id for job in meter.read(10).overdue_jobs] == ["timed"]
