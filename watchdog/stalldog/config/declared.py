"""A dependency beyond Redis and Postgres, as an operator declares it."""

from typing import NamedTuple
from urllib.parse import urlsplit

from stalldog_agent.urls import as_http_url
from stalldog_agent.values import ConfigError, as_name, as_text

_FORMS = "write tcp://host:port, http://host:port/path or container:NAME"


class Declared(NamedTuple):
    url: str

    @property
    def container(self) -> str | None:
        """The container's name, or its Compose service's, if the dependency is one."""
        kind, _, name = self.url.partition(":")
        return name if kind == "container" else None

    @property
    def name(self) -> str:
        """Fit to show: with no login and no query."""
        url = urlsplit(self.url)
        host = url.netloc.rpartition("@")[2]
        return self.url if self.container else f"{url.scheme}://{host}{url.path}"


def as_declared(value: object) -> Declared:
    kind, _, rest = as_text(value).partition(":")
    kind = kind.lower()
    try:
        if kind == "container":
            return Declared(f"container:{as_name(rest.strip().lstrip('/'))}")
        url = as_http_url(f"{'http' if kind == 'tcp' else kind}:{rest}")
    except ConfigError:
        raise ConfigError(_FORMS) from None
    if kind != "tcp":
        return Declared(url)
    if urlsplit(url).port is None:
        raise ConfigError(_FORMS)
    return Declared(f"tcp://{urlsplit(url).netloc}")
