"""The restart call, and putting right what it can leave behind. It blocks."""

import math
from collections.abc import Callable

from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from ...decide.facts import Replica, RestartReport
from . import podman
from .containers import EngineSnapshot, name_of, network_guests, stop_grace_s
from .engine import Engine, EngineError, Json


def restart_container(
    engine: Engine,
    replica: Replica,
    stop_s: float,
    snapshot: EngineSnapshot,
    may_follow: Callable[[str], bool],
) -> RestartReport:
    error = None
    try:
        engine.restart(replica.key, math.ceil(stop_s))
    except EngineError as failure:
        error = str(failure)
        try:
            if podman.did_nothing(error) or not _ensure_started(engine, replica):
                return RestartReport(error, restarted=False)
        except EngineError as second:
            return RestartReport(f"{error}; and after that, {second}", restarted=False)
        error += "; it was left stopped, and has been started"
    notes = [
        f"{name_of(guest)} shares its network and has none until it is restarted too, but {why}"
        f"; run: {snapshot.program} restart {name_of(guest)}"
        for guest in network_guests(replica.key, snapshot.listed)
        if (why := _restart_guest(engine, guest, snapshot, may_follow))
    ]
    return RestartReport(error, note="; ".join(notes) or None)


@retry(
    retry=retry_if_exception(
        lambda why: isinstance(why, EngineError) and (why.status or 500) >= 500
    ),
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


def _restart_guest(
    engine: Engine, guest: Json, snapshot: EngineSnapshot, may_follow: Callable[[str], bool]
) -> str | None:
    """Returns why not, if it was not restarted."""
    settings = snapshot.watched.get(guest["Id"])
    if settings is None or not may_follow(guest["Id"]):
        return "its labels, its state or its mode do not let the watchdog do that"
    try:
        details = engine.inspect(guest["Id"])
        if details is None or not details["State"].get("Running"):
            return None
        if details["State"].get("Paused"):
            return "an operator has paused it"
        engine.restart(guest["Id"], math.ceil(stop_grace_s(details, settings)))
    except EngineError as error:
        return str(error)
    return None
