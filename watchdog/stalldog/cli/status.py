"""`watchdog status`."""

import time
from typing import Annotated, Any

import msgspec
import typer

from stalldog_agent.text import clean

from ..status import ReplicaStatus, Status
from ..text import listed, span
from .options import JsonFlag, with_state
from .output import on_terminal, paint, print_json, print_table, say, warn
from .state import POLL_S, State

_NAMED = 5
_CLEAR_SCREEN = "\x1b[H\x1b[J"
_HEADER = ["SERVICE", "REPLICA", "VERDICT", "MODE", "JOBS", "WAITING", "OLDEST JOB", "LAST JOB"]
_HEADER += ["SILENCE", "WHY"]


@with_state
def status(
    state: State,
    as_json: JsonFlag = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show each new round.")] = False,
) -> None:
    """Show each replica's verdict. Exits 1 if no watchdog is running."""
    if watch:
        _watch(state, as_json)
    elif as_json:
        print_json(_document(state))
    elif state.status:
        _print(state.status)
    if state.absence:
        warn(state.absence)
        raise typer.Exit(1)


def _watch(state: State, as_json: bool) -> None:
    """Until it is interrupted. It outlasts a restart of the watchdog."""
    shown = None
    while True:
        if shown != (shown := (state.status and state.status.at, state.running)):
            if as_json:
                print_json(_document(state), indent=None)
            else:
                print(_CLEAR_SCREEN if on_terminal() else "\n", end="")
                say(state.absence or state.database.clock.timestamp(state.now))
                if state.status:
                    _print(state.status)
                print(end="", flush=True)
        time.sleep(POLL_S)
        state.refresh()


def _document(state: State) -> dict[str, Any]:
    document = {"running": state.running, "replicas": [], "dependencies": [], "alerts": []}
    if state.status:
        document |= msgspec.to_builtins(state.status)
        document["at"] = state.database.clock.timestamp(state.status.at)
    return document


def _print(status: Status) -> None:
    if status.replicas:
        print_table(_HEADER, [_row(replica) for replica in status.replicas])
    else:
        print("No replica is found.")
    for service, state in sorted(status.absent.items()):
        say(f"A replica of {service} is {state}.")
    for mode in status.modes:
        if mode.obstacle:
            print()
            who = listed(mode.replicas, _NAMED)
            say(f"{mode.mode} is not in force for {who}: {mode.obstacle}.")
    if status.dependencies:
        print()
    for dependency in status.dependencies:
        detail = f" ({clean(dependency.detail)})" if dependency.detail else ""
        print(f"{clean(dependency.name)}: {paint(dependency.state)}{detail}")
    if status.alerts:
        print()
    for alert in status.alerts:
        lasted = f"for {span(alert.open_s)}{alert.as_of}"
        print(f"{paint(alert.severity)} {alert.kind}, {lasted}: {alert.text}")
    for receiver in status.receivers:
        if receiver.problem:
            warn(receiver.complaint)


def _row(replica: ReplicaStatus) -> list[str]:
    return [
        replica.service,
        replica.replica,
        replica.condition,
        replica.mode_in_force or replica.mode,
        "" if replica.in_flight is None else f"{replica.in_flight}/{replica.concurrency}",
        "" if replica.waiting is None else str(replica.waiting),
        ""
        if replica.oldest_job_s is None
        else f"{span(replica.oldest_job_s)} {replica.oldest_job}",
        "" if replica.last_job_taken_age_s is None else f"{span(replica.last_job_taken_age_s)} ago",
        "" if replica.fetch_silence_s is None else span(replica.fetch_silence_s),
        replica.text + (f"; {replica.action}" if replica.action else ""),
    ]
