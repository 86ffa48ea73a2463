"""The watchdog's settings. Each is a flag, a `WATCHDOG_` variable and a key of `watchdog.toml`."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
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
    as_seconds,
    as_text,
    setting,
    variable,
)
from stalldog_worker.wire import DEFAULT_NAMESPACE

from .autoheal.settings import Autoheal, read_autoheal
from .config_file import ConfigFile
from .config_values import (
    Destination,
    Target,
    as_address,
    as_alertmanager,
    as_apprise,
    as_command,
    as_log_format,
    as_path,
    as_target,
    as_token,
    as_webhook,
)
from .decide.facts import Limits, Rules
from .declared import Declared, as_declared

__all__ = ["DEFAULT_LISTEN", "OPTIONS", "Config", "Option", "Target", "load", "unknown_variables"]

FILE_VERSION = 1
DEFAULT_FILE = "watchdog.toml"
DEFAULT_LISTEN = ("127.0.0.1", 4003)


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


_RECEIVER = "[critical=]URL"
OPTIONS = (
    Option("target", as_target, "SERVICE=URL", "Watch the replicas at this /health.", many=True),
    Option("docker", as_bool, "", "Watch the containers labelled watchdog.enable=true."),
    Option("project", as_name, "NAME", "With --docker: the Compose project, or * for all."),
    Option("spawn", as_command, "COMMAND", "Run the replicas as local processes."),
    Option("replicas", as_count, "N", "With --spawn: how many (default 2)."),
    Option("stop_grace", as_duration, "TIME", "With --spawn: the time to stop in (default 10s)."),
    Option("redis", as_redis_url, "URL", "Probe this Redis, and reach the replicas through it."),
    Option("postgres", as_postgres_url, "URL", "Probe this Postgres."),
    Option("depends", as_declared, "URL", "Also tcp://, http:// or container:NAME.", many=True),
    Option("webhook", as_webhook, _RECEIVER, "POST each alert here.", many=True, secret=True),
    Option("alertmanager", as_alertmanager, _RECEIVER, "An Alertmanager.", many=True, secret=True),
    Option("apprise", as_apprise, _RECEIVER, "Chat, pager or e-mail.", many=True, secret=True),
    Option("remind_every", as_seconds, "TIME", "Repeat open alerts (default 4h; 0 for never)."),
    Option("deadman", as_http_url, "URL", "GET this for as long as rounds end.", secret=True),
    Option("deadman_every", as_duration, "TIME", "Between those pings (default 1m)."),
    Option("listen", as_address, "HOST:PORT", "Serve HTTP here (default 127.0.0.1:4003)."),
    Option("token", as_token, "TEXT", "A password for the page and /metrics.", secret=True),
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
    Option("services", as_text, "NAME.KEY=VALUE", "A setting for one service only.", many=True),
    Option("retention", as_duration, "TIME", "How long history is kept (default 90d)."),
    Option("log_format", as_log_format, "FORMAT", "text (default) or json."),
    Option("namespace", as_name, "NAME", "The prefix of our Redis keys (default stalldog)."),
    Option("state", as_path, "FOLDER", "The state folder (default ~/.local/state/stalldog)."),
    Option("config", as_path, "FILE", "The settings file (default ./watchdog.toml, if there)."),
)
_BY_NAME = {option.name: option for option in OPTIONS}
_PER_SERVICE = (
    *("mode", "failures", "stall_after", "frozen_after", "settle", "start_grace"),
    *("backlog_after", "budget", "budget_window", "depends"),
)
_NOT_OURS = re.compile(r"service|heartbeat_lease|usec|pid|port|(service|port)_.*")
"""WATCHDOG_ variables that belong to a replica, to systemd or to Kubernetes."""


class Config(Struct, frozen=True, kw_only=True):
    targets: list[Target]
    docker: bool
    project: str | None
    spawn: list[str] | None
    replicas: int
    stop_grace_s: float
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
    rules: Rules
    retention_s: float
    log_format: str
    namespace: str
    state: Path

    @property
    def timings(self) -> Timings:
        return self.rules.default.timings


def load(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Config:
    """Flag over variable over file."""
    variables, flagged = _from_variables(environ), _from_flags(flags)
    sources = (_from_file({**variables, **flagged}.get("config")), variables, flagged)
    values = {name: value for source in sources for name, value in source.items()}
    nothing_else = not any(map(values.get, ("target", "docker", "spawn")))
    if autoheal := read_autoheal(environ, nothing_else=nothing_else):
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
                values[name] = _parse(_BY_NAME[name], shared, url)

    state_home = Path(
        environ.get("XDG_STATE_HOME", "").strip() or Path("~/.local/state").expanduser()
    )
    return Config(
        targets=values.get("target", []),
        docker=values.get("docker", False),
        project=values.get("project"),
        spawn=values.get("spawn"),
        replicas=values.get("replicas", 2),
        stop_grace_s=values.get("stop_grace", 10.0),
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
        rules=Rules(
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
    fields = {field.removesuffix("_s"): field for field in Timings.__struct_fields__}
    timings = Timings(**{field: values[name] for name, field in fields.items() if name in values})
    return Limits(
        timings=timings,
        backlog_after_s=values.get("backlog_after", 6 * timings.stall_after_s),
        budget=values.get("budget"),
        budget_window_s=values.get("budget_window", 3600.0),
        depends_on=tuple(it.name for it in values.get("depends", ())),
    )


def _parse(option: Option, place: str, value: object) -> Any:
    if option.name == "services":
        return [_for_service(place, item) for item in _items(value, r"[^\s,=]+\.[\w-]+\s*=")]
    if option.many:
        one = option._replace(many=False)
        start = r"(?:[^\s,=]+\s*=\s*)?\w+://|container:"
        return [_parse(one, place, it) for it in _items(value, start)]
    if not option.secret:
        return setting(place, option.parse, value)
    try:
        return option.parse(value)
    except ConfigError as error:
        raise ConfigError(f"{place}: cannot use that value: {error}") from None


def _items(value: object, start: str) -> list[object]:
    """A comma or a space separates only before the `start` of an item, since a URL may hold one."""
    if isinstance(value, dict):
        pairs = [(key, it if isinstance(it, list) else [it]) for key, it in value.items()]
        return [f"{key}={item}" for key, items in pairs for item in items]
    if isinstance(value, list):
        return [it for item in value if not _is_empty(item) for it in _items(item, start)]
    return list(re.split(rf"(?<![=\s,])[\s,]+(?=['\"]?(?:{start}))", as_text(value).rstrip(", ")))


def _is_empty(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_empty, value))
    return value is None or (isinstance(value, str) and not as_text(value))


def _for_service(place: str, item: object) -> tuple[str, str, Any]:
    written = re.fullmatch(r"([^=]+)\.([\w-]+)\s*=(.*)", setting(place, as_text, item))
    if written is None:
        raise ConfigError(f"{place}: write NAME.KEY=VALUE, such as mail.stall_after=1m")
    return _service_setting(place, written[1], written[2], written[3])


def _service_setting(place: str, service: str, key: str, value: object) -> tuple[str, str, Any]:
    if _spelled(key) in _BY_NAME and _spelled(key) not in _PER_SERVICE:
        raise ConfigError(
            f"{place}: {key} is the same for all services, so it belongs at the top of the file; "
            f"a service can have its own {', '.join(_PER_SERVICE)}"
        )
    name = _known(place, key, _PER_SERVICE)
    parsed = _parse(_BY_NAME[name], f"{place}: {service}.{key}", value)
    return setting(place, as_name, service), name, parsed


def _spelled(key: str) -> str:
    return re.sub("[- ]", "_", key.strip().lower())


def _known(place: str, key: str, known: Collection[str]) -> str:
    if (name := _spelled(key)) not in known:
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
        raise ConfigError(f"{place}: there is no key {key!r}; the nearest is {nearest}")
    return name


def _from_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _parse(_BY_NAME[name], _BY_NAME[name].flag, value)
        for name, value in flags.items()
        if not _is_empty(value)
    }


def unknown_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Each WATCHDOG_ variable that nothing reads, and the setting that it seems to name."""
    names = {
        key: _spelled(key).removeprefix("watchdog_").removesuffix("_file")
        for key, value in environ.items()
        if key.upper().startswith("WATCHDOG_") and not _is_empty(value)
    }
    return {
        key: name
        for key, name in names.items()
        if not (key.isupper() and (name in _BY_NAME or _NOT_OURS.fullmatch(name)))
    }


