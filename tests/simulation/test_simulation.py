import pytest
from msgspec.structs import replace

from simulation import history
from simulation.history import History
from simulation.referee import Violation
from stalldog.decide import round
from stalldog.decide.alerts import backlogs, jobs, services
from stalldog.decide.healing import admission, govern, heals, open_faults
from stalldog.decide.verdicts import failures, paces, rules
from stalldog_agent.values import Mode

HISTORIES = 400


def test_no_history_breaks_an_invariant():
    healed = sum(History(seed).play() for seed in range(HISTORIES))
    assert healed > HISTORIES / 3  # A core that never heals would pass the rest.


def without(entry):
    tables = (rules, "RULES"), (govern, "GUARDS"), (round, "_TOPICS")
    module, table = next(it for it in tables if entry in getattr(*it))
    return module, table, tuple(it for it in getattr(module, table) if it is not entry)


def unaware_of_the_store(memory, seen, *rest):
    """Both the governor and the last check guard against this, so the fact itself is hidden."""
    return round.decide(memory, replace(seen, store_problem=None), *rest)


def deaf_to_goodbyes(memory, seen, *rest):
    return round.decide(memory, replace(seen, goodbyes=frozenset()), *rest)


def unaware_of_operators(memory, seen, *rest):
    replicas = tuple(replace(it, ignored=None) for it in seen.replicas)
    return round.decide(memory, replace(seen, replicas=replicas), *rest)


# What is broken, the invariant that must notice, and the seed at which to begin the search.
BREAKAGES = {
    "ignored": ((history, "decide", unaware_of_operators), "an operator paused or stopped", 13),
    "draining": (without(rules.starting_or_draining), "a drain is never cut", 234),
    "unobservable": (without(rules.unobservable), "no fault of its own", 74),
    "held": (without(rules.held), "outage", 66),
    "stalled": (without(rules.stalled), "every curable stall is healed", 9),
    "unrecorded": ((history, "decide", unaware_of_the_store), "cannot be recorded", 529),
    "one at a time": (without(govern.one_at_a_time), "one heal at a time", 24),
    "isolated once": (without(govern.isolated_once), "isolation gets one restart", 608),
    "wave": (without(govern.wave_trial_failed), "one trial heal", 41),
    "budget": (without(govern.budget_spent), "the budget is never passed", 10),
    "trial": (without(govern.trial_uncured), "others wait", 389),
    "back-off": (without(govern.backing_off), "the back-off grows", 1231),
    "mode": ((admission.Admission, "mode", lambda *_: Mode.AUTO), "is made in alert-only", 20),
    "recheck": ((heals, "_rechecked", lambda *_: True), "healed", 578),
    "lateness": ((round, "lateness", lambda *_: None), "only just woken", 491),
    "blindness": ((round, "blindness", lambda *_: None), "no fault of its own", 1630),
    "stuck jobs": (without(jobs.stuck_jobs), "met by silence", 10),
    "failing jobs": (without(jobs.failing_jobs), "met by silence", 54),
    "crash loops": (without(services.crash_loops), "met by silence", 3),
    "missing replicas": (without(services.missing_replicas), "met by silence", 13),
    "backlogs": (without(backlogs.backlogs), "met by silence", 53),
    "turns": ((failures, "_TURNS", 0), "bad jobs", 114),
    "failing once": (without(govern.failing_once), "failing jobs get one heal", 414),
    "unknown tasks": ((paces, "UNKNOWN_TASK_WAITS", 1), "paged for a look-alike", 0),
    "goodbyes": ((history, "decide", deaf_to_goodbyes), "paged for a look-alike", 149),
    "recovery": ((open_faults, "_recovered", lambda *_: False), "every alert resolves", 2),
}


@pytest.mark.parametrize("name", BREAKAGES)
def test_it_catches_each_broken_guard(name, monkeypatch):
    breakage, promise, first_seed = BREAKAGES[name]
    monkeypatch.setattr(*breakage)
    for seed in range(first_seed, first_seed + 10_000):
        try:
            History(seed).play()
        except Violation as violation:
            if promise in str(violation):
                print(f"seed {seed}: {violation}")
                monkeypatch.undo()
                History(seed).play()  # The same history is sound with the guard in place.
                return
    pytest.fail(f"no history shows that {name!r} is broken")
