"""The restart call, and putting right what it can leave behind. It blocks."""

import math

from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from stalldog_worker.values import Mode

from ...decide.facts import Replica, RestartReport
from .containers import Surroundings, name_of, network_guests, off_limits, stop_grace_s
from .engine import Engine, EngineError, Json


def restart_container(
    engine: Engine, replica: Replica, stop_s: float, around: Surroundings
) -> RestartReport:
    error = None
    try:
        engine.restart(replica.key, math.ceil(stop_s))
    except EngineError as failure:
        error = str(failure)
        try:
            if not _ensure_started(engine, replica):
                return RestartReport(error, restarted=False)
        except EngineError as second:
            return RestartReport(f"{error}; and after that, {second}", restarted=False)
        error += "; it was left stopped, and has been started"
    notes = [
        f"{name_of(guest)} shares its network and has none until it is restarted too, but {why}"
        for guest in network_guests(replica.key, around.listed)
        if (why := _restart_guest(engine, guest, around))
    ]
    return RestartReport(error, note="; ".join(notes) or None)


@retry(
    retry=retry_if_exception(lambda it: isinstance(it, EngineError) and (it.status or 500) >= 500),
    wait=wait_fixed(1),
    stop=stop_after_delay(15),
    reraise=True,
)
def _ensure_started(engine: Engine, replica: Replica) -> bool:
    """Is a new process running? A call that fails half-way has cancelled the restart policy."""
    details = engine.inspect(replica.key)
    if details is None:
        return False
    if details["State"].get("Running"):
        return bool(details["State"].get("StartedAt") != replica.incarnation)
    engine.start(replica.key)
    return True


def _restart_guest(engine: Engine, guest: Json, around: Surroundings) -> str | None:
    """Returns why not, if it was not restarted."""
    wishes, command = around.watched.get(guest["Id"]), f"run: docker restart {name_of(guest)}"
    if why := off_limits(guest["Id"], guest.get("Labels") or {}, around.own_id):
        return f"{why}; {command}"
    if wishes is None or wishes.no_restart or wishes.problem or wishes.mode is Mode.ALERT_ONLY:
        return f"its labels do not let the watchdog restart it; {command}"
    try:
        details = engine.inspect(guest["Id"])
        if details is None or not details["State"].get("Running"):
            return None
        if details["State"].get("Paused"):
            return "an operator has paused it"
        engine.restart(guest["Id"], math.ceil(stop_grace_s(details, wishes)))
    except EngineError as error:
        return str(error)
    return None
