"""A drop-in for willfarrell/autoheal: its variables, put in our settings.

The command line calls `translate` as it loads the settings. Nothing else knows of autoheal.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from stalldog_agent.urls import as_http_url
from stalldog_agent.values import Mode, as_bool, as_duration, as_seconds, as_text, setting, variable

from ..config.docker import DockerOptions
from ..config.values import TextHook
from .labels import read_healer_labels
from .script import run_post_restart_script

T = TypeVar("T")

_SHORTEST_INTERVAL_S = 0.5
_TLS_FILES = ("/certs/ca.pem", "/certs/client-cert.pem", "/certs/client-key.pem")


def translate(environ: Mapping[str, str]) -> dict[str, Any]:
    """As defaults for `Config`, so any setting of ours overrides it."""
    # Names such as WEBHOOK_URL are anybody's, so only an AUTOHEAL_ variable turns this on.
    if not any(name.startswith("AUTOHEAL_") and value.strip() for name, value in environ.items()):
        return {}

    def read(name: str, parse: Callable[[object], T], default: T) -> T:
        value = variable(environ, name)
        return default if value is None else setting(name, parse, value, secret="_URL" in name)

    read("AUTOHEAL_ONLY_MONITOR_RUNNING", as_bool, True)  # Only running ones ever are.
    socket, script = read("DOCKER_SOCK", as_text, ""), read("POST_RESTART_SCRIPT", str, "")
    if socket and "://" not in socket:
        socket = f"unix://{socket}"
    opt_in = read("AUTOHEAL_CONTAINER_LABEL", as_text, "autoheal")
    stop_s = read("AUTOHEAL_DEFAULT_STOP_TIMEOUT", as_seconds, 10.0)
    webhook, apprise = read("WEBHOOK_URL", _as_url, ""), read("APPRISE_URL", _as_url, "")
    key = read("WEBHOOK_JSON_KEY", as_text, "content")
    hooks = (
        TextHook("autoheal", "autoheal-webhook", webhook, key, {}),
        TextHook("autoheal", "autoheal-apprise", apprise, "body", {"title": "Autoheal"}),
    )
    return {
        "docker": True,
        "project": "*",
        "mode": Mode.RESTART,
        "interval_s": max(_SHORTEST_INTERVAL_S, read("AUTOHEAL_INTERVAL", as_seconds, 5.0)),
        "text_hooks": [hook for hook in hooks if hook.url],
        "docker_options": DockerOptions(
            host=socket.replace("tcps://", "tcp://"),
            timeout_s=read("CURL_TIMEOUT", as_duration, 30.0),
            tls_files=_TLS_FILES if socket.startswith("tcps://") else (),
            read_labels=partial(read_healer_labels, opt_in, stop_s),
            start_delay_s=read("AUTOHEAL_START_PERIOD", as_seconds, 0.0),
            after_restart=partial(run_post_restart_script, script) if script else None,
        ),
    }


def _as_url(value: object) -> str:
    """autoheal gives it to curl, which takes a URL with no scheme."""
    return as_http_url(value if "://" in str(value) else f"http://{value}")
