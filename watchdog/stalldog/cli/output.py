"""How the commands print."""

import json
import sys
from collections.abc import Sequence

import msgspec

from stalldog_worker.text import clean


def print_json(document: object) -> None:
    print(json.dumps(msgspec.to_builtins(document), indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Plain columns, which `grep` and `awk` can read. No cell can hold a terminal escape."""
    lines = [header, *([clean(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def warn(text: str) -> None:
    sys.stdout.flush()
    print(f"warning: {clean(text)}", file=sys.stderr)
