"""Reads the engine's description of a container as a `Replica`. No I/O."""

import shlex
import signal
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from stalldog_agent.settings import DOCKER_STOP_GRACE_S
from stalldog_agent.text import clean

from ...config.declared import Declared
from ...config.docker import LabelSettings
from ...decide.facts import Endpoint, EngineCheck, Replica
from .engine import Json

PROJECT_LABEL = "com.docker.compose.project"
SERVICE_LABEL = "com.docker.compose.service"

_MANAGERS = {
    "com.docker.swarm.task.id": "Swarm",
    "com.docker.swarm.service.id": "Swarm",
    "io.kubernetes.pod.uid": "Kubernetes",
    "io.kubernetes.pod.name": "Kubernetes",
}
_SERVER_IMAGES = {
    **dict.fromkeys(("redis", "valkey", "redis-stack-server"), "redis"),
    **dict.fromkeys(("postgres", "postgresql", "postgis", "pgvector", "timescaledb"), "postgres"),
}
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL}
_STOP_MARGIN_S = 5.0
_ENDLESS_GRACE_S = 3600.0
_NEVER_CHECKED = "Podman has never run its health check, which needs systemd's timers"


class Signalled(Struct, frozen=True):
    """A signal that somebody sent through the engine: `docker stop`, `kill` or `restart`."""

    number: int | None
    """None after `podman kill`, which does not say."""
    engine_time_s: float
    seen_at: float

    def explains(self, ended_s: float, grace_s: float | None) -> bool:
        """Did the process end as soon after it as after a stop?"""
        return abs(ended_s - self.engine_time_s) < (grace_s or 0) + _STOP_MARGIN_S


class EngineSnapshot(Struct, frozen=True, kw_only=True):
    own_id: str | None = None
    own_networks: Collection[str] = ()
    host_address: str = "127.0.0.1"
    """Where the watchdog reaches the engine's host."""
    podman: bool = False
    project: str = "*"
    listed: dict[str, Json] = {}
    """Every container on the engine, by id."""
    watched: dict[str, LabelSettings] = {}
    inspected: dict[str, tuple[Json, float]] = {}
    """The details of those that are watched or depended on, and when each was asked for."""

    @property
    def declared(self) -> set[Declared]:
        return {need for settings in self.watched.values() for need in settings.depends_on}

    @property
    def program(self) -> str:
        """What an operator types."""
        return "podman" if self.podman else "docker"

    def in_project(self, container: Json) -> bool:
        return self.project in ("*", labels_of(container).get(PROJECT_LABEL))


def labels_of(container: Json) -> Mapping[str, str]:
    """As it is listed, or as it is inspected. Podman lists a `Config` of null."""
    return (container.get("Config") or container).get("Labels") or {}


def is_one_off(container: Json) -> bool:
    return labels_of(container).get("com.docker.compose.oneoff", "").lower() == "true"


def networks_of(container: Json) -> Json:
    return (container.get("NetworkSettings") or {}).get("Networks") or {}


def name_of(listed: Json) -> str:
    return str((listed.get("Names") or [listed["Id"][:12]])[0]).lstrip("/")


def hints(container: Json, snapshot: EngineSnapshot) -> Iterator[str]:
    """Compose lists them as `service:condition:restart`. A job that runs to its end is none."""
    labels = labels_of(container)
    within = f"{labels.get(PROJECT_LABEL)}/" if snapshot.project == "*" else ""
    for entry in labels.get("com.docker.compose.depends_on", "").split(","):
        service, _, condition = entry.strip().partition(":")
        if service and not condition.startswith("service_completed"):
            yield f"container:{within}{service}"


def off_limits(container_id: str, labels: Mapping[str, str], own_id: str | None) -> str | None:
    if container_id == own_id:
        return "it is the watchdog's own container"
    manager = _manager(labels)
    return manager and f"{manager} manages it, and replaces it by its own health check"


def _manager(labels: Mapping[str, str]) -> str | None:
    return next((name for label, name in _MANAGERS.items() if label in labels), None)


def _restart_command(program: str, name: str, labels: Mapping[str, str]) -> str:
    """A restart behind a manager's back leaves a second container beside the manager's own."""
    return shlex.join([program, "stop" if _manager(labels) else "restart", name])


def network_guests(container_id: str, listed: Mapping[str, Json]) -> list[Json]:
    """The running containers that live in this one's network namespace."""
    return [
        container
        for container in listed.values()
        if container.get("State") in ("running", "paused")
        and (host := _network_host(container, listed))
        and host["Id"] == container_id
    ]


