"""A replica's settings, read from its environment."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .contract import DEFAULT_PORT
from .local_fault import Timings
from .urls import as_postgres_url, as_redis_url, as_watchdog_url
from .values import (
    ConfigError,
    Mode,
    as_bool,
    as_count,
    as_duration,
    as_mode,
    as_name,
    as_port,
    as_seconds,
    as_text,
    setting,
    variable,
)
from .wire import DEFAULT_NAMESPACE

T = TypeVar("T")

DOCKER_STOP_GRACE_S = 10.0
UNTIMED_JOB_GRACE_S = 300.0
"""How long a heal waits for a job with no timeout, where nobody has stated a stop grace."""

_TIMING_VARIABLES: dict[str, tuple[str, Callable[[object], float]]] = {
    "interval_s": ("WATCHDOG_INTERVAL", as_duration),
    "failures": ("WATCHDOG_FAILURES", as_count),
    "stall_after_s": ("WATCHDOG_STALL_AFTER", as_duration),
    "frozen_after_s": ("WATCHDOG_FROZEN_AFTER", as_duration),
    "settle_s": ("WATCHDOG_SETTLE", as_seconds),
    "start_grace_s": ("WATCHDOG_START_GRACE", as_duration),
}


@dataclass(frozen=True)
class Settings:
    replica_id: str
    service: str
    namespace: str
    mode: Mode
    health_host: str
    health_port: int
    redis_url: str | None
    database_url: str | None
    stated_grace_s: float | None
    heartbeat_lease_s: float | None
    own_timings: dict[str, Any]
    """The timings set on this replica. The rest follow the watchdog's."""
    watchdog_url: str | None = None
    token: str | None = field(default=None, repr=False)
    watchdog_problem: str | None = None
    """Why it cannot ask the watchdog that it was told of. It is then never alone."""
    required: Sequence[str] = ()
    """Those variables of the app's that this program cannot do without."""
    ignored: Sequence[str] = ()
    """A warning for each other one that cannot be used."""
    port_is_fixed: bool = False
    """HEALTH_PORT names it, so it does not go on to the next that is free."""
    attached: bool = False
    """The app has not asked for the agent."""
    writes: bool = True
    """Whether it may keep a heartbeat in its Redis."""

    @property
    def stop_grace_s(self) -> float:
        """How long whoever stops the process is taken to wait for it."""
        return self.stated_grace_s or DOCKER_STOP_GRACE_S

    @classmethod
    def from_environment(
        cls,
        environ: Mapping[str, str] = os.environ,
        *,
        required: Iterable[str] = (),
        attached: bool = False,
    ) -> Settings:
        """A variable that does not begin with `WATCHDOG_` may be the app's, and raises no error."""
        required, ignored = tuple(required), []

        def read(name: str, parse: Callable[[object], T]) -> T | None:
            if attached and not name.startswith("WATCHDOG_"):
                return None
            try:
                value, secret = variable(environ, name), name == "WATCHDOG_TOKEN"
                return None if value is None else setting(name, parse, value, secret=secret)
            except ConfigError as error:
                if name.startswith("WATCHDOG_") or name in required:
                    raise
                ignored.append(f"going on without {error}")
                return None

        url = token = problem = None
        try:
            if url := read("WATCHDOG_URL", as_watchdog_url):
                token = read("WATCHDOG_TOKEN", _as_token)
        except ConfigError as error:
            url, problem = None, str(error)
        timings = {key: read(*source) for key, source in _TIMING_VARIABLES.items()}
        own_port = read("WATCHDOG_HEALTH_PORT", as_port)
        fixed_port = None if own_port else read("HEALTH_PORT", as_port)
        return cls(
            replica_id=read("REPLICA_ID", as_name) or socket.gethostname(),
            service=read("WATCHDOG_SERVICE", as_name) or "worker",
            namespace=read("WATCHDOG_NAMESPACE", as_name) or DEFAULT_NAMESPACE,
            mode=read("WATCHDOG_MODE", as_mode) or Mode.ALERT_ONLY,
            health_host=read("WATCHDOG_HEALTH_HOST", as_text) or read("HEALTH_HOST", as_text) or "",
            health_port=own_port or fixed_port or DEFAULT_PORT,
            redis_url=read("REDIS_URL", as_redis_url),
            database_url=read("DATABASE_URL", as_postgres_url),
            stated_grace_s=read("WATCHDOG_STOP_GRACE", as_duration),
            heartbeat_lease_s=read("WATCHDOG_HEARTBEAT_LEASE", _as_lease),
            own_timings={key: value for key, value in timings.items() if value is not None},
            watchdog_url=url,
            token=token,
            watchdog_problem=problem,
            required=required,
            ignored=tuple(ignored),
            port_is_fixed=fixed_port is not None,
            attached=attached,
            writes=not attached or bool(read("WATCHDOG_RESCUE", as_bool)),
        )


def _as_token(value: object) -> str:
    if not ((text := as_text(value)).isascii() and text.isprintable()):
        raise ConfigError("a token is one line of ASCII characters")
    return text


def _as_lease(value: object) -> float:
    if (lease_s := as_duration(value)) < 2:
        raise ConfigError("a lease lasts 2s or more, so that one late heartbeat is not a death")
    return lease_s


def timing_variables(timings: Timings) -> dict[str, str]:
    """The environment that gives a replica these timings."""
    return {name: str(getattr(timings, key)) for key, (name, _) in _TIMING_VARIABLES.items()}
