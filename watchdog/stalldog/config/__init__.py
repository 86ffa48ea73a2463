"""The watchdog's configuration: its sources merged, and the defaults for what none of them sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from stalldog_agent.local_fault import Timings
from stalldog_agent.values import (
    ConfigError,
    Mode,
    variable,
)
from stalldog_agent.wire import DEFAULT_NAMESPACE

from ..autoheal.settings import Autoheal, read_autoheal
from ..decide.facts import Limits, ServiceLimits
from .declared import Declared
from .settings import BY_NAME
from .sources import from_file, from_flags, from_variables, parse
from .values import (
    Destination,
    Target,
)

DEFAULT_LISTEN = ("127.0.0.1", 4003)


class Config(Struct, frozen=True, kw_only=True):
    targets: list[Target]
    docker: bool
    project: str | None
    spawn: list[str] | None
    replicas: int
    stop_grace_s: float | None
    redis: str | None
    postgres: str | None
    declared: list[Declared]
    """Of every service."""
    autoheal: Autoheal | None
    webhooks: list[Destination]
    alertmanagers: list[Destination]
    apprise: list[Destination]
    remind_every_s: float
    deadman: str | None
    deadman_every_s: float
    listen: tuple[str, int] | None
    token: str | None
    mode: Mode
    service_modes: dict[str, Mode]
    limits: ServiceLimits
    retention_s: float
    log_format: str
    namespace: str
    state: Path

    @property
    def timings(self) -> Timings:
        return self.limits.default.timings


def load(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Config:
    """Flag over variable over file."""
    variables, flagged = from_variables(environ), from_flags(flags)
    sources = (from_file({**variables, **flagged}.get("config")), variables, flagged)
    values = {name: value for source in sources for name, value in source.items()}
    if autoheal := read_autoheal(environ):
        values = autoheal.defaults | values
    services: dict[str, dict[str, Any]] = {}
    for source in sources:
        for service, name, value in source.get("services", ()):
            services.setdefault(service, {})[name] = value
    declared = [it for each in (values, *services.values()) for it in each.get("depends", ())]
    if not values.get("docker") and (
        name := next((it.name for it in declared if it.container), "")
    ):
        raise ConfigError(f"depends: {name} can be seen only with --docker")
    for own in services.values():
        own["depends"] = [*values.get("depends", ()), *own.get("depends", ())]
    if "spawn" in values:  # The replicas inherit these, so they are the dependencies.
        for name, shared in (("redis", "REDIS_URL"), ("postgres", "DATABASE_URL")):
            if name not in values and (url := variable(environ, shared)):
                values[name] = parse(BY_NAME[name], shared, url)

    state_home = Path(
        environ.get("XDG_STATE_HOME", "").strip() or Path("~/.local/state").expanduser()
    )
    return Config(
        targets=values.get("target", []),
        docker=values.get("docker", False),
        project=values.get("project"),
        spawn=values.get("spawn"),
        replicas=values.get("replicas", 2),
        stop_grace_s=values.get("stop_grace"),
        redis=values.get("redis"),
        postgres=values.get("postgres"),
        declared=declared,
        autoheal=autoheal,
        webhooks=values.get("webhook", []),
        alertmanagers=values.get("alertmanager", []),
        apprise=values.get("apprise", []),
        remind_every_s=values.get("remind_every", 4 * 3600.0),
        deadman=values.get("deadman"),
        deadman_every_s=values.get("deadman_every", 60.0),
        listen=values.get("listen"),
        token=values.get("token"),
        mode=values.get("mode", Mode.ALERT_ONLY),
        service_modes={name: own["mode"] for name, own in services.items() if "mode" in own},
        limits=ServiceLimits(
            default=_limits(values),
            services={name: _limits(values | own) for name, own in services.items()},
            can_grant="redis" in values,
        ),
        retention_s=values.get("retention", 90 * 86400.0),
        log_format=values.get("log_format", "text"),
        namespace=values.get("namespace", DEFAULT_NAMESPACE),
        state=values.get("state", state_home / "stalldog"),
    )


def _limits(values: Mapping[str, Any]) -> Limits:
    fields = {field.removesuffix("_s"): field for field in vars(Timings())}
    timings = Timings(**{field: values[name] for name, field in fields.items() if name in values})
    return Limits(
        timings=timings,
        backlog_after_s=values.get("backlog_after", 6 * timings.stall_after_s),
        budget=values.get("budget"),
        budget_window_s=values.get("budget_window", 3600.0),
        depends_on=tuple(it.name for it in values.get("depends", ())),
    )