def host_address(own: Json | None, listed: Mapping[str, Json], dialled: str | None) -> str:
    """`dialled` is the host in DOCKER_HOST, which is not the engine's if it is a socket proxy's."""
    if own:
        networks = networks_of(_network_host(own, listed) or own)
        gateways = (networks[name].get("Gateway") for name in sorted(networks))
        return next(filter(None, gateways), "127.0.0.1")
    for container in listed.values() if dialled else ():
        for network in networks_of(container).values():
            if network.get("IPAddress") == dialled:
                return network.get("Gateway") or "127.0.0.1"
    return dialled or "127.0.0.1"


def read_container(
    key: str, snapshot: EngineSnapshot, signalled: Signalled | None, now: float
) -> Replica:
    (details, seen_at), settings = snapshot.inspected[key], snapshot.watched[key]
    state = details["State"]
    labels, name = labels_of(details), details["Name"].lstrip("/")
    grace_s = stop_grace_s(details, settings)
    check = _engine_check(details) if settings.by_docker else None
    misconfigured = settings.problem
    if settings.by_docker and check is None:
        misconfigured = misconfigured or "it is to be judged by a health check, and has none"
    elif check and snapshot.podman and _never_checked(details, check):
        misconfigured = misconfigured or _NEVER_CHECKED

    if signalled and signalled.engine_time_s < unix_s(state.get("StartedAt", "")):
        signalled = None  # It was meant for an earlier process.
    told_to_stop = signalled is not None and _is_a_stop(signalled, details, settings, now)
    stopping = signalled and told_to_stop and now - signalled.seen_at < grace_s + _STOP_MARGIN_S
    cannot_restart = off_limits(key, labels, snapshot.own_id) or settings.no_restart
    if told_to_stop:
        cannot_restart = "somebody has told it to stop, and a restart would undo that"

    addresses = _addresses(details, snapshot)
    return Replica(
        key=key,
        service=labels.get(SERVICE_LABEL) or labels.get("com.docker.swarm.service.name") or name,
        name=name,
        endpoint=_endpoint(details, addresses, settings.port, snapshot),
        other_addresses=tuple(addresses[1:]),
        incarnation=state.get("StartedAt") or key,
        seen_at=seen_at,
        ignored=_ignored(details) or ("stopping" if stopping else None),
        exited=bool(state.get("Restarting")) or not (state.get("Running") or state.get("Paused")),
        exit_code=state.get("ExitCode") or None,
        restarts=details.get("RestartCount"),
        told_to_stop=told_to_stop,
        expected=settings.expected,
        label_mode=settings.mode,
        misconfigured=misconfigured,
        cannot_exit="it is judged by Docker's health check, and knows nothing of grants"
        if settings.by_docker
        else _cannot_exit(details, signalled, snapshot),
        cannot_restart=cannot_restart,
        stop_grace_s=_stated_grace_s(details, settings),
        restart_command=_restart_command(snapshot.program, name, labels),
        manager=_manager(labels),
        check=check,
        depends_on=(
            *(declared.name for declared in settings.depends_on),
            *hints(details, snapshot),
        ),
        host_names=tuple(host_names(details)),
    )


def stop_grace_s(details: Json, settings: LabelSettings) -> float:
    stated_s = _stated_grace_s(details, settings)
    return DOCKER_STOP_GRACE_S if stated_s is None else stated_s


def _stated_grace_s(details: Json, settings: LabelSettings) -> float | None:
    for grace_s in (settings.stop_s, details["Config"].get("StopTimeout"), settings.default_stop_s):
        if grace_s is not None:
            return _ENDLESS_GRACE_S if grace_s < 0 else float(grace_s)
    return None


def host_names(details: Json) -> list[str]:
    networks = networks_of(details).values()
    image = str(details["Config"].get("Image", "")).rpartition("/")[2].partition(":")[0]
    return [
        details["Name"].lstrip("/"),
        labels_of(details).get(SERVICE_LABEL, ""),
        # Only its own address: on the host's network it has everything else's too.
        *(network.get("IPAddress") or "" for network in networks),
        *(alias for network in networks for alias in network.get("Aliases") or ()),
        *([_SERVER_IMAGES[image]] if image in _SERVER_IMAGES else []),
    ]


