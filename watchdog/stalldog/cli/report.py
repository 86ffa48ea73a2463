"""`watchdog report`."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import typer

from stalldog_agent.text import clean
from stalldog_agent.values import as_duration, setting

from ..decide.verdicts.paces import limit_setting
from ..store.report import Figures, read_report
from ..text import counted, listed, span
from .options import JsonFlag, with_state
from .output import print_json, print_table, say
from .state import State

_LISTED = 10
_WORDS = {
    "open": "still open",
    "recovered": "recovered with no restart",
    "healed_by_self_exit": "healed by self-exit",
    "restarted_by_hand": "restarted by hand",
    "restarted_by_engine": "restarted by the engine",
    "grouped": "part of a fleet-wide stall",
    "gone": "removed",
}
_DEEDS = {"self-exit": "let exit", "restart": "restarted"}


@with_state
def report(
    state: State,
    since: Annotated[str, typer.Option(metavar="TIME", help="How far back to look.")] = "30d",
    as_json: JsonFlag = False,
) -> None:
    """Sum up the stalls, and what other modes would have done."""
    since_s = setting("--since", as_duration, since)
    last_round_at = state.last_round.at
    found = read_report(state.database, state.now - since_s, last_round_at)
    timestamp = state.database.clock.timestamp
    if as_json:
        period = {"since": timestamp(found.since), "until": timestamp(last_round_at)}
        print_json(
            {**period, "services": found.services, "shared": {"alerts": found.shared.alerts}}
        )
        return
    period_s = max(0.0, last_round_at - found.since)
    say(f"{span(period_s)} of history, from {timestamp(found.since)}.")
    for name, figures in found.services.items():
        say()
        say(name)
        print_table([], list(_rows(figures, period_s)), indent=2)
        if figures.tasks:
            say()
            print_table(["TASK", "LONGEST RUN", "SUGGESTED job_timeout"], _tasks(figures), indent=2)
    if found.shared.alerts:
        say()
        say("All services")
        print_table([], [["Alerts", _alerts(found.shared)]], indent=2)
    say()
    say(f"For each alert, with its timeline: {state.command('incidents')}")


def _rows(figures: Figures, period_s: float) -> Iterator[list[str]]:
    rate = f" ({figures.stalls / period_s * 86400:.1f} a day)" if period_s >= 86400 else ""
    yield ["Stalls", f"{figures.stalls}{rate}" if figures.stalls else "none"]
    if lasted := figures.lasted_s:
        counts = [f"{name} {n}" for name, n in figures.stalls_by_replica.items()]
        yield ["By replica", listed(counts, _LISTED)]
        latest = listed([span(seconds) for seconds in reversed(lasted.each)], _LISTED)
        yield ["Lasted", latest + " (latest first)" * (figures.stalls > 1)]
        summary = f"median {span(lasted.median)}, longest {span(lasted.longest)}"
        yield ["Time stalled", f"{span(lasted.total)}; {summary}"]
        yield ["Ended", _counts({_WORDS.get(word, word): n for word, n in figures.ended.items()})]
    for number, (line, count) in enumerate(figures.stuck_at.items()):
        yield ["" if number else "Stuck at", f"{clean(line)} ({counted(count, 'time')})"]
    yield ["Alerts", _alerts(figures)]
    for method, outcomes in figures.heals.items():
        yield [f"Heals by {method}", _counts(outcomes)]
    yield ["Held back", f"{counted(figures.restarts_held_back, 'restart')} in outages"]
    for mode, deeds in figures.would.items():
        said = [
            f"{_DEEDS[deed]} {n}" if deed in _DEEDS else f"left {n} alone ({deed})"
            for deed, n in deeds.items()
        ]
        yield [f"{mode} would have", ", ".join(said)]


def _tasks(figures: Figures) -> list[list[str]]:
    return [
        [
            clean(task.name or task.queue),
            span(max(0.1, task.longest_s)),
            clean(limit_setting(task.queue, task.name, task.suggested_timeout_s)),
        ]
        for task in figures.tasks
    ]


def _alerts(figures: Figures) -> str:
    said = [
        f"{counts['fired']} {kind}" + (f" ({counts['open']} still open)" if counts["open"] else "")
        for kind, counts in figures.alerts.items()
    ]
    return ", ".join(said) or "none"


def _counts(counts: Mapping[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{count} {word.replace('_', ' ')}" for word, count in ranked)
