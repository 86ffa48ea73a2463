"""Reads the engine's description of a container as a `Replica`. No I/O."""

import shlex
import signal
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from stalldog_worker.contract import DEFAULT_PORT
from stalldog_worker.settings import DOCKER_STOP_GRACE_S
from stalldog_worker.values import ConfigError, as_bool, as_mode, as_port, setting

from ...decide.facts import Endpoint, Replica
from .engine import Json

PROJECT_LABEL = "com.docker.compose.project"

_MANAGERS = {
    "com.docker.swarm.task.id": "Swarm",
    "com.docker.swarm.service.id": "Swarm",
    "io.kubernetes.pod.uid": "Kubernetes",
    "io.kubernetes.pod.name": "Kubernetes",
}
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL}
_STOP_MARGIN_S = 5.0
_ENDLESS_GRACE_S = 3600.0


class Signalled(Struct, frozen=True):
    """A signal that somebody sent through the engine: `docker stop`, `kill` or `restart`."""

    number: int
    engine_time_s: float
    seen_at: float


class Surroundings(Struct, frozen=True, kw_only=True):
    own_id: str | None
    own_networks: Collection[str]
    remote_host: str | None
    listed: Mapping[str, Json]
    """Every container on the engine, by id."""


def opted_in(labels: Mapping[str, str]) -> bool:
    """A value that is not understood counts too, so that it is reported rather than overlooked."""
    try:
        return as_bool(labels.get("watchdog.enable", "").strip() or "false")
    except ConfigError:
        return True


def name_of(listed: Json) -> str:
    return str((listed.get("Names") or [listed["Id"][:12]])[0]).lstrip("/")


def off_limits(container_id: str, labels: Mapping[str, str], own_id: str | None) -> str | None:
    if container_id == own_id:
        return "it is the watchdog's own container"
    manager = next((name for label, name in _MANAGERS.items() if label in labels), None)
    return manager and f"{manager} manages it, and replaces it by its own health check"


def network_guests(container_id: str, listed: Mapping[str, Json]) -> list[Json]:
    """The running containers that live in this one's network namespace."""
    return [
        it
        for it in listed.values()
        if it.get("State") in ("running", "paused")
        and (host := _network_host(it, listed))
        and host["Id"] == container_id
    ]


def read_container(
    details: Json, around: Surroundings, signalled: Signalled | None, seen_at: float, now: float
) -> Replica:
    config, state, container_id = details["Config"], details["State"], details["Id"]
    labels, name = config.get("Labels") or {}, details["Name"].lstrip("/")
    grace_s = config.get("StopTimeout")
    grace_s = DOCKER_STOP_GRACE_S if grace_s is None else grace_s
    grace_s = _ENDLESS_GRACE_S if grace_s < 0 else grace_s

    port, mode, misconfigured = DEFAULT_PORT, None, None
    try:
        setting("label watchdog.enable", as_bool, labels.get("watchdog.enable", "true"))
        if labels.get("watchdog.port", "").strip():
            port = setting("label watchdog.port", as_port, labels["watchdog.port"])
        if labels.get("watchdog.mode", "").strip():
            mode = setting("label watchdog.mode", as_mode, labels["watchdog.mode"])
    except ConfigError as error:
        misconfigured = str(error)

    if signalled and signalled.engine_time_s < _unix_s(state.get("StartedAt", "")):
        signalled = None  # It was meant for an earlier process.
    told_to_stop = signalled is not None and signalled.number in _stop_signals(config)
    stopping = signalled and told_to_stop and now - signalled.seen_at < grace_s + _STOP_MARGIN_S
    cannot_restart = off_limits(container_id, labels, around.own_id)
    if told_to_stop:
        cannot_restart = "somebody has told it to stop, and a restart would undo that"

    addresses = _addresses(details, around)
    return Replica(
        key=container_id,
        service=labels.get("com.docker.compose.service")
        or labels.get("com.docker.swarm.service.name")
        or name,
        name=name,
        endpoint=_endpoint(details, addresses, port, around),
        other_addresses=tuple(addresses[1:]),
        incarnation=state.get("StartedAt") or container_id,
        seen_at=seen_at,
        ignored=_ignored(labels, state) or ("stopping" if stopping else None),
        exited=bool(state.get("Restarting")) or not (state.get("Running") or state.get("Paused")),
        exit_code=state.get("ExitCode") or None,
        label_mode=mode,
        misconfigured=misconfigured,
        cannot_exit=_cannot_exit(details, labels, signalled, around),
        cannot_restart=cannot_restart,
        stop_grace_s=float(grace_s),
        restart_command=shlex.join(["docker", "restart", name]),
    )


