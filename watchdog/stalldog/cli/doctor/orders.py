"""Does each replica hear the watchdog? Only a running one can show it, by the id in its orders."""

from collections.abc import Iterator

from stalldog_agent.values import Mode

from ...decide.alerts.orders import FIX
from ...decide.facts import Limits
from ...decide.verdicts.hearing import (
    NO_WAY,
    ORDER_TASKS,
    mismatch,
    own_mode,
    why_unheard,
)
from ...decide.verdicts.rules import Case
from ...status import Status
from .note import Note


def check_hearing(case: Case, mode: Mode, limits: Limits, running: Status | None) -> Iterator[Note]:
    replica, health = case.replica, case.health
    if health is None or replica.check:
        return
    said, who = health.replica, f"{replica.name} of {replica.service}"
    has_url = bool(said.listens and said.listens.url)
    why = None
    if running:
        why = why_unheard(health, mode, limits, running.watchdog_id)
    elif said.listens:
        why = None if has_url else mismatch(said.listens, limits)
    elif not (replica.orders_via or any(it.task in ORDER_TASKS for it in health.local.problems)):
        why = NO_WAY

    matters = mode.exits or own_mode(health).exits
    fix = "Check its WATCHDOG_URL and WATCHDOG_TOKEN, and listen here." if has_url else FIX
    if why and matters:
        text = f"{replica.service} is in {mode}, and {replica.name} does not hear the watchdog"
        yield Note("problem", f"{text}: {why}", fix)
    elif why and said.listens:
        text = f"{who} does not hear the watchdog, so self-exit would not work"
        yield Note("warning", f"{text}: {why}", fix)
    elif running and said.watchdog_id and said.watchdog_id == running.watchdog_id:
        yield Note("ok", f"{who} hears the watchdog, by {said.orders_via}")
    elif matters or said.listens:
        fix = "Start the watchdog, and run doctor again."
        if running:
            fix = "Try again in a moment." if said.listens else "Its agent is too old to say."
        yield Note("unknown", f"whether {who} hears the watchdog", fix)
