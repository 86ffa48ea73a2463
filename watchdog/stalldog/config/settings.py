"""Every setting, with its default. Each is a flag, a `WATCHDOG_` variable and a key of the file."""

# ruff: noqa: RUF009 (the calls in `Config` make fields, or values that cannot change)

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from stalldog_agent.local_fault import Timings
from stalldog_agent.urls import as_http_url, as_postgres_url, as_redis_url, redis_place
from stalldog_agent.values import (
    Mode,
    as_bool,
    as_count,
    as_duration,
    as_mode,
    as_name,
    as_seconds,
    as_text,
)
from stalldog_agent.wire import DEFAULT_NAMESPACE

from ..decide.facts import SERVER_KINDS, Limits, ServiceLimits
from ..decide.healing.govern import MIN_BUDGET, SPARE_HEALS
from .declared import Declared, as_declared
from .docker import DockerOptions
from .values import (
    Destination,
    Target,
    TextHook,
    as_address,
    as_alertmanager,
    as_apprise,
    as_command,
    as_count_or_none,
    as_job_timeout,
    as_path,
    as_target,
    as_token,
    as_webhook,
    one_of,
)

# These two may be missing or taken where they are only defaults, and not where they are given.
DEFAULT_LISTEN = "127.0.0.1:4003"
DEFAULT_FILE = "watchdog.toml"
_BACKLOG_STALLS = 6
_RECEIVER = "[critical=]URL"
_BUDGET = f"replicas + {SPARE_HEALS}, at least {MIN_BUDGET}"

PER_SERVICE = (
    *("mode", "failures", "stall_after", "frozen_after", "settle", "start_grace"),
    *("backlog_after", "budget", "budget_window", "restart_shared", "redis", "postgres", "depends"),
    *("stuck_after", "job_timeout", "min_replicas", "restart_command"),
)
SECRET = ("webhook", "alertmanager", "apprise", "deadman", "token")
"""Their values are never shown, even in an error."""


class Option(NamedTuple):
    field: str
    parse: Callable[[object], Any]
    metavar: str
    help: str
    default: str
    """As an operator would type it. Empty for none."""
    many: bool

    @property
    def name(self) -> str:
        return self.field.removesuffix("_s")

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return f"WATCHDOG_{self.name.upper()}"


def _one(parse: Callable[[object], Any], metavar: str, help: str, default: object = "") -> Any:
    typed = f"{default:g}s" if isinstance(default, float) else str(default)
    return field(metadata={"option": (parse, metavar, help, typed, False)})


def _many(parse: Callable[[object], Any], metavar: str, help: str) -> Any:
    return field(metadata={"option": (parse, metavar, help, "", True)})


