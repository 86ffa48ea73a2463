"""The watchdog's settings. Each is a flag, a `WATCHDOG_` variable and a key of `watchdog.toml`."""

import difflib
import re
import shlex
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from stalldog_worker.rule import Timings
from stalldog_worker.urls import as_http_url, as_postgres_url, as_redis_url
from stalldog_worker.values import (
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
from stalldog_worker.wire import DEFAULT_NAMESPACE

from .decide.facts import Limits, Rules

FILE_VERSION = 1
DEFAULT_FILE = "watchdog.toml"
DEFAULT_LISTEN = ("127.0.0.1", 4003)


class Target(NamedTuple):
    service: str
    url: str


def as_target(value: object) -> Target:
    service, _, url = as_text(value).partition("=")
    if "://" in service or not service.strip() or not url:
        raise ConfigError("write SERVICE=URL, such as worker=http://worker:4002/health")
    url = as_http_url(url)
    has_path = re.match(r"\w+://[^/]+/.", url)
    return Target(as_name(service), url if has_path else url.rstrip("/") + "/health")


def as_address(value: object) -> tuple[str, int]:
    host, _, port = as_text(value).rpartition(":")
    if "/" in host or not port.isdigit():
        raise ConfigError("write HOST:PORT, such as 127.0.0.1:4003")
    return host.strip("[]") or DEFAULT_LISTEN[0], as_port(port)


def as_command(value: object) -> list[str]:
    try:
        words = shlex.split(as_text(value))
    except ValueError as error:
        raise ConfigError(f"it does not split into words: {error}") from None
    if not words:
        raise ConfigError('give a command, such as "stalldog-worker tasks:app"')
    return words


def as_path(value: object) -> Path:
    return Path(as_text(value)).expanduser()


class Option(NamedTuple):
    name: str
    parse: Callable[[object], Any]
    metavar: str
    help: str
    many: bool = False
    secret: bool = False
    """Its value is never shown, even in an error."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return f"WATCHDOG_{self.name.upper()}"


OPTIONS = (
    Option("target", as_target, "SERVICE=URL", "Watch the replicas at this /health.", many=True),
    Option("docker", as_bool, "", "Watch the containers labelled watchdog.enable=true."),
    Option("project", as_name, "NAME", "With --docker: the Compose project, or * for all."),
    Option("spawn", as_command, "COMMAND", "Run the replicas as local processes."),
    Option("replicas", as_count, "N", "With --spawn: how many (default 2)."),
    Option("stop_grace", as_duration, "TIME", "With --spawn: the time to stop in (default 10s)."),
    Option("redis", as_redis_url, "URL", "Probe this Redis, and reach the replicas through it."),
    Option("postgres", as_postgres_url, "URL", "Probe this Postgres."),
    Option("webhook", as_http_url, "URL", "POST each alert here.", many=True, secret=True),
    Option("listen", as_address, "HOST:PORT", "Serve HTTP here (default 127.0.0.1:4003)."),
    Option("mode", as_mode, "MODE", "alert-only (default), self-exit, restart or auto."),
    Option("interval", as_duration, "TIME", "Between rounds of checks (default 2s)."),
    Option("failures", as_count, "N", "Checks in a row before a fault counts (default 3)."),
    Option("stall_after", as_duration, "TIME", "Fetch silence beyond normal (default 10s)."),
    Option("frozen_after", as_duration, "TIME", "Silence on /health (default 20s)."),
    Option("settle", as_seconds, "TIME", "The hold after an outage ends (default 15s)."),
    Option("start_grace", as_duration, "TIME", "The time to start in (default 45s)."),
    Option("backlog_after", as_duration, "TIME", "Wait-list age to alert at (6 x stall-after)."),
    Option("budget", as_count, "N", "Heals for a service in a window (replicas + 3, at least 5)."),
    Option("budget_window", as_duration, "TIME", "The budget's window (default 1h)."),
    Option("namespace", as_name, "NAME", "The prefix of our Redis keys (default stalldog)."),
    Option("state", as_path, "FOLDER", "The state folder (default ~/.local/state/stalldog)."),
    Option("config", as_path, "FILE", "The settings file (default ./watchdog.toml, if there)."),
)
_BY_NAME = {option.name: option for option in OPTIONS}


class Config(Struct, frozen=True, kw_only=True):
    targets: list[Target]
    docker: bool
    project: str | None
    spawn: list[str] | None
    replicas: int
    stop_grace_s: float
    redis: str | None
    postgres: str | None
    webhooks: list[str]
    listen: tuple[str, int] | None
    mode: Mode
    rules: Rules
    namespace: str
    state: Path

    @property
    def timings(self) -> Timings:
        return self.rules.default.timings


def load(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Config:
    """Flag over variable over file."""
    given = {**_from_variables(environ), **_from_flags(flags)}
    values = {**_from_file(given.get("config")), **given}
    if "spawn" in values:  # The replicas inherit these, so they are the dependencies.
        for name, shared in (("redis", "REDIS_URL"), ("postgres", "DATABASE_URL")):
            if name not in values and (url := variable(environ, shared)):
                values[name] = _parse(_BY_NAME[name], shared, url)

    state_home = Path(environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser())
    return Config(
        targets=values.get("target", []),
        docker=values.get("docker", False),
        project=values.get("project"),
        spawn=values.get("spawn"),
        replicas=values.get("replicas", 2),
        stop_grace_s=values.get("stop_grace", 10.0),
        redis=values.get("redis"),
        postgres=values.get("postgres"),
        webhooks=values.get("webhook", []),
        listen=values.get("listen"),
        mode=values.get("mode", Mode.ALERT_ONLY),
        rules=Rules(default=_limits(values), can_grant="redis" in values),
        namespace=values.get("namespace", DEFAULT_NAMESPACE),
        state=values.get("state", state_home / "stalldog"),
    )


def _limits(values: Mapping[str, Any]) -> Limits:
    fields = {field.removesuffix("_s"): field for field in Timings.__struct_fields__}
    timings = Timings(**{field: values[name] for name, field in fields.items() if name in values})
    return Limits(
        timings=timings,
        backlog_after_s=values.get("backlog_after", 6 * timings.stall_after_s),
        budget=values.get("budget"),
        budget_window_s=values.get("budget_window", 3600.0),
    )


def _parse(option: Option, place: str, value: object) -> Any:
    if option.many:
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        elif not isinstance(value, list):
            # A comma separates only before the next item, since a URL may hold commas.
            value = re.split(r"\s*,\s*(?=(?:[^\s,=]+=)?\w+://)|(?<!=)\s+(?![\s=])", as_text(value))
        return [_parse(option._replace(many=False), place, item) for item in value]
    if not option.secret:
        return setting(place, option.parse, value)
    try:
        return option.parse(value)
    except ConfigError as error:
        raise ConfigError(f"{place}: cannot use that value: {error}") from None


def _from_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _parse(_BY_NAME[name], _BY_NAME[name].flag, value)
        for name, value in flags.items()
        if value is not None and value != []
    }


def _from_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    return {
        option.name: _parse(option, option.variable, value)
        for option in OPTIONS
        if (value := variable(environ, option.variable))
    }


def _from_file(named: Path | None) -> dict[str, Any]:
    path = named or Path(DEFAULT_FILE)
    if named is None and not path.exists():
        return {}
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not TOML: {error}") from None

    version = table.pop("version", FILE_VERSION)
    if str(version) != str(FILE_VERSION):
        raise ConfigError(f"{path} has version {version!r}; this release reads {FILE_VERSION}")
    known = [name for name in _BY_NAME if name != "config"]
    values = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise ConfigError(f"{path}: there is no key {key!r}; the nearest is {nearest}")
        if value != "":
            values[name] = _parse(_BY_NAME[name], f"{path}: {key}", value)
    return values
