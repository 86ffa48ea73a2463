"""Parsers for the values that only the watchdog's settings have."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar, get_args

from stalldog_agent.urls import as_http_url
from stalldog_agent.values import ConfigError, as_count, as_duration, as_name, as_port, as_text

from ..decide.alerts.incidents import Severity

Word = TypeVar("Word", bound=str)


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


def as_job_timeout(value: object) -> tuple[str, float]:
    """The task is `*` where it is for all."""
    task, has_task, limit = as_text(value).rpartition("=")
    try:
        return as_name(task) if has_task else "*", as_duration(limit)
    except ConfigError:
        raise ConfigError("write TIME or TASK=TIME, such as 10m or tasks.render=1h") from None


def as_count_or_none(value: object) -> int:
    try:
        return 0 if as_text(value) == "0" else as_count(value)
    except ConfigError:
        raise ConfigError("give a whole number, 0 or more") from None


def as_address(value: object) -> tuple[str, int]:
    host, _, port = as_text(value).rpartition(":")
    if "/" in host or not port.isdigit():
        raise ConfigError("write HOST:PORT, such as 127.0.0.1:4003")
    return host.strip("[]") or "127.0.0.1", as_port(port)


def as_command(value: object) -> list[str]:
    try:
        words = shlex.split(as_text(value))
    except ValueError as error:
        raise ConfigError(f"it does not split into words: {error}") from None
    if not words:
        raise ConfigError('give a command, such as "stalldog-worker tasks:app"')
    return words


def as_path(value: object) -> Path:
    try:
        return Path(as_text(value)).expanduser()
    except RuntimeError:
        raise ConfigError("there is no such user's home folder") from None


class Destination(NamedTuple):
    """Where alerts go, written `URL` or `critical=URL`."""

    url: str
    least: Severity = "warning"


class TextHook(NamedTuple):
    """A webhook that takes only an alert's text, under `key` in an object with `beside`."""

    family: str
    """Its name in the status and the metrics is this and a number."""
    kind: str
    url: str
    key: str
    beside: dict[str, str]


def as_webhook(value: object) -> Destination:
    url, least = _as_destination(value)
    return Destination(as_http_url(url), least)


def as_alertmanager(value: object) -> Destination:
    url, least = as_webhook(value)
    base = re.sub(r"(/api/v[12](/alerts)?)?/*$", "", url, count=1)
    return Destination(f"{base}/api/v2/alerts", least)


def as_apprise(value: object) -> Destination:
    """Only its shape. Apprise is slow to load, so it has its say when the receivers are built."""
    destination = _as_destination(value)
    if not re.match(r"\w+://", destination.url):
        raise ConfigError("write an Apprise URL, such as tgram://BOT_TOKEN/CHAT_ID")
    return destination


def _as_destination(value: object) -> Destination:
    filtered = re.fullmatch(r"(\w+)\s*=(.*)", as_text(value), re.DOTALL)
    if filtered is None:
        return Destination(as_text(value))
    return Destination(as_text(filtered[2]), one_of("a severity", *get_args(Severity))(filtered[1]))


def one_of(what: str, *words: Word) -> Callable[[object], Word]:
    def parse(value: object) -> Word:
        for word in words:
            if word == as_text(value).lower():
                return word
        raise ConfigError(f"{what} is {', '.join(words[:-1])} or {words[-1]}")

    return parse


def as_token(value: object) -> str:
    token = as_text(value)
    if not re.fullmatch("[!-~]+", token):
        raise ConfigError("a token is printable ASCII, with no spaces")
    return token
