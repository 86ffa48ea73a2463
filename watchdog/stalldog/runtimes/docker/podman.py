"""Puts what Podman says of a container as Docker would have said it. No I/O."""

from .engine import Json

_BETWEEN_LIVES = ("stopped", "initialized", "running")
"""One that stays down goes on to `exited`. Another may run again by the time of the second call."""


def as_docker(details: Json, native_state: Json) -> Json:
    """`native_state` is from Podman's own API. It is empty where a socket proxy denies that.

    Docker has no `Stopping` and no `StoppedByUser`, because its events tell of both.
    """
    state = dict(details["State"])
    state["Stopping"] = state.get("Status") == "running" and not state.get("Running")
    state["Running"] = state.get("Running") or state["Stopping"]
    state["StoppedByUser"] = bool(native_state.get("StoppedByUser"))
    policy = (details["HostConfig"].get("RestartPolicy") or {}).get("Name")
    state["Restarting"] = (
        native_state.get("Status") in _BETWEEN_LIVES
        and policy not in (None, "", "no")
        and not (state["Running"] or state["StoppedByUser"])
    )
    health = state.get("Health") or {}
    if (details["Config"].get("Healthcheck") or {}).get("Test", ["NONE"]) == ["NONE"]:
        state["Health"] = None
    elif health.get("Status") not in ("healthy", "unhealthy"):
        # Such as `reset` after an unpause, or `stopped` if a restart cut a check short.
        state["Health"] = {**health, "Status": "starting"}
    return {**details, "State": state}


def did_nothing(refusal: str) -> bool:
    """Podman refuses to restart a container that somebody is stopping, or has paused."""
    return "unable to restart a container in a paused or unknown state" in refusal
