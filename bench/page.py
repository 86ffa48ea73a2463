"""The results as Markdown, and their place in docs/benchmarks.md."""

from collections import defaultdict

from .figures import Results, Row

BEGIN = "<!-- Written by scripts/bench: begin -->"
END = "<!-- Written by scripts/bench: end -->"


def table(results: Results) -> str:
    lines = ["| What | Runs | Stalldog | Beside | Target |", "|---|---|---|---|---|"]
    conditions = defaultdict(list)
    for name, section in results.sections.items():
        lines += map(_line, section.rows)
        smoke = " A smoke run, too short to mean anything." if section.smoke else ""
        load = f"load average {section.load:.1f} beforehand"
        conditions[f"{section.date}, on {section.machine}; {load}.{smoke}"].append(f"`{name}`")
    notes = [f"- {', '.join(names)}: {text}" for text, names in conditions.items()]
    return "\n".join([*lines, "", *notes])


def _line(row: Row) -> str:
    peers = [f"{name}: {row.figure(values)}" for name, values in row.peers.items()]
    targets = [f"{row.aim(it)}: {'met' if row.meets(it) else '**missed**'}" for it in row.targets]
    cells = [row.what, len(row.ours), row.figure(row.ours), *map("<br>".join, (peers, targets))]
    return f"| {' | '.join(map(str, cells))} |"


def with_region(page: str, content: str) -> str:
    """The page, with what stands between its two marks replaced."""
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"the page needs the line {BEGIN} and, below it, {END}")
    return f"{before}{BEGIN}\n\n{content}\n\n{END}{after}"
