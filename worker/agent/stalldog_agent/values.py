"""Settings as people type them. A parser raises `ConfigError` saying what would have worked."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from enum import Enum
from typing import TypeVar, Union

from .text import clean

T = TypeVar("T")
Duration = Union[str, float, timedelta]


class ConfigError(ValueError):
    """A setting that cannot be used. The message is one line, fit to show as it is."""


class Mode(str, Enum):
    ALERT_ONLY = "alert-only"
    SELF_EXIT = "self-exit"
    RESTART = "restart"
    AUTO = "auto"

    def __str__(self) -> str:
        return self.value

    @property
    def exits(self) -> bool:
        return self in (Mode.SELF_EXIT, Mode.AUTO)

    @property
    def restarts(self) -> bool:
        return self in (Mode.RESTART, Mode.AUTO)


_RFC_OPTIONS = {"a": Mode.ALERT_ONLY, "b": Mode.SELF_EXIT, "c": Mode.RESTART}
_UNIT_S = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_AMOUNT = r"(\d+(?:\.\d+)?|\.\d+)\s*(ms|[dhms])\s*"
_MAY_HOLD_A_LOGIN = re.compile("@|(?<!http)(?<!https)://")
_LONGEST_FILE = 4 << 20
_LONGEST_S = 3650 * _UNIT_S["d"]


def setting(name: str, parse: Callable[[object], T], value: object, *, secret: bool = False) -> T:
    """Parse one value. An error names the setting, and the value if that is safe to show."""
    try:
        return parse(value)
    except ConfigError as error:
        # In a URL that does not parse, there is no telling which part is the password.
        hidden = secret or _MAY_HOLD_A_LOGIN.search(repr(value))
        shown = "that value" if hidden else clean(repr(value), 120)
        raise ConfigError(f"{name}: cannot use {shown}: {error}") from None


def variable(environ: Mapping[str, str], name: str) -> str | None:
    """The variable, or the content of the file that `NAME_FILE` names. Empty counts as unset."""
    value = as_text(environ.get(name, ""))
    path = as_text(environ.get(f"{name}_FILE", ""))
    if value and path:
        raise ConfigError(f"{name} and {name}_FILE are both set; keep one")
    if path:
        try:
            with open(path, encoding="utf-8") as file:
                content = file.read(_LONGEST_FILE + 1)
        except (OSError, UnicodeError) as error:
            problem = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise ConfigError(f"{name}_FILE: cannot read {path}: {problem}") from None
        if len(content) > _LONGEST_FILE:
            raise ConfigError(f"{name}_FILE: {path} is too large; the limit is 4 MiB")
        value = as_text(content)
    return value or None


def as_text(value: object) -> str:
    """Drop what editors and env files add: a byte-order mark, spaces, one pair of quotes."""
    if isinstance(value, (list, dict)):
        raise ConfigError("give one value")
    text = str(value).lstrip("\ufeff").strip()
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]:
        return text[1:-1].strip()
    return text


def as_mode(value: object) -> Mode:
    word = re.sub(r"[_\s-]+", "-", as_text(value).lower())
    try:
        return _RFC_OPTIONS.get(word) or Mode(word)
    except ValueError:
        raise ConfigError("a mode is alert-only, self-exit, restart or auto") from None


def as_seconds(value: object) -> float:
    """A duration of zero or more."""
    text = as_text(value.total_seconds() if isinstance(value, timedelta) else value).lower()
    if re.fullmatch(f"(?:{_AMOUNT})+", text):
        seconds = sum(float(n) * _UNIT_S[unit] for n, unit in re.findall(_AMOUNT, text))
    else:
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
    if not 0 <= seconds <= _LONGEST_S:
        raise ConfigError("a duration looks like 90, 90s, 1m30s, 500ms or 2h")
    return seconds


def as_duration(value: object) -> float:
    """A duration of more than zero, in seconds."""
    seconds = as_seconds(value)
    if seconds == 0:
        raise ConfigError("the duration must be more than zero, such as 10s")
    return seconds


def as_count(value: object) -> int:
    text = as_text(value)
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) < 1:
        raise ConfigError("give a whole number, 1 or more")
    return int(text)


def as_port(value: object) -> int:
    text = as_text(value)
    if not re.fullmatch("[0-9]{1,5}", text) or not 1 <= int(text) <= 65535:
        raise ConfigError("a port is a number from 1 to 65535")
    return int(text)


def as_bool(value: object) -> bool:
    word = as_text(value).lower()
    if word in ("true", "yes", "on", "1"):
        return True
    if word in ("false", "no", "off", "0"):
        return False
    raise ConfigError("write true or false")


def as_name(value: object) -> str:
    text = as_text(value)
    if not 1 <= len(text) <= 128 or not text.isprintable():
        raise ConfigError("a name has 1 to 128 printable characters")
    return text
