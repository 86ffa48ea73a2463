"""`watchdog status`."""

import msgspec
import typer

from stalldog_worker.text import clean, span

from ..config import Config
from ..status import ReplicaStatus, Status
from .options import JsonFlag, with_config
from .output import print_json, print_table, warn
from .state import State


@with_config("state", "config")
def status(config: Config, as_json: JsonFlag = False) -> None:
    """Show each replica's verdict. Exits 1 if no watchdog is running."""
    state = State(config)
    if as_json:
        document = {"running": state.running, "replicas": [], "dependencies": [], "alerts": []}
        if state.status:
            document |= msgspec.to_builtins(state.status)
            document["at"] = state.database.clock.timestamp(state.status.at)
        print_json(document)
    elif state.status:
        _print(state.status)
    if state.absence:
        warn(state.absence)
        raise typer.Exit(1)


def _print(status: Status) -> None:
    if status.replicas:
        header = ["SERVICE", "REPLICA", "VERDICT", "MODE", "JOBS", "LAST JOB", "SILENCE", "WHY"]
        print_table(header, [_row(replica) for replica in status.replicas])
    else:
        print("No replica is found.")
    if status.dependencies:
        print()
    for it in status.dependencies:
        print(clean(f"{it.name}: {it.state}" + (f" ({it.detail})" if it.detail else "")))
    if status.alerts:
        print()
    for alert in status.alerts:
        print(f"{alert.severity} {alert.kind}, for {span(alert.open_s)}: {alert.text}")


def _row(it: ReplicaStatus) -> list[str]:
    return [
        it.service,
        it.replica,
        it.verdict,
        it.mode,
        "" if it.in_flight is None else f"{it.in_flight}/{it.concurrency}",
        "" if it.last_job_taken_age_s is None else f"{span(it.last_job_taken_age_s)} ago",
        "" if it.fetch_silence_s is None else span(it.fetch_silence_s),
        it.text + (f"; {it.action}" if it.action else ""),
    ]