def _engine_check(details: Json) -> EngineCheck | None:
    """None where there is no check."""
    health = details["State"].get("Health") or {}
    settings = details["Config"].get("Healthcheck") or {}
    status: Any = health.get("Status")
    if status not in ("starting", "healthy", "unhealthy"):
        return None
    if status == "unhealthy" and health.get("FailingStreak", 0) < (settings.get("Retries") or 3):
        status = "starting"  # A pause marks it unhealthy without any check having failed.
    last = (health.get("Log") or [{}])[-1]
    said = clean(str(last.get("Output") or ""), 200) or f"exit code {last.get('ExitCode')}"
    cycle_s = sum((settings.get(part) or 30e9) / 1e9 for part in ("Interval", "Timeout"))
    return EngineCheck(
        status, f"{said} (failures in a row: {health.get('FailingStreak')})", cycle_s
    )


def _never_checked(details: Json, check: EngineCheck) -> bool:
    state, settings = details["State"], details["Config"]["Healthcheck"]
    due_s = (settings.get("StartPeriod") or 0) / 1e9 + 2 * check.cycle_s + 60
    runs_s = time.time() - unix_s(state.get("StartedAt", "")) if state.get("Running") else 0
    return not state["Health"].get("Log") and runs_s > due_s


def _ignored(details: Json) -> str | None:
    state = details["State"]
    if is_one_off(details):
        return "one_off"
    if state.get("Paused"):
        return "paused"
    return None if state.get("Running") or state.get("Restarting") else "stopped"


def _cannot_exit(
    details: Json, signalled: Signalled | None, snapshot: EngineSnapshot
) -> str | None:
    if _manager(labels_of(details)):
        return None  # Its manager is its restart policy.
    policy = details["HostConfig"].get("RestartPolicy") or {}
    retries = policy.get("MaximumRetryCount") or 0
    if policy.get("Name") in (None, "", "no"):
        return "it has no restart policy, so it would stay down"
    if policy["Name"] == "on-failure" and 0 < retries <= details.get("RestartCount", 0):
        return "its restart policy has no retries left, so it would stay down"
    if signalled or details["State"].get("StoppedByUser"):
        return f"a {snapshot.program} kill has cancelled its restart policy, so it would stay down"
    if guests := network_guests(details["Id"], snapshot.listed):
        return f"{name_of(guests[0])} shares its network, and would be left with none"
    return None


def _is_a_stop(sent: Signalled, details: Json, settings: LabelSettings, now: float) -> bool:
    state, grace_s = details["State"], stop_grace_s(details, settings)
    if sent.number is not None:
        own = str(details["Config"].get("StopSignal") or "TERM").upper().removeprefix("SIG")
        own_number = int(own) if own.isdigit() else getattr(signal, f"SIG{own}", 0)
        return sent.number in {*_STOP_SIGNALS, own_number}
    if not state.get("Running"):
        return sent.explains(unix_s(state.get("FinishedAt", "")), grace_s)
    # A replica with the contract soon says that it drains. Any other is given all of its grace.
    return now - sent.seen_at < _STOP_MARGIN_S + (grace_s if settings.by_docker else 0)


def _network_host(container: Json, listed: Mapping[str, Json]) -> Json | None:
    kind, _, host = (container.get("HostConfig") or {}).get("NetworkMode", "").partition(":")
    if kind != "container" or not host:
        return None
    named = (listed[key] for key in listed if name_of(listed[key]) == host or key.startswith(host))
    return listed.get(host) or next(named, None)


def _addresses(details: Json, snapshot: EngineSnapshot) -> list[str]:
    """Those on a network that the watchdog shares come first."""
    owner = _network_host(details, snapshot.listed) or details
    if (owner.get("HostConfig") or {}).get("NetworkMode") == "host":
        return [snapshot.host_address]
    networks = networks_of(owner)
    names = sorted(networks, key=lambda name: (name not in snapshot.own_networks, name))
    found = (
        networks[name].get("IPAddress") or networks[name].get("GlobalIPv6Address") for name in names
    )
    return [address for address in found if address]


def _endpoint(
    details: Json, addresses: Sequence[str], port: int, snapshot: EngineSnapshot
) -> Endpoint | None:
    address = addresses[0] if addresses else None
    published = ((details.get("NetworkSettings") or {}).get("Ports") or {}).get(f"{port}/tcp")
    if published and snapshot.own_id is None:
        # From outside the engine's containers, a published port is the way in that always works:
        # a remote or rootless engine's own addresses are out of reach.
        bound = published[0].get("HostIp")
        anywhere = bound in (None, "", "0.0.0.0", "::") or snapshot.host_address != "127.0.0.1"
        address, port = snapshot.host_address if anywhere else bound, int(published[0]["HostPort"])
    if address is None:
        return None
    host = f"[{address}]" if ":" in address else address
    return Endpoint(f"http://{host}:{port}/health", address, port)


def unix_s(timestamp: str) -> float:
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except (ValueError, OverflowError):
        return 0.0
