"""`watchdog doctor` finds what is wrong with a set-up, and says how to fix it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from msgspec.structs import replace

from stalldog_agent.text import clean

from ...act.receivers import receivers_for
from ...config import Config
from ...decide.verdicts.hearing import ORDER_TASKS
from ...decide.verdicts.rules import Case
from ...runtimes import Runtime
from ...runtimes.choose import runtime_makers
from ...runtimes.docker.runtime import Docker
from ...store import records
from ...text import counted
from ..output import paint, say
from ..state import State
from .containers import check_containers
from .dependencies import check_dependencies
from .note import Level, Note
from .orders import check_hearing
from .replicas import check_answer, check_found, check_job_limits, check_mode, check_signals, look
from .settings import check_surroundings, check_timings

_CHECKED_AFRESH = ("replica_unobservable", "side_task_failing", "orders_unheard")
_ABOUT_THE_SETTINGS = ("runtime_unavailable", "probe_misconfigured", "dependency_down")
_ORDERS_ARRIVE_S = 4.0


def examine(config: Config) -> int:
    """Returns the exit code."""
    logging.disable()  # The runtimes would log what the notes say better.
    state = State(config)
    notes = [*_receivers(config, state), *_replicas(config, state), *check_dependencies(config)]
    notes += [*_watchdog(config, state), *check_timings(config), *check_surroundings(config)]
    order = get_args(Level)
    for note in sorted(dict.fromkeys(notes), key=lambda note: order.index(note.level)):
        print(paint(note.level.ljust(7)), clean(note.text))
        if note.fix:
            say(f"fix: {note.fix}" if note.level in ("warning", "problem") else note.fix, indent=8)
    counts = Counter(note.level for note in set(notes))
    say()
    unknown = f" {counted(counts['unknown'], 'thing')} could not be checked."
    found = f"{counted(counts['problem'], 'problem')}, {counted(counts['warning'], 'warning')}."
    say(found + unknown * bool(counts["unknown"]))
    return 1 if counts["problem"] else 0


def _replicas(config: Config, state: State) -> Iterator[Note]:
    running = state.status if state.running else None
    runtime_makers(config)  # It refuses what `run` would.
    cases, runtimes = _look(config, state)
    policy, all_limits = state.policy, config.limits
    if runtimes:
        policy = replace(policy, configured=config.mode, configured_for=config.service_modes)
    elif running:  # Its own flags, or its children, are known only to it.
        all_limits = records.read_snapshot(state.database, "limits") or all_limits
        if not config.spawn:
            text = "the running watchdog has settings that this command was not given"
            yield Note("warning", text, "To check those too, give doctor the flags of run.")
    elif config.spawn:
        yield Note("ok", "the program to spawn is there")
        yield Note("unknown", "its replicas", "Start the watchdog, and run doctor again.")
        return

    cases = [case for case in cases if not case.replica.ignored]
    replicas = [case.replica for case in cases]
    problem = None
    for runtime in runtimes:
        if isinstance(runtime, Docker):
            yield from check_containers(runtime, config, replicas)
        else:
            problem = problem or runtime.problem
    yield from check_found(config, replicas, problem)
    for case in cases:
        replica = case.replica
        yield check_answer(replica, case.sample)
        told = running and any(alert.replica == replica.name for alert in running.alerts)
        if case.health and case.health.local.reason and not told:
            text = f"{replica.name} says that it has a fault: {case.health.local.reason}"
            yield Note("problem", text, "Look at its log.")
        for failing in case.health.local.problems if case.health else ():
            if failing.task not in ORDER_TASKS:
                yield Note("problem", f"in {replica.name}, {failing.task} fails: {failing.error}")
        mode = policy.layers(state.now, replica.service, replica.label_mode)[0].mode
        limits = all_limits.of(replica.service)
        yield from check_signals(case)
        yield from check_mode(case, mode)
        yield from check_hearing(case, mode, limits, running)
        yield from check_job_limits(case, limits)


def _look(config: Config, state: State) -> tuple[list[Case], list[Runtime]]:
    """A watchdog that has just started, or a replica, needs a moment to be heard or to hear."""
    deadline = time.monotonic() + _ORDERS_ARRIVE_S
    while True:
        cases, runtimes = asyncio.run(look(config))
        if not (state.status and state.running):
            return cases, runtimes
        cases = cases if runtimes else records.read_cases(state.database)
        said = [case.health.replica for case in cases if case.health]
        heard = all(it.watchdog_id == state.status.watchdog_id for it in said if it.listens)
        if heard or time.monotonic() > deadline:
            return cases, runtimes
        time.sleep(1)


def _watchdog(config: Config, state: State) -> Iterator[Note]:
    """A set-up can be right while its workers do nothing, or while nobody watches them."""
    if not (state.status and state.running):
        failed = state.damage or (state.status and not state.stopped)
        level: Level = "problem" if failed else "warning" if state.status else "note"
        yield Note(level, state.absence or "")
        return
    yield Note("ok", "the watchdog is running")
    has_settings = bool(config.target or config.docker)
    for alert in state.status.alerts:
        text = f"a {alert.severity} alert is open{alert.as_of}: {alert.text}"
        if alert.kind in _ABOUT_THE_SETTINGS and not has_settings:
            yield Note("problem", text, "Run doctor with the flags of run to learn more.")
        elif alert.kind not in _CHECKED_AFRESH:
            evidence = state.command(f"incidents {alert.id or ''}")
            yield Note("problem", text, f"To see its evidence: {evidence}")


def _receivers(config: Config, state: State) -> Iterator[Note]:
    test = state.command("alerts test")
    in_use = state.status.receivers if state.status and state.running else []
    for receiver in in_use:
        if receiver.problem:
            yield Note("problem", receiver.complaint, f"Correct its URL, and try it with: {test}")
    if count := len(receivers_for(config)) or len(in_use):
        yield Note("ok", f"alerts go to {counted(count, 'receiver')}; to try: {test}")
    else:
        fix = "Set WATCHDOG_APPRISE, WATCHDOG_ALERTMANAGER or WATCHDOG_WEBHOOK."
        yield Note("warning", "alerts go only to the log", fix)
