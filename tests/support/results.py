"""Keeps the results of scripts/field in docs/tested.json, and as tables in docs/tested.md."""

import fcntl
import json
import re
from datetime import date
from pathlib import Path

RESULTS = Path(__file__).parents[2] / "docs/tested.json"
PAGE = RESULTS.with_suffix(".md")
_TABLE = re.compile(r"(<!-- table: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def record(table, name, cells, *, passed):
    """Replaces the row of that name."""
    with RESULTS.open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        tables = json.load(file)
        rows = [it for it in tables.get(table, []) if not name.items() <= it.items()]
        rows.append({**cells, "Result": "passed" if passed else "FAILED", "On": str(date.today())})
        tables[table] = sorted(rows, key=lambda it: [_natural(it.get(key, "")) for key in name])
        file.seek(0)
        file.truncate()
        file.write(json.dumps(tables, indent=1) + "\n")
        PAGE.write_text(with_tables(PAGE.read_text(), tables))


def with_tables(page, tables):
    return _TABLE.sub(lambda found: found[1] + _markdown(tables.get(found[2], [])) + found[3], page)


def _markdown(rows):
    columns = list(max(rows, key=len, default=()))
    lines = [columns, ["---"] * len(columns), *([it.get(c, "") for c in columns] for it in rows)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _natural(text):
    return [int(it) if it.isdigit() else it for it in re.split(r"(\d+)", str(text))]
