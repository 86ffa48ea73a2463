"""The settings of `--docker`: those in each container's labels, and how to use the engine."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from msgspec import Struct

from stalldog_agent.contract import DEFAULT_PORT
from stalldog_agent.values import ConfigError, Mode, as_bool, as_mode, as_port, as_text, setting

from ..decide.facts import Replica
from .declared import Declared, as_declared
from .values import one_of

T = TypeVar("T")

LABELS = ("enable", "port", "mode", "signal", "depends")
"""Each has `watchdog.` before it."""
_as_signal = one_of("a signal", "contract", "docker")


class LabelSettings(Struct, frozen=True, kw_only=True):
    port: int = DEFAULT_PORT
    mode: Mode | None = None
    by_docker: bool = False
    depends_on: tuple[Declared, ...] = ()
    no_restart: str | None = None
    stop_s: float | None = None
    default_stop_s: float | None = None
    only_with_check: bool = False
    """It was swept in with all the others, so having no health check is no mistake."""
    expected: bool = True
    """False where it is watched by another healer's label, which any container may have."""
    problem: str | None = None
    """A label that is not understood. The container is then reported, and left alone."""


def label(labels: Mapping[str, str], name: str, parse: Callable[[object], T]) -> T | None:
    value = as_text(labels.get(name, ""))
    return setting(f"label {name}", parse, value) if value else None


def read_labels(labels: Mapping[str, str]) -> LabelSettings | None:
    """None for a container that is not to be watched."""
    try:
        if not label(labels, "watchdog.enable", as_bool):
            return None
        return LabelSettings(
            port=label(labels, "watchdog.port", as_port) or DEFAULT_PORT,
            mode=label(labels, "watchdog.mode", as_mode),
            by_docker=label(labels, "watchdog.signal", _as_signal) == "docker",
            depends_on=label(labels, "watchdog.depends", _as_dependencies) or (),
        )
    except ConfigError as error:
        return LabelSettings(problem=str(error))


class DockerOptions(NamedTuple):
    host: str | None = None
    """In place of DOCKER_HOST."""
    timeout_s: float = 10.0
    tls_files: tuple[str, ...] = ()
    """The CA, the client's certificate and its key, in place of the usual."""
    read_labels: Callable[[Mapping[str, str]], LabelSettings | None] = read_labels
    start_delay_s: float = 0.0
    after_restart: Callable[[Replica, float], object] | None = None


def _as_dependencies(value: object) -> tuple[Declared, ...]:
    return tuple(as_declared(item) for item in re.split(r"[\s,]+", as_text(value)) if item)
