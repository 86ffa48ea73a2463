"""How long the operator's commands take, start of the process included, over a long history."""

import time
from functools import partial
from typing import Any

from stalldog.decide.alerts.incidents import Alert, Incident
from stalldog.store import records
from stalldog.store.database import Database

from .common import local_stack
from .figures import AtMost, Row
from .plan import Plan

HISTORY_S = 20 * 24 * 3600
TARGETS_S = {"status": 0.3, "policy set alert-only": 0.3, "report": 1}


def write_history(database: Database, count: int) -> None:
    """Stalls of a minute each, over ten services."""
    alerts, now = [], database.clock()
    for number in range(count):
        service = f"service-{number % 10}"
        replica = f"{service}-{number % 7}"
        incident = Incident(
            key=f"fault:{replica}",
            kind="replica_stalled",
            service=service,
            replica=replica,
            reason="fetch_parked",
            text=f"{replica} of {service} is stalled: its fetch loop has had no reply for 15s.",
            all_clear=f"{replica} is fetching again",
            opened_at=now - 3600 - HISTORY_S * (1 - number / count),
        )
        alerts.append(Alert("resolved", incident.opened_at + 60, incident.all_clear, incident))
    with database.write() as connection:
        records.write_alerts(connection, alerts)
    database.close()


def time_s(stack: Any, command: str) -> float:
    began = time.perf_counter()
    done = stack.cli(*command.split())
    took_s = time.perf_counter() - began
    assert done.returncode == 0, done.stderr
    assert command != "report" or "service-9" in done.stdout, done.stdout
    return took_s


def measure(plan: Plan) -> list[Row]:
    count = 5000 if plan.smoke else 100_000
    with local_stack() as stack:
        write_history(Database(stack.folder / "state", patience_s=10), count)
        watchdog = stack.fleet("alert-only", postgres=False)
        times_s = plan.in_turn({it: partial(time_s, stack, it) for it in TARGETS_S})
        [(kept,)] = watchdog.database.read("SELECT count(*) FROM incidents")
    return [
        Row(
            what=f"`watchdog {command}`, with {kept:,} incidents stored",
            unit="s",
            digits=2,
            ours=values,
            targets=(AtMost(TARGETS_S[command]),),
        )
        for command, values in times_s.items()
    ]
