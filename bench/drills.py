"""Faults in real containers, under our watchdog and under the baseline.

The baseline needs minutes for each, in which next to nothing runs, so the trials overlap.
"""

import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from support.waiting import eventually

from .arena import PATIENCE_S, Arena, notes
from .figures import Ahead, AtMost, Row
from .plan import Plan

WATCH_S = 330
OUTAGE_S = 120
LONG_JOB_S = 12
LONG_AT_ONCE = 22
"""An engine has addresses for about 30 networks."""
SHORT_AT_ONCE = 3
"""Beside twenty other stacks, two cores take seconds to start a process."""

BASELINE, AUTO, RESTART = "baseline", "auto", "restart"
"""A trial's side: the baseline, or our watchdog in that mode."""

_setting_up = threading.Semaphore(1)
"""Starting processes is the one costly part. One arena at a time leaves the rest a free core."""


def park_one(arena: Arena) -> float:
    arena.workers[0].park()
    return time.time()


def park_one_for_good(arena: Arena) -> float:
    arena.workers[0].exec("touch", "/tmp/incurable")
    return park_one(arena)


def freeze_one(arena: Arena) -> float:
    arena.workers[0].handle.kill("STOP")
    return time.time()


def park_all_in_a_blip(arena: Arena) -> float:
    arena.site.redis.handle.stop()
    for worker in arena.workers:
        worker.park()
    time.sleep(10 * arena.scale)
    arena.site.redis.handle.start()
    return time.time() + arena.settle_s


def outage(server: Any, arena: Arena) -> float:
    began = time.time()
    server.handle.stop(timeout=2)
    time.sleep(OUTAGE_S * arena.scale)
    server.handle.start()
    return began


def operate(arena: Arena) -> float:
    """A one-off container, a pause, and a scale to four and back, with a drain."""
    began = time.time()
    one_off = ["sh", "-c", "echo bench booted one-off - 0; exec sleep 3600"]
    arena.add_worker(one_off, **{"com.docker.compose.oneoff": "True"})
    extra = [arena.add_worker(), arena.add_worker()]
    arena.workers[0].pause()
    time.sleep(60 * arena.scale)
    if arena.workers[0].state["Paused"]:
        arena.workers[0].handle.unpause()
    for worker in extra:
        worker.handle.stop(timeout=150)
    return began


@dataclass(frozen=True)
class Drill:
    title: str
    inject: Callable[[Arena], float]
    """Returns the time from which the recovery counts."""
    job_s: float = 0.05
    rate: float = 3
    postgres: bool = False
    faulty: int = 1
    target_s: float | None = None
    """For the recovery, if this drill times one."""
    count_for_s: float | None = None
    """How long this drill counts restarts, if it does."""
    cures: float = 0
    """How many restarts of the first replica are not needless."""


# Ten slots of 12 s jobs take 0.83 jobs a second, so even two replicas leave a backlog.
_FULL: dict[str, Any] = {"job_s": LONG_JOB_S, "rate": 2, "count_for_s": WATCH_S}
_LIGHT: dict[str, Any] = {"job_s": LONG_JOB_S, "rate": 0.8, "count_for_s": OUTAGE_S + 45}
DRILLS = {
    1: Drill("one replica parks, its sibling keeps up", park_one, target_s=20),
    2: Drill("one parks, its sibling falls behind", park_one, target_s=20, cures=1, **_FULL),
    10: Drill("all stay parked after a Redis blip", park_all_in_a_blip, faulty=2, target_s=20),
    7: Drill("a frozen process", freeze_one, target_s=30),
    5: Drill("Redis is down", lambda it: outage(it.site.redis, it), **_LIGHT),
    6: Drill("Postgres is down", lambda it: outage(it.postgres, it), postgres=True, **_LIGHT),
    11: Drill("a restart is no cure", park_one_for_good, cures=float("inf"), **_FULL),
    16: Drill("an operator pauses, scales and runs a one-off", operate, **_LIGHT),
}


@dataclass(frozen=True)
class Outcome:
    recovery_s: float
    restarts: list[int]
    needless: float
    jobs_cut: int


def taking_jobs_again_at(faulty: list[Any]) -> float | None:
    """When a process that is not its container's first took a job."""
    times = []
    for worker in faulty:
        later = {it.boot for it in notes(worker, "booted")[1:]}
        times += [it.at for it in notes(worker, "took") if it.boot in later] if later else []
    return min(times, default=None)


def jobs_cut(worker: Any) -> int:
    """Taken by a process that has been replaced, and not worked to their end."""
    replaced = {it.boot for it in notes(worker, "booted")[:-1]}
    worked = {(it.boot, it.job) for it in notes(worker, "worked")}
    taken = {(it.boot, it.job) for it in notes(worker, "took") if it.boot in replaced}
    return len(taken - worked)


