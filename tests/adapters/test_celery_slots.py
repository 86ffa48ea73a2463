"""How long a place in Celery's prefork pool may go without a child that works."""

import os
import time

from stalldog_agent.adapter.celery_board import Row
from stalldog_agent.adapter.celery_slots import Slot

GRACE_S = 0.125
LEAVING = Row(up=False, job=7, begun_at=0, ended_at=0)
IDLE = 2**22 + 1
"""No process has this id, so it uses no CPU."""


def is_excused(slot, graces, pid=IDLE, row=None):
    return slot.is_on_its_way(pid, row, graces * GRACE_S, GRACE_S)


def work():
    until = time.process_time() + GRACE_S / 10
    while time.process_time() < until:
        pass
    return os.getpid()


def test_an_exit_and_the_next_start_each_have_the_grace():
    slot = Slot(0)
    assert is_excused(slot, 0, row=LEAVING)
    assert is_excused(slot, 0.9)
    assert is_excused(slot, 1.8)
    assert not is_excused(slot, 2)


def test_only_a_job_that_began_since_renews_the_grace():
    slot = Slot(0)
    assert is_excused(slot, 1)
    slot.worked_at(0.5 * GRACE_S)
    assert not is_excused(slot, 2)
    slot.worked_at(2.5 * GRACE_S)
    assert is_excused(slot, 3)


def test_a_child_that_works_at_its_start_has_ten_graces():
    slot = Slot(0)
    assert [is_excused(slot, graces, work()) for graces in range(11)] == [True] * 10 + [False]


def test_one_that_follows_a_failed_start_earns_none():
    slot = Slot(0)
    assert is_excused(slot, 0)
    assert not is_excused(slot, 1, work())
