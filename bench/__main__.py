"""Runs the benchmarks, and writes their table and chart. docs/benchmarks.md gives each method."""

import argparse
import datetime
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from . import (
    attached,
    commands,
    drills,
    fleet,
    health,
    idle,
    naming,
    overhead,
    pickup,
    reaction,
    throughput,
)
from .chart import chart
from .common import ROOT
from .figures import Results, Row, Section
from .page import BEGIN, END, table, with_region
from .plan import Plan

SECTIONS: dict[str, Callable[[Plan], list[Row]]] = {
    "drills": drills.measure,
    "naming": naming.measure,
    "reaction": reaction.measure,
    "idle": idle.measure,
    "fleet": fleet.measure,
    "throughput": throughput.measure,
    "pickup": pickup.measure,
    "attached": attached.measure,
    "overhead": overhead.measure,
    "health": health.measure,
    "commands": commands.measure,
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else platform.machine()
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    system = f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    return f"{len(os.sched_getaffinity(0))} cores of {cpu}, {memory_gib:.0f} GiB, {system}"


def load(folder: Path) -> Results:
    path = folder / "benchmarks.json"
    results = msgspec.json.decode(path.read_bytes(), type=Results) if path.exists() else Results()
    if results.version != Results().version:
        raise ValueError(f"benchmarks.json has version {results.version}, which is not known")
    return results


def save(folder: Path, fresh: dict[str, Section]) -> None:
    """Sections that did not run now keep their earlier results."""
    merged = load(folder).sections | fresh
    results = Results(sections={name: merged[name] for name in SECTIONS if name in merged})
    rows = [row for section in results.sections.values() for row in section.rows]
    page = folder / "benchmarks.md"
    content = f"{table(results)}\n\n![Stalldog beside its peers](benchmarks.svg)"
    text = with_region(page.read_text() if page.exists() else f"{BEGIN}{END}\n", content)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "benchmarks.json").write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    (folder / "benchmarks.svg").write_text(chart(rows))
    page.write_text(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    add("--runs", type=int, help="of each contender (default: 3)")
    add("--peer-image", metavar="IMAGE", help="a healer that reads autoheal's variables")
    add("--smoke", action="store_true", help="one short run, to see that the benchmarks work")
    add("--output", type=Path, metavar="FOLDER", help="(default: docs; .tools/smoke with --smoke)")
    given = parser.parse_args()
    given.output = given.output or ROOT / (".tools/smoke" if given.smoke else "docs")
    if given.runs is None:
        given.runs = 1 if given.smoke else 3
    if unknown := [name for name in given.sections if name not in SECTIONS]:
        parser.exit(2, f"bench: no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}\n")
    if given.runs < 1:
        parser.exit(2, f"bench: cannot use --runs {given.runs}: write 1 or more\n")
    try:  # Now, and not after minutes of measuring.
        load(given.output)
        if (page := given.output / "benchmarks.md").exists():
            with_region(page.read_text(), "")
    except (OSError, ValueError) as error:
        parser.exit(2, f"bench: cannot write to {given.output}: {error}\n")
    return given


def main() -> None:
    given = parse()
    today, load_before = datetime.date.today().isoformat(), os.getloadavg()[0]
    with Plan(given.runs, given.smoke, given.peer_image) as plan:
        for name in given.sections or SECTIONS:
            print(f"bench: {name}", file=sys.stderr)
            began = time.monotonic()
            with plan.carrying_on(name):
                rows = SECTIONS[name](plan)
                section = Section(
                    rows=rows, date=today, machine=machine(), load=load_before, smoke=plan.smoke
                )
                print(table(Results(sections={name: section})), end="\n\n", flush=True)
                save(given.output, {name: section})
            print(f"bench: {name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    if plan.unfinished:
        sys.exit(f"bench: these did not finish: {', '.join(plan.unfinished)}")


if __name__ == "__main__":
    main()
