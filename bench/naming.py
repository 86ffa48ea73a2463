"""From a parked fetch loop to the alert that names its replica, with and without jobs waiting."""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from support.stock_app import DeadFetchProxy, StockApp
from support.waiting import eventually

from .common import local_stack
from .figures import AtMost, Row
from .plan import Plan

CALM_S = 6
"""A watchdog names nothing early until it has watched for this long."""
RECOVERY_S = 20


def _wait_until_calm(watchdog: Any) -> None:
    eventually(lambda: watchdog.sees_well(1))
    time.sleep(CALM_S + random.uniform(0, 2))  # So that the fault falls anywhere in a round.


def time_to_name(*, jobs_wait: bool) -> float:
    with local_stack() as stack:
        app = StockApp(stack)
        watchdog = app.watchdog("alert-only")
        app.start(app.celery_worker)
        app.works("celery")
        _wait_until_calm(watchdog)
        app.proxy.park_one()
        eventually(lambda: app.proxy.has_parked, every_s=0.01)
        began = time.monotonic()
        if jobs_wait:
            app.send("celery")
        eventually(lambda: stack.inbox.find("firing", "replica_stalled"), every_s=0.01)
        return time.monotonic() - began


def alerts_for_a_lost_connection() -> float:
    """The healthy worker that looks most like that: its own timeout gets it a new connection."""
    with local_stack() as stack:
        proxy = stack.closing(DeadFetchProxy(stack.redis_server.port))
        worker = stack.worker(REDIS_URL=f"redis://127.0.0.1:{proxy.port}")
        _wait_until_calm(stack.watchdog(watching=[worker]))
        proxy.park_one()
        eventually(lambda: proxy.has_parked, every_s=0.01)
        stack.enqueue("wait", {"s": 0})
        time.sleep(RECOVERY_S)
        assert worker.consumer()["jobs_taken"] == 1
        return len(stack.inbox.alerts)


def measure(plan: Plan) -> list[Row]:
    cases: dict[str, Callable[[], float]] = {
        "waiting": partial(time_to_name, jobs_wait=True),
        "empty": partial(time_to_name, jobs_wait=False),
        "lost": alerts_for_a_lost_connection,
    }
    found = plan.in_turn(cases)
    return [
        Row(
            what="A parked Celery worker named by an alert, while a job waits",
            unit="s",
            ours=found["waiting"],
            peers={"with no job waiting": found["empty"]},
            targets=(AtMost(5),),
        ),
        Row(
            what="Alerts for a worker that gets over a lost connection, while a job waits",
            unit="",
            digits=0,
            ours=found["lost"],
            targets=(AtMost(0, every_run=True),),
        ),
    ]
