"""`watchdog restart`. The running watchdog makes the restart, with all its usual care."""

import time
from typing import Annotated

import typer

from ..decide.healing.admission import REQUEST_LIFE_S
from ..decide.healing.heals import Heal, Outcome
from ..decide.healing.news import news_of
from ..decide.policy import Change
from ..store import records
from .options import Reason, ReplicaName, Service, with_state
from .output import Failure, say
from .state import POLL_S, State


@with_state
def restart(
    state: State,
    replica: ReplicaName,
    service: Service = None,
    reason: Reason = "",
    force: Annotated[bool, typer.Option("--force", help="Even during an outage.")] = False,
) -> None:
    """Restart one replica, in any mode, and wait to see it fetch. Exits 1 if it does not.

    It saves the evidence first, lets jobs in flight finish, and keeps to one replica at a time.
    """
    found = state.replica(replica, service)
    if found.verdict == "ignored":
        raise Failure(f"{found.replica} is left alone: {found.text}")
    if found.verdict == "held" and not force:
        raise Failure(f"a restart would cut its jobs to no end: {found.text}; or give --force")
    if obstacle := state.absence or found.cannot_restart:
        # With no watchdog running, a process id that it knew may be another process's by now.
        command = state.case(found).replica.restart_command
        if not command or (found.pid and not state.running):
            raise Failure(f"nothing was restarted: {obstacle}")
        say(command)
        raise Failure(f"nothing was restarted, so run that line yourself: {obstacle}")
    for heal in records.read_memory(state.database).heals:
        if heal.service == found.service and heal.outcome is None:
            raise Failure(f"{heal.name} is being healed; try again when that has ended")

    change = state.record("restart", found.service, reason, replica=found.replica)
    if _follow(state, change).outcome is not Outcome.CURED:
        raise typer.Exit(1)


def _follow(state: State, change: Change) -> Heal:
    said = None
    while True:
        state.refresh()
        heal = records.read_heal_since(state.database, change)
        if heal and said != (said := news_of(heal)):
            say(f"{heal.name}: {said}")
        if heal and heal.outcome:
            if heal.problem and heal.problem != heal.ending:
                say(f"{heal.name}: {heal.problem}")
            return heal
        if heal is None and state.now > change.at + REQUEST_LIFE_S + 1:
            raise Failure("the watchdog did not begin the restart, and now never will")
        if heal and state.absence:
            raise Failure(f"{state.absence}; the next one to run takes the restart from here")
        time.sleep(POLL_S)
