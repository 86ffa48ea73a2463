"""`watchdog wait`."""

import time
from typing import Annotated

import typer

from stalldog_agent.values import as_count, as_duration, as_name, setting

from ..text import counted
from .completion import services
from .options import with_state
from .output import Failure, say
from .state import POLL_S, State


@with_state
def wait(
    state: State,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[SERVICE]", help="By default, all.", autocompletion=services),
    ] = None,
    service: Annotated[str | None, typer.Option(hidden=True)] = None,  # As other commands take it.
    replicas: Annotated[str, typer.Option(metavar="N", help="At least this many.")] = "1",
    timeout: Annotated[str, typer.Option(metavar="TIME", help="Exit 1 after this long.")] = "2m",
) -> None:
    """Block until a service's replicas are ready. Each must fetch, with its dependencies up."""
    given = name if name is not None else service
    service = None if given is None else setting("SERVICE", as_name, given)
    least = setting("--replicas", as_count, replicas)
    timeout_s = setting("--timeout", as_duration, timeout)
    deadline, begun_at = time.monotonic() + timeout_s, state.now
    while obstacle := _obstacle(state, service, least, begun_at):
        if time.monotonic() > deadline:
            raise Failure(f"not ready after {timeout}: {obstacle}")
        time.sleep(POLL_S)
        state.refresh()
    say(f"{service or 'every service'} is ready")


def _obstacle(state: State, service: str | None, least: int, begun_at: float) -> str | None:
    if state.absence or state.status is None:
        return state.absence
    replicas = state.replicas(service)
    if service and not replicas:
        seen = ", ".join(sorted({replica.service for replica in state.replicas()})) or "none"
        return f"no replica of {service} is found; the services with replicas are: {seen}"
    if unwell := [replica for replica in replicas if replica.seen_well_age_s is None]:
        return "; ".join(f"{each.replica} is {each.verdict} ({each.text})" for each in unwell)
    if len(replicas) < least:
        return f"it has {counted(len(replicas), 'replica')}, not {least}"
    # An answer from before this command may be from before the deploy.
    if any(state.status.at - (replica.seen_well_age_s or 0) < begun_at for replica in replicas):
        return "the watchdog has not checked the replicas since this command began"
    return None
