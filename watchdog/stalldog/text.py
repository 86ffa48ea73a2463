"""How the watchdog words things for people."""

import re
import shlex
from collections.abc import Sequence

_MARKUP = re.compile(r"[<>`*~]|@(?=\w)|\](?=\()|\|\||&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_FULL_WIDTH = {ord(sign): ord(sign) + 0xFEE0 for sign in "<>`*~@]|&_"}


def span(seconds: float) -> str:
    """A duration for people: 4.2s, 12m05s, 3h20m, 2d04h."""
    whole = round(seconds)
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    if whole < 86400:
        return f"{whole // 3600}h{whole % 3600 // 60:02}m"
    return f"{whole // 86400}d{whole % 86400 // 3600:02}h"


def listed(names: Sequence[str], most: int) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def natural(name: str) -> list[str | int]:
    """A sort key by which worker-2 comes before worker-10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", name))]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def command_on(words: Sequence[str], name: str) -> str:
    """A line to paste into a shell, in which the name cannot pass for an option."""
    return shlex.join([*words, *(["--"] if name.startswith("-") else []), name])


def inert(text: str) -> str:
    """For chat, where each service has its own markup: look-alikes stand in for the signs of all.

    An ordinary name or command is left as it is, so that it can be copied.
    """
    return _MARKUP.sub(lambda sign: sign[0].translate(_FULL_WIDTH), text)
