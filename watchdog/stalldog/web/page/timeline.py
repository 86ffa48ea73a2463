"""Each replica's and each dependency's past, as marks. Times are seconds before now."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from ...decide.verdicts.doubts import DOUBTS
from ...decide.verdicts.tracks import FAULTS
from ...store.database import Database
from ...store.history import UNWATCHED
from ...text import span

MOST_READ = 20_000
_FINEST = 600
"""Spells of one state that are closer than this part of the window are one mark."""
_TROUBLE = {*FAULTS, *DOUBTS, "down", "unobservable", "misconfigured"}


class Spell(Struct):
    state: str
    text: str
    from_s: float
    until_s: float | None
    lasted_s: float
    times: int = 1


class HealMark(Struct):
    method: str
    outcome: str | None
    ago_s: float


class Past(Struct):
    spells: list[Spell] = []
    heals: list[HealMark] = []

    @property
    def summary(self) -> str:
        lasted_s, times = defaultdict[str, float](float), Counter[str]()
        for spell in self.spells:
            if spell.state in _TROUBLE:
                lasted_s[spell.state] += spell.lasted_s
                times[spell.state] += spell.times
        if times.keys() & FAULTS:  # Each fault is suspected first.
            del times["suspect"], times["silent"]
        said = [
            f"{state} {f'{count} times, ' if count > 1 else ''}for {span(round(lasted_s[state]))}"
            for state, count in times.items()
        ]
        outcomes = Counter(heal.outcome or "under way" for heal in self.heals)
        heals = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        return "; ".join([*said, *([f"heals: {heals}"] if heals else [])])


class Timeline(NamedTuple):
    pasts: dict[tuple[str | None, str], Past]
    unwatched: list[Spell]
    cut_s: float | None
    """If there was too much to read: how far back it is whole."""
    first_s: float
    """How far back the stored history goes."""


def read_timeline(
    database: Database, now: float, last_round_at: float, window_s: float
) -> Timeline:
    start, pasts = now - window_s, defaultdict[tuple[str | None, str], Past](Past)
    columns = "SELECT service, name, state, text, began_at, ended_at FROM spells"
    ended = database.read(
        f"{columns} WHERE ended_at > ? ORDER BY ended_at DESC LIMIT ?", start, MOST_READ
    )
    heals = database.read(
        "SELECT service, replica, method, outcome, started_at FROM heals WHERE started_at > ?"
        " AND outcome IS NOT 'cancelled' ORDER BY started_at DESC LIMIT ?",
        *(start, MOST_READ),
    )
    cut_at = max((rows[-1][-1] for rows in (ended, heals) if len(rows) == MOST_READ), default=None)
    start = cut_at or start
    rows = [*reversed(ended), *database.read(f"{columns} WHERE ended_at IS NULL")]
    gaps = [(max(start, row[-2]), row[-1]) for row in rows if row[2] == UNWATCHED]

    latest: dict[tuple[str | None, str, str], Spell] = {}
    for service, name, state, text, began_at, ended_at in rows:
        end, times = max(began_at, ended_at or last_round_at), 1
        for begin, until in _watched(max(start, began_at), end, gaps) if state != UNWATCHED else ():
            until_s = None if ended_at is None and until == end else round(now - until, 1)
            spell = Spell(state, text, round(now - begin, 1), until_s, until - begin, times)
            last, times = latest.get((service, name, state)), 0
            if last and last.until_s and last.until_s - spell.from_s < window_s / _FINEST:
                last.until_s, last.text = until_s, text
                last.lasted_s, last.times = last.lasted_s + spell.lasted_s, last.times + spell.times
            else:
                latest[service, name, state] = spell
                pasts[service, name].spells.append(spell)
    for service, name, method, outcome, at in reversed(heals):
        if at >= start:
            pasts[service, name].heals.append(HealMark(method, outcome, round(now - at, 1)))

    first = database.read("SELECT began_at FROM spells ORDER BY id LIMIT 1")
    return Timeline(
        pasts=dict(pasts),
        unwatched=[
            Spell(UNWATCHED, "", now - begin, now - end, end - begin) for begin, end in gaps
        ],
        cut_s=cut_at and now - cut_at,
        first_s=now - (first[0][0] if first else last_round_at),
    )


def _watched(
    begin: float, end: float, gaps: Sequence[tuple[float, float]]
) -> Iterator[tuple[float, float]]:
    for gap_begin, gap_end in gaps:
        if gap_begin < end and gap_end > begin:
            if gap_begin > begin:
                yield begin, gap_begin
            begin = gap_end
    if begin <= end:
        yield begin, end
