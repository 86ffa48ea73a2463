"""Puts the agent in front of a variable's own value, which an override can only replace whole."""

import re
from typing import NamedTuple

from .project import Project, Service

_REFERENCE = re.compile(r"\$\$|\$(\w+)|\$\{(\w+)(?::?\?[^{}]*|:?[-+]([^{}]*))?\}")
_PATH = r"[\w@./~+$-]*"
# Any other value of an option may be a token, so it is not copied.
_PLAIN_OPTION = re.compile(
    rf"""(-r|--(require|import|preload|[\w-]*loader|conditions|[\w-]*(dir|config)|dns-result-order
        |unhandled-rejections|disable-warning))[=\s]+(?P<quote>"?)(file://)?{_PATH}(?P=quote)
    |--[\w-]*(size|limit|timeout|count|percentage)[=\s]\d+
    |--inspect[\w-]*=[\d.:]+
    |--[a-z][a-z\d_-]*([=\s]_)?
    |_""",
    re.VERBOSE,
)


class Prefixed(NamedTuple):
    text: str | None
    """As it is to be written. None if the variable must be left as it is."""
    note: str | None = None


def prefixed(project: Project, service: Service, name: str, ours: str) -> Prefixed:
    separator, own = ":" if name == "PYTHONPATH" else " ", service.variables.get(name, "")
    written = service.written.get(name, "")
    written = f"${{{name}:-}}" if written is None else written
    names = [found[1] or found[2] for found in _REFERENCE.finditer(written) if found[0] != "$$"]

    def is_plain(text: str) -> bool:
        return _is_plain(name, text) and not service.has_secret_in(text)

    if names and is_plain(_literal(written)) and project.compose.interpolate(written) == own:
        # An empty entry in PYTHONPATH would stand for the working folder.
        may_be_empty = not _REFERENCE.sub(lambda found: found[3] or "", written)
        between = f"${{{names[0]}:+{separator}}}" if may_be_empty and len(names) == 1 else separator
        return Prefixed(ours + between + written)
    if own and is_plain(own):
        note = f"Its own {name} is copied behind ours. Run init again when that changes."
        return Prefixed(ours + separator + own.replace("$", "$$"), note)
    if own and project.compose.interpolate(f"${{{name}:-}}") == own:
        return Prefixed(f"{ours}{separator}${{{name}}}")
    if own:
        advice = f"Move the value to .env, write {name}: ${{{name}}}, and run init again."
        return Prefixed(None, f"Its {name} may hold a secret, so it is left alone. {advice}")
    if service.image is None and name not in service.variables and name in service.dockerfile:
        advice = "Build the image, and run init again."
        return Prefixed(None, f"Its Dockerfile sets {name}, so that is left alone. {advice}")
    return Prefixed(ours)


def _literal(written: str) -> str:
    """What the text itself gives away: a reference's default, and `_` for its value."""
    return _REFERENCE.sub(lambda found: "$" if found[0] == "$$" else found[3] or "_", written)


def _is_plain(name: str, text: str) -> bool:
    if name == "PYTHONPATH":
        return bool(re.fullmatch(r"[\w@./~+$: -]*", text)) and "://" not in text
    options = re.split(r"\s+(?=-|_(?!\S))", text.strip())
    return all(_PLAIN_OPTION.fullmatch(option) for option in options if option)
