"""What only the Docker socket shows: labels, and each container's own variables."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence

from stalldog_agent.settings import DOCKER_STOP_GRACE_S
from stalldog_agent.values import ConfigError, as_duration, as_text, setting

from ...config import Config
from ...config.docker import LABELS
from ...decide.facts import Replica
from ...runtimes.docker.containers import PROJECT_LABEL, labels_of, name_of
from ...runtimes.docker.runtime import Docker
from ...text import span
from .note import Note

_SOCKET_FIX = (
    "Mount the engine's socket at /var/run/docker.sock, as compose/socket.yaml does, or set "
    "DOCKER_HOST. Without a socket, use --target in place of --docker."
)


def check_containers(docker: Docker, config: Config, replicas: Sequence[Replica]) -> Iterator[Note]:
    if docker.problem:
        yield Note("problem", f"Docker: {docker.problem}", _SOCKET_FIX)
        return
    yield Note("ok", f"the Docker engine at {docker.engine.host} answers")
    snapshot, elsewhere = docker.snapshot, set()
    for container in snapshot.listed.values():
        labels = labels_of(container)
        if snapshot.in_project(container):
            yield from check_labels(name_of(container), labels)
        elif config.docker_options.read_labels(labels):
            elsewhere.add(labels.get(PROJECT_LABEL, "(none)"))
    if elsewhere and not replicas:
        others = ", ".join(sorted(elsewhere))
        text = f"it watches project {snapshot.project}, and the labelled containers are in {others}"
        yield Note("warning", text, "Give --project NAME, or --project '*' for all.")
    for replica in replicas:
        if not replica.check and (inspected := snapshot.inspected.get(replica.key)):
            yield from _check_drain(replica, inspected[0]["Config"].get("Env") or [])


def check_labels(name: str, labels: Mapping[str, str]) -> Iterator[Note]:
    mistyped = False
    for label in labels:
        words = re.split(r"[._:=\s-]+", label.strip().lower())
        ours = difflib.get_close_matches(words[0], ["watchdog", "stalldog"], cutoff=0.8)
        near = ours and difflib.get_close_matches("".join(words[1:2]), LABELS, 1, cutoff=0.7)
        if near and label != f"watchdog.{near[0]}":
            mistyped = True
            text = f"{name} has the label {label!r}, which nothing reads"
            yield Note("problem", text, f"Rename it to watchdog.{near[0]}.")
    known = labels.keys() & {f"watchdog.{word}" for word in LABELS}
    if known and not mistyped and "watchdog.enable" not in labels:
        text = f"{name} has the label {min(known)}, but is not watched"
        yield Note("warning", text, "Add the label watchdog.enable=true.")


def _check_drain(replica: Replica, environment: Sequence[str]) -> Iterator[Note]:
    variables = dict(entry.partition("=")[::2] for entry in environment)
    given = as_text(variables.get("WATCHDOG_STOP_GRACE", ""))
    try:
        drain_s = setting("WATCHDOG_STOP_GRACE", as_duration, given or DOCKER_STOP_GRACE_S)
    except ConfigError as error:
        yield Note("problem", f"{replica.name}: {error}", "Set it to the stop_grace_period.")
        return
    grace_s = DOCKER_STOP_GRACE_S if replica.stop_grace_s is None else replica.stop_grace_s
    if grace_s == drain_s:
        return
    text = (
        f"{replica.name} has a stop grace of {span(grace_s)} and drains for up to {span(drain_s)}"
    )
    if grace_s < drain_s:
        fix = f"Set stop_grace_period: {drain_s:g}s on {replica.service}."
        yield Note("problem", f"{text}, so Docker kills it in the middle of its jobs", fix)
    else:
        fix = f"Set WATCHDOG_STOP_GRACE={grace_s:g}s on {replica.service}."
        yield Note("warning", f"{text}, so it gives up on its jobs sooner than it must", fix)
