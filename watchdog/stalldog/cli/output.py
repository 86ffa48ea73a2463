"""How the commands print. Outside text goes through `clean`, so the only escapes are our own."""

import json
import os
import sys
from collections.abc import Sequence

import msgspec

from stalldog_agent.text import clean

from ..decide.verdicts.doubts import DOUBTS
from ..decide.verdicts.tracks import FAULTS, WELL

_RED, _GREEN, _YELLOW = 31, 32, 33
_COLOURS = {
    **dict.fromkeys((*FAULTS, "crashing", "down", "critical", "problem"), _RED),
    **dict.fromkeys(("held", "unobservable", "settling", "misconfigured", "warning"), _YELLOW),
    **dict.fromkeys(DOUBTS - {"crashing"}, _YELLOW),
    **dict.fromkeys((*WELL, "up", "ok"), _GREEN),
}


def on_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def paint(cell: str) -> str:
    """Colours a verdict, a state or a severity, and leaves any other text as it is."""
    colour = _COLOURS.get(cell.strip())
    if colour and on_terminal() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{colour}m{cell}\x1b[0m"
    return cell


def say(text: str = "", indent: int = 0) -> None:
    print(" " * indent + clean(text), flush=True)


def print_json(document: object, indent: int | None = 2) -> None:
    print(json.dumps(msgspec.to_builtins(document), indent=indent), flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], indent: int = 0) -> None:
    """Plain columns, which `grep` and `awk` can read. The header may be empty."""
    lines = [*filter(None, [header]), *([clean(cell) or "-" for cell in row] for row in rows)]
    widths = [*(max(map(len, column)) for column in zip(*lines, strict=True))][:-1]
    for line in lines:
        print(" " * indent + "  ".join(map(paint, map(str.ljust, line, [*widths, 0]))))


def warn(text: str) -> None:
    sys.stdout.flush()
    print(f"warning: {clean(text)}", file=sys.stderr)


class Failure(Exception):
    """The command was well formed, and could not do its job. It exits 1."""
