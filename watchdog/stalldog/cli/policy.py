"""`watchdog policy`. It goes through the state database, so it works while Redis is down."""

import shlex
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from stalldog_agent.values import Mode, as_duration, as_mode, setting

from ..decide.policy import Change, Layer
from ..decide.verdicts.hearing import NO_WAY
from ..status import ReplicaStatus
from ..text import listed, span
from .completion import modes
from .options import JsonFlag, Reason, Service, with_state
from .output import print_json, print_table, say, warn
from .state import State

app = typer.Typer(help="Choose the mode, and see where it comes from.", rich_markup_mode=None)


@app.command("set")
@with_state
def set_mode(
    state: State,
    mode: Annotated[
        str, typer.Argument(metavar="MODE", help=", ".join(Mode), autocompletion=modes)
    ],
    service: Service = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Go back after this long.")
    ] = None,
    reason: Reason = "",
) -> None:
    """Set the mode, for all services or for one. Nothing needs a restart."""
    chosen = setting("MODE", as_mode, mode)
    for_s = 0 if duration is None else setting("--for", as_duration, duration)
    _tell_change(state, state.record("set", service, reason, mode=chosen, for_s=for_s))


@app.command()
@with_state
def clear(state: State, service: Service = None, reason: Reason = "") -> None:
    """Undo `policy set`, for all services or for one."""
    _tell_change(state, state.record("clear", service, reason))


@app.command()
@with_state
def reset(state: State, service: Service = None, reason: Reason = "") -> None:
    """Arm the watchdog again after it gave up: a full budget, and no back-off."""
    change = state.record("reset", service, reason)
    print(f"{_scope(change.service)}: the budget is full again, by {change.who}")
    _warn_if_misdirected(state, change.service)


@app.command()
@with_state
def show(state: State, as_json: JsonFlag = False) -> None:
    """Show each mode, where it comes from, and which replicas have picked it up."""
    named = {change.service for change in state.policy.changes if change.service and change.mode}
    named |= {*state.policy.configured_for, *(replica.service for replica in state.replicas())}
    services = {name: _describe_service(state, name) for name in sorted(named)}
    default = _describe(state, state.policy.layers(state.now, None))
    if as_json:
        print_json({"default": default, "services": services})
    else:
        rows = [_row("(default)", default), *map(_row, services, services.values())]
        print_table(["SERVICE", "MODE", "PICKED UP BY", "FROM"], rows)
    if state.absence:
        warn(state.absence)


def _tell_change(state: State, change: Change) -> None:
    label = _common_label(state.replicas(change.service)) if change.service else None
    old_policy = replace(state.policy, changes=state.policy.changes[:-1])
    before = old_policy.layers(state.now, change.service, label)[0].mode
    after = _describe(state, state.policy.layers(state.now, change.service, label))
    say(f"{_scope(change.service)}: {before} -> {after['mode']} ({_origin(after)})")
    _warn_if_misdirected(state, change.service)
    for obstacle in _obstacles(state, change, after["mode"]):
        warn(obstacle)


def _warn_if_misdirected(state: State, service: str | None) -> None:
    if state.absence:
        warn(f"{state.absence}. The change is stored, and applies when one runs there.")
    if unknown := state.never_seen(service):
        warn(unknown)


def _obstacles(state: State, change: Change, mode: Mode) -> Iterator[str]:
    status = state.status
    if change.service is None:
        for name in sorted({old.service for old in state.policy.changes if old.service}):
            layer = state.policy.layers(state.now, name)[0]
            if layer.change and layer.change.service and layer.mode is not mode:
                undo = state.command(shlex.join(["policy", "clear", f"--service={name}"]))
                yield f"{name} stays in {layer.mode}; to undo that: {undo}"
    if status is None:
        return
    replicas = state.replicas(change.service)
    if mode.restarts and not status.can_restart:
        instead = "self-exit still works" if mode.exits else "a stalled replica only gets an alert"
        yield f"this watchdog has no Docker socket, so it can restart nothing; {instead}"
    elif mode.restarts and (stuck := [replica for replica in replicas if replica.cannot_restart]):
        yield f"{stuck[0].replica} cannot be restarted: {stuck[0].cannot_restart}"
    answering = [replica for replica in replicas if replica.concurrency is not None]
    may_exit = (it for it in answering if mode.exits or it.replica_mode in ("self-exit", "auto"))
    if deaf := [replica for replica in may_exit if not replica.orders_via]:
        names, why = listed([it.replica for it in deaf], 3), deaf[0].not_hearing or NO_WAY
        yield f"this does not reach {names}, whose own mode stays; for {deaf[0].replica}, {why}"
    if mode.exits and (stuck := [replica for replica in replicas if replica.cannot_exit]):
        yield f"{stuck[0].replica} will not be allowed to exit: {stuck[0].cannot_exit}"
    channels = {replica.orders_via for replica in replicas}
    for server in status.dependencies:
        if server.name in channels and server.state == "down":
            name = "Redis" if server.name == "redis" else server.name
            yield f"{name} is down; the replicas that hear through it pick this up when it is back"


def _common_label(replicas: list[ReplicaStatus]) -> Mode | None:
    labels = {replica.label_mode for replica in replicas}
    return labels.pop() if len(labels) == 1 else None


def _describe(state: State, layers: list[Layer]) -> dict[str, Any]:
    layer, timestamp = layers[0], state.database.clock.timestamp
    described: dict[str, Any] = {"mode": layer.mode, "source": layer.source}
    if change := layer.change:
        described |= {"who": change.who, "when": timestamp(change.at), "reason": change.why or None}
    if layer.until:
        left_s = round(layer.until - state.now, 1)
        described |= {"until": timestamp(layer.until), "left_s": left_s, "then": layers[1].mode}
    return described


def _describe_service(state: State, name: str) -> dict[str, Any]:
    replicas = state.replicas(name)
    described = _describe(state, state.policy.layers(state.now, name, _common_label(replicas)))
    described["replicas"] = {}
    for replica in replicas:
        layer = state.policy.layers(state.now, name, replica.label_mode)[0]
        described["replicas"][replica.replica] = {
            "mode": layer.mode,
            "source": layer.source,
            "reports": replica.replica_mode,
            "picked_up": replica.replica_mode == layer.mode and not replica.not_hearing,
        }
    return described


def _row(name: str, described: dict[str, Any]) -> list[str]:
    replicas = described.get("replicas", {})
    done = [
        replica + ("" if told["mode"] is described["mode"] else f" ({told['mode']}, by label)")
        for replica, told in replicas.items()
        if told["picked_up"]
    ]
    waiting = [replica for replica, told in replicas.items() if not told["picked_up"]]
    picked_up = ", ".join(done) + (f" (not yet: {', '.join(waiting)})" if waiting else "")
    return [name, described["mode"], picked_up, _origin(described)]


def _origin(described: dict[str, Any]) -> str:
    text = str(described["source"])
    if "who" in described:
        text += f", by {described['who']} at {described['when']}"
    if "until" in described:
        text += f", for {span(described['left_s'])} more and then {described['then']}"
    return text + (f": {described['reason']}" if described.get("reason") else "")


def _scope(service: str | None) -> str:
    return "all services" if service is None else f"service {service}"
