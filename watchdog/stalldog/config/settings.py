"""Every setting of the watchdog. Each is a flag, a `WATCHDOG_` variable and a key of the file."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stalldog_agent.urls import as_http_url, as_postgres_url, as_redis_url
from stalldog_agent.values import (
    as_bool,
    as_count,
    as_duration,
    as_mode,
    as_name,
    as_seconds,
    as_text,
)

from .declared import as_declared
from .values import (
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
    Option("stop_grace", as_duration, "TIME", "With --spawn: how long a replica has to stop."),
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
BY_NAME = {option.name: option for option in OPTIONS}
PER_SERVICE = (
    *("mode", "failures", "stall_after", "frozen_after", "settle", "start_grace"),
    *("backlog_after", "budget", "budget_window", "depends"),
)