def _from_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    for key, name in unknown_variables(environ).items():
        # The prefix is not ours alone, so only a near miss is surely a mistake.
        if near := difflib.get_close_matches(name.removesuffix("_url"), _BY_NAME, 1, cutoff=0.75):
            nearest = _BY_NAME[near[0]].variable
            raise ConfigError(f"there is no variable {key}; the nearest is {nearest}")
    environ = dict(environ)
    if path := environ.pop("WATCHDOG_CONFIG_FILE", None):  # Nobody means a file that names a file.
        environ["WATCHDOG_CONFIG"] = path
    return {
        option.name: _parse(option, option.variable, value)
        for option in OPTIONS
        if (value := variable(environ, option.variable))
    }


def _from_file(named: Path | None) -> dict[str, Any]:
    path = named or Path(DEFAULT_FILE)
    if named is None and not path.exists():
        return {}
    file = ConfigFile(path)
    version = next((it for key, it in file.table.items() if _spelled(key) == "version"), 1)
    if str(version).strip() not in (f"{FILE_VERSION}", f"{FILE_VERSION}.0"):
        raise ConfigError(f"{path} has version {version!r}; this release reads {FILE_VERSION}")

    known = ["version", *(name for name in _BY_NAME if name != "config")]
    values: dict[str, Any] = {}
    for key, value in file.table.items():
        name = _known(place := file.place(key), key, known)
        if name in values:
            raise ConfigError(f"{place}: {name} is set twice; keep one")
        if name == "services" and isinstance(value, dict):
            values[name] = list(_service_tables(file, key))
        elif name != "version" and not _is_empty(value):
            values[name] = _parse(_BY_NAME[name], f"{place}: {key}", value)
    return values


def _service_tables(file: ConfigFile, heading: str) -> Iterator[tuple[str, str, Any]]:
    for service, table in file.table[heading].items():
        if not isinstance(table, dict):
            place = file.place(heading, service)
            raise ConfigError(f"{place}: put a service's settings under [services.NAME]")
        for key, value in table.items():
            if not _is_empty(value):
                yield _service_setting(file.place(heading, service, key), service, key, value)