@dataclass(frozen=True, kw_only=True)
class Config:
    """The timings' defaults are the agent's, since a replica with no watchdog uses them too."""

    target: Sequence[Target] = _many(as_target, "SERVICE=URL", "Watch the replicas at this /health")
    docker: bool = _one(as_bool, "", "Watch the containers labelled watchdog.enable=true", "off")
    project: str | None = _one(as_name, "NAME", "With --docker: the Compose project, or * for all")
    spawn: list[str] | None = _one(as_command, "COMMAND", "Run the replicas as local processes")
    replicas: int = _one(as_count, "N", "With --spawn: how many", 2)
    stop_grace_s: float | None = _one(as_duration, "TIME", "With --spawn: a replica's time to stop")
    redis: str | None = _one(as_redis_url, "URL", "Probe this Redis, and put orders there too")
    postgres: str | None = _one(as_postgres_url, "URL", "Probe this Postgres")
    depends: Sequence[Declared] = _many(
        as_declared, "URL", "Also tcp://, http:// or container:NAME"
    )
    webhook: Sequence[Destination] = _many(as_webhook, _RECEIVER, "POST each alert here")
    alertmanager: Sequence[Destination] = _many(as_alertmanager, _RECEIVER, "An Alertmanager")
    apprise: Sequence[Destination] = _many(as_apprise, _RECEIVER, "Chat, pager or e-mail")
    remind_every_s: float = _one(as_seconds, "TIME", "Repeat open alerts; 0 for never", "4h")
    deadman: str | None = _one(as_http_url, "URL", "GET this for as long as rounds end")
    deadman_every_s: float = _one(as_duration, "TIME", "Between those pings", "1m")
    listen: tuple[str, int] | None = _one(
        as_address, "HOST:PORT", f"Serve HTTP here (default {DEFAULT_LISTEN})"
    )
    page_url: str | None = _one(as_http_url, "URL", "Where people open the page; alerts link to it")
    exec_prefix: str | None = _one(
        as_text, "COMMAND", "What suggested commands begin with, such as: docker compose exec NAME"
    )
    token: str | None = _one(as_token, "TEXT", "A password for the page, /metrics and /orders")
    mode: Mode = _one(as_mode, "MODE", ", ".join(Mode), Mode.ALERT_ONLY.value)
    interval_s: float = _one(as_duration, "TIME", "Between rounds of checks", Timings.interval_s)
    failures: int = _one(as_count, "N", "Checks in a row before a fault counts", Timings.failures)
    stall_after_s: float = _one(as_duration, "TIME", "Excess fetch silence", Timings.stall_after_s)
    frozen_after_s: float = _one(as_duration, "TIME", "Silence on /health", Timings.frozen_after_s)
    settle_s: float = _one(as_seconds, "TIME", "The hold after an outage ends", Timings.settle_s)
    start_grace_s: float = _one(as_duration, "TIME", "The time to start in", Timings.start_grace_s)
    backlog_after_s: float | None = _one(
        as_duration, "TIME", f"Wait-list age to alert at ({_BACKLOG_STALLS} x stall-after)"
    )
    stuck_after_s: float = _one(as_duration, "TIME", "No job is called stuck sooner", "1m")
    job_timeout: Sequence[tuple[str, float]] = _many(
        as_job_timeout, "[TASK=]TIME", "The limit for jobs that have none of their own"
    )
    min_replicas: int | None = _one(as_count_or_none, "N", "Fewer is an alert (1, once seen)")
    budget: int | None = _one(as_count, "N", f"Heals for a service in a window ({_BUDGET})")
    budget_window_s: float = _one(as_duration, "TIME", "The budget's window", "1h")
    restart_shared: bool = _one(as_bool, "", "Let a heal end a container's other programs", "off")
    restart_command: str | None = _one(
        as_text, "COMMAND", "With --target: what alerts advise for a restart by hand"
    )
    services: Mapping[str, Mapping[str, Any]] = _many(as_text, "NAME.KEY=VALUE", "For one service")
    retention_s: float = _one(as_duration, "TIME", "How long history is kept", "90d")
    log_format: str = _one(one_of("a format", "text", "json"), "FORMAT", "text or json", "text")
    namespace: str = _one(as_name, "NAME", "The prefix of our Redis keys", DEFAULT_NAMESPACE)
    state: Path = _one(as_path, "FOLDER", "The state folder", "~/.local/state/stalldog")
    config: Path | None = _one(as_path, "FILE", f"The settings file (default ./{DEFAULT_FILE})")

    # No operator sets these. They are for a stand-in for another tool to fill in.
    docker_options: DockerOptions = DockerOptions()
    text_hooks: Sequence[TextHook] = ()

    def of(self, service: str) -> "Config":
        return replace(self, **self.services.get(service, {}))

    @property
    def declared(self) -> list[Declared]:
        """Of every service."""
        return [need for own in (self, *map(self.of, self.services)) for need in own.depends]

    @property
    def service_modes(self) -> dict[str, Mode]:
        return {service: own["mode"] for service, own in self.services.items() if "mode" in own}

    @property
    def timings(self) -> Timings:
        return Timings(**{timing.name: getattr(self, timing.name) for timing in fields(Timings)})

    def servers(self, kind: str) -> dict[str, str]:
        """The name of each Redis or each Postgres, by its URL: `redis`, or `redis:mail+sms`."""
        users: dict[str, list[str]] = {}
        for service, own in sorted(self.services.items()):
            if kind in own:
                users.setdefault(own[kind], []).append(service)
        names = {url: f"{kind}:{'+'.join(services)}" for url, services in users.items()}
        return names | ({general: kind} if (general := getattr(self, kind)) else {})

    @cached_property
    def limits(self) -> ServiceLimits:
        own = {service: self._limits(self.of(service)) for service in self.services}
        return ServiceLimits(default=self._limits(self), services=own)

    def _limits(self, own: "Config") -> Limits:
        urls = {kind: getattr(own, kind) for kind in SERVER_KINDS}
        return Limits(
            timings=own.timings,
            backlog_after_s=own.backlog_after_s or _BACKLOG_STALLS * own.stall_after_s,
            budget=own.budget,
            budget_window_s=own.budget_window_s,
            restart_shared=own.restart_shared,
            stuck_after_s=own.stuck_after_s,
            job_timeouts=dict([*self.job_timeout, *own.job_timeout]),
            min_replicas=own.min_replicas,
            depends_on=tuple(declared.name for declared in own.depends),
            servers={kind: self.servers(kind)[url] for kind, url in urls.items() if url},
            redis_place=own.redis and redis_place(own.redis),
            namespace=self.namespace,
            restart_command=own.restart_command,
        )


OPTIONS = [Option(each.name, *each.metadata["option"]) for each in fields(Config) if each.metadata]
BY_NAME = {option.name: option for option in OPTIONS}
