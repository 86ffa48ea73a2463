"""autoheal's variables."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from msgspec import Struct

from stalldog_agent.urls import as_http_url
from stalldog_agent.values import (
    ConfigError,
    Mode,
    as_bool,
    as_duration,
    as_seconds,
    as_text,
    setting,
    variable,
)

T = TypeVar("T")

_SHORTEST_INTERVAL_S = 0.5


class Autoheal(Struct, frozen=True, kw_only=True):
    label: str
    """The one that opts a container in, or `all`."""
    interval_s: float
    start_period_s: float
    default_stop_s: float
    docker_host: str | None
    tls: bool
    engine_timeout_s: float
    webhook_url: str | None
    webhook_key: str
    apprise_url: str | None
    post_restart_script: str | None

    @property
    def defaults(self) -> dict[str, Any]:
        """As our own settings, any of which may be given to override it."""
        return {"docker": True, "project": "*", "mode": Mode.RESTART, "interval": self.interval_s}


def read_autoheal(environ: Mapping[str, str]) -> Autoheal | None:
    """Names such as WEBHOOK_URL are anybody's, so only an AUTOHEAL_ variable turns this on."""
    if not any(name.startswith("AUTOHEAL_") and value.strip() for name, value in environ.items()):
        return None

    def read(name: str, parse: Callable[[object], T], default: T) -> T:
        value = variable(environ, name)
        return default if value is None else setting(name, parse, value)

    def read_url(name: str) -> str | None:
        value = variable(environ, name)
        try:  # autoheal gives it to curl, which takes a URL with no scheme.
            return value and as_http_url(value if "://" in value else f"http://{value}")
        except ConfigError as error:
            raise ConfigError(f"{name}: cannot use that value: {error}") from None

    read("AUTOHEAL_ONLY_MONITOR_RUNNING", as_bool, True)  # Only running ones ever are.
    socket = read("DOCKER_SOCK", as_text, "")
    scheme, is_url, address = socket.partition("://")
    return Autoheal(
        label=read("AUTOHEAL_CONTAINER_LABEL", as_text, "autoheal"),
        interval_s=max(_SHORTEST_INTERVAL_S, read("AUTOHEAL_INTERVAL", as_seconds, 5.0)),
        start_period_s=read("AUTOHEAL_START_PERIOD", as_seconds, 0.0),
        default_stop_s=read("AUTOHEAL_DEFAULT_STOP_TIMEOUT", as_seconds, 10.0),
        docker_host=(f"tcp://{address}" if scheme == "tcps" else socket)
        if is_url or not socket
        else f"unix://{socket}",
        tls=scheme == "tcps",
        engine_timeout_s=read("CURL_TIMEOUT", as_duration, 30.0),
        webhook_url=read_url("WEBHOOK_URL"),
        webhook_key=read("WEBHOOK_JSON_KEY", as_text, "content"),
        apprise_url=read_url("APPRISE_URL"),
        post_restart_script=variable(environ, "POST_RESTART_SCRIPT"),
    )
