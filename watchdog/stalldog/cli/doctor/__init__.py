"""`watchdog doctor` finds what is wrong with a set-up, and says how to fix it."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from stalldog_agent.text import clean

from ...act.receivers import receivers_for
from ...config import Config
from ...decide.verdicts.tracks import FAULTS
from ...runtimes.choose import runtime_makers
from ...runtimes.docker.runtime import Docker
from ...store import records
from ..output import counted, paint, say
from ..state import State
from .containers import check_containers
from .dependencies import check_dependencies
from .note import Note
from .replicas import ASKING, check_answer, check_found, check_mode, look
from .settings import check_surroundings, check_timings

_ABOUT_THE_WORK = {"job_stuck", "crash_loop", "replicas_missing", "backlog", "fleet_stalled"}
_ABOUT_THE_WORK |= {f"replica_{verdict}" for verdict in FAULTS}


def examine(config: Config) -> int:
    """Returns the exit code."""
    logging.disable()  # The runtimes would log what the notes say better.
    state = State(config)
    notes = [*_receivers(config, state), *_replicas(config, state), *check_dependencies(config)]
    notes += [*_open_alerts(state), *check_timings(config), *check_surroundings(config)]
    order = ("ok", "warning", "problem")
    for note in sorted(dict.fromkeys(notes), key=lambda note: order.index(note.level)):
        print(paint(note.level.ljust(7)), clean(note.text))
        if note.fix:
            say(f"fix: {note.fix}", indent=8)
    counts = Counter(note.level for note in set(notes))
    say()
    say(f"{counted(counts['problem'], 'problem')}, {counted(counts['warning'], 'warning')}.")
    return 1 if counts["problem"] else 0


def _replicas(config: Config, state: State) -> Iterator[Note]:
    running = state.status if state.running else None
    runtime_makers(config)  # It refuses what `run` would.
    cases, runtimes = asyncio.run(look(config))
    policy = state.policy
    if runtimes:
        policy = replace(policy, configured=config.mode, configured_for=config.service_modes)
    elif running:  # Its own flags, or its children, are known only to it.
        cases = records.read_cases(state.database)
        for alert in running.alerts:
            if alert.kind in ("runtime_unavailable", "probe_misconfigured", "dependency_down"):
                yield Note("problem", alert.text, "Run doctor with the flags of run to learn more.")
        if not config.spawn:
            text = "the running watchdog has settings that this command was not given"
            yield Note("warning", text, "To check those too, give doctor the flags of run.")
    elif config.spawn:
        yield Note("ok", "the program to spawn is there; its replicas are checked once it runs")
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
        for failing in case.health.local.problems if case.health else ():
            text = f"in {replica.name}, {failing.task} fails: {failing.error}"
            if failing.task == ASKING and not running:
                yield Note("warning", text, "Start the watchdog, and run doctor again.")
            else:
                yield Note("problem", text)
        mode = policy.layers(state.now, replica.service, replica.label_mode)[0].mode
        yield from check_mode(case, mode)


def _open_alerts(state: State) -> Iterator[Note]:
    """A set-up can be right while its workers do nothing."""
    for alert in state.status.alerts if state.status and state.running else ():
        if alert.kind in _ABOUT_THE_WORK:
            text = f"a {alert.severity} alert is open: {alert.text}"
            yield Note("problem", text, "To find its evidence: watchdog incidents")


def _receivers(config: Config, state: State) -> Iterator[Note]:
    in_use = state.status.receivers if state.status and state.running else []
    for receiver in in_use:
        if receiver.problem:
            text = f"{receiver.label} takes no alerts ({receiver.problem}); {receiver.waiting} wait"
            yield Note("problem", text, "Correct its URL, and try it with: watchdog alerts test")
    if count := len(receivers_for(config)) or len(in_use):
        yield Note("ok", f"alerts go to {counted(count, 'receiver')}; to try: watchdog alerts test")
    else:
        fix = "Set WATCHDOG_APPRISE, WATCHDOG_ALERTMANAGER or WATCHDOG_WEBHOOK."
        yield Note("warning", "alerts go only to the log", fix)