def _ignored(labels: Mapping[str, str], state: Json) -> str | None:
    if labels.get("com.docker.compose.oneoff", "").lower() == "true":
        return "one_off"
    if state.get("Paused"):
        return "paused"
    return None if state.get("Running") or state.get("Restarting") else "stopped"


def _cannot_exit(
    details: Json, labels: Mapping[str, str], signalled: Signalled | None, around: Surroundings
) -> str | None:
    if not _MANAGERS.keys().isdisjoint(labels):
        return None  # Its manager is its restart policy.
    policy = details["HostConfig"].get("RestartPolicy") or {}
    retries = policy.get("MaximumRetryCount") or 0
    if policy.get("Name") in (None, "", "no"):
        return "it has no restart policy, so it would stay down"
    if policy["Name"] == "on-failure" and 0 < retries <= details.get("RestartCount", 0):
        return "its restart policy has no retries left, so it would stay down"
    if signalled:
        return "a docker kill has cancelled its restart policy, so it would stay down"
    if guests := network_guests(details["Id"], around.listed):
        return f"{name_of(guests[0])} shares its network, and would be left with none"
    return None


def _stop_signals(config: Json) -> set[int]:
    own = str(config.get("StopSignal") or "TERM").upper().removeprefix("SIG")
    return {*_STOP_SIGNALS, int(own) if own.isdigit() else getattr(signal, f"SIG{own}", 0)}


def _network_host(container: Json, listed: Mapping[str, Json]) -> Json | None:
    kind, _, host = (container.get("HostConfig") or {}).get("NetworkMode", "").partition(":")
    if kind != "container" or not host:
        return None
    named = (it for it in listed.values() if name_of(it) == host or it["Id"].startswith(host))
    return listed.get(host) or next(named, None)


def _addresses(details: Json, around: Surroundings) -> list[str]:
    """Those on a network that the watchdog shares come first."""
    owner = _network_host(details, around.listed) or details
    if (owner.get("HostConfig") or {}).get("NetworkMode") == "host":
        return [around.remote_host or "127.0.0.1"]
    networks = (owner.get("NetworkSettings") or {}).get("Networks") or {}
    names = sorted(networks, key=lambda name: (name not in around.own_networks, name))
    found = (
        networks[name].get("IPAddress") or networks[name].get("GlobalIPv6Address") for name in names
    )
    return [address for address in found if address]


def _endpoint(
    details: Json, addresses: Sequence[str], port: int, around: Surroundings
) -> Endpoint | None:
    address = addresses[0] if addresses else None
    published = ((details.get("NetworkSettings") or {}).get("Ports") or {}).get(f"{port}/tcp")
    if published and around.own_id is None:
        # From outside the engine's containers, a published port is the way in that always works:
        # a remote or rootless engine's own addresses are out of reach.
        bound = published[0].get("HostIp")
        local = "127.0.0.1" if bound in (None, "", "0.0.0.0", "::") else bound
        address, port = around.remote_host or local, int(published[0]["HostPort"])
    if address is None:
        return None
    host = f"[{address}]" if ":" in address else address
    return Endpoint(f"http://{host}:{port}/health", address, port)


def _unix_s(timestamp: str) -> float:
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except (ValueError, OverflowError):
        return 0.0