def trial(plan: Plan, number: int, side: str, run: int) -> Outcome:
    drill = DRILLS[number]
    with ExitStack() as cleanup:
        with _setting_up:
            arena = cleanup.enter_context(Arena(plan, ours=side != BASELINE))
            arena.job_s = drill.job_s * arena.scale
            if drill.postgres:
                arena.add_postgres()
            arena.add_fleet(side)
        arena.add_producer(drill.rate / arena.scale)
        eventually(lambda: all(notes(it, "took") for it in arena.workers), PATIENCE_S, every_s=1)
        # So that the slots are filled, and the fault falls anywhere between two checks.
        time.sleep(arena.job_s + random.Random(f"{number} {run}").uniform(0, 15 * arena.scale))

        since = drill.inject(arena)
        watch_s, again_at = WATCH_S * arena.scale, None
        while drill.target_s and not again_at and time.time() < since + watch_s:
            time.sleep(3)
            again_at = taking_jobs_again_at(arena.workers[: drill.faulty])
        time.sleep(max(0, since + (drill.count_for_s or 0) * arena.scale - time.time()))
        restarts = [len(notes(it, "booted")[1:]) for it in arena.workers]
        outcome = Outcome(
            recovery_s=min(again_at - since, watch_s) if again_at else watch_s,
            restarts=restarts,
            needless=sum(restarts) - min(restarts[0], drill.cures),
            jobs_cut=sum(map(jobs_cut, arena.workers)),
        )
    print(f"  drill {number}, {side}: {outcome}", file=sys.stderr)
    return outcome


def run_trials(plan: Plan) -> dict[tuple[int, str], list[Outcome]]:
    """By drill and side. A trial that breaks down is reported, and costs the others nothing."""

    def expected_s(number: int, side: str, _run: int) -> float:
        baseline_s = {1: WATCH_S, 10: 180, 7: 70}
        return DRILLS[number].count_for_s or (baseline_s[number] if side == BASELINE else 0)

    trials = [
        (number, side, run)
        for number, drill in DRILLS.items()
        for run in range(plan.runs if drill.target_s else 1)
        for side in (BASELINE, AUTO, *[RESTART] * (number == 1))
    ]
    trials.sort(key=lambda it: -expected_s(*it))
    assert plan.engine  # Built once, before the threads ask for it.
    outcomes = defaultdict(list)
    long = [it for it in trials if expected_s(*it) > OUTAGE_S]
    for batch, at_once in (long, LONG_AT_ONCE), (trials[len(long) :], SHORT_AT_ONCE):
        pool = ThreadPoolExecutor(6 if plan.smoke else at_once)
        try:
            for (number, side, _), future in [(it, pool.submit(trial, plan, *it)) for it in batch]:
                with plan.carrying_on(f"a trial of drill {number}"):
                    outcome = future.result()
                    outcomes[number, side].append(outcome)
        finally:
            pool.shutdown(cancel_futures=True)
    return outcomes


def measure(plan: Plan) -> list[Row]:
    outcomes = run_trials(plan)

    def row(
        number: int, what: str, value: Callable[[Outcome], float], side: str = AUTO, **rest: Any
    ) -> Row:
        return Row(
            what=f"{what}, drill {number}: {DRILLS[number].title}",
            ours=list(map(value, outcomes[number, side])),
            peers={plan.baseline: list(map(value, outcomes[number, BASELINE]))},
            **rest,
        )

    timed: dict[str, Any] = {"unit": "s", "watched": WATCH_S * plan.scale}
    counted: dict[str, Any] = {"unit": "", "digits": 0}
    none: dict[str, Any] = counted | {"targets": (AtMost(0, every_run=True),)}
    times, counts = [], []
    for number, drill in DRILLS.items():
        if not (outcomes[number, AUTO] and outcomes[number, BASELINE]):
            continue
        if drill.target_s:
            faster = [] if drill.inject is freeze_one else [Ahead((plan.baseline,), 8)]
            aims = timed | {"targets": (AtMost(drill.target_s), *faster)}
            for side, what in (
                (AUTO, "Taking jobs again"),
                (RESTART, "Taking jobs again by restart"),
            ):
                if outcomes[number, side]:
                    times.append(row(number, what, lambda it: it.recovery_s, side, **aims))
        if drill.count_for_s:
            counts.append(row(number, "Needless restarts", lambda it: it.needless, **none))
            counts.append(row(number, "Jobs cut", lambda it: it.jobs_cut, **none))
        if drill.cures > 1:
            counts.append(row(number, "Vain restarts", lambda it: it.restarts[0], **counted))
    return times + counts
