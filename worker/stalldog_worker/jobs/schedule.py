"""When a periodic task's slots fall. Pure: times are milliseconds since 1970, passed in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from stalldog_agent.values import ConfigError, Duration, as_duration, as_seconds, as_text, setting

_SHORTEST_MS = 100
_MOST_SLOTS_AT_ONCE = 500
_WIDEST_CLOCK_CHANGE_S = 3 * 3600


class Schedule(ABC):
    text: str
    """Differs between any two schedules that differ."""
    catch_up_ms = 0

    @abstractmethod
    def next_after(self, time_ms: int) -> int: ...

    def due(self, served_ms: int, now_ms: int) -> list[int]:
        """The slots to make now: each within `catch_up`, or else the last of those missed."""
        window_ms = self.catch_up_ms
        recent = self._between(max(served_ms, now_ms - window_ms), now_ms)
        slots = list(islice(recent, _MOST_SLOTS_AT_ONCE))
        while not slots and now_ms - window_ms > served_ms:
            window_ms = 2 * window_ms + 1000
            slots = list(self._between(max(served_ms, now_ms - window_ms), now_ms))[-1:]
        return slots

    def _between(self, after_ms: int, until_ms: int) -> Iterator[int]:
        while (after_ms := self.next_after(after_ms)) <= until_ms:
            yield after_ms


class Every(Schedule):
    """Whole multiples of the interval, so that all replicas name the same slots."""

    def __init__(self, interval: object) -> None:
        self._interval_ms = round(as_duration(interval) * 1000)
        if self._interval_ms < _SHORTEST_MS:
            raise ConfigError(f"the shortest interval is {_SHORTEST_MS}ms")
        self.text = f"every {self._interval_ms}ms"

    def next_after(self, time_ms: int) -> int:
        return (time_ms // self._interval_ms + 1) * self._interval_ms


class Cron(Schedule):
    """croniter matches wall-clock times. What a change of the clock does to them is decided here,
    since croniter, given a time zone, runs some slots twice and others an hour off."""

    def __init__(self, expression: object, zone: ZoneInfo) -> None:
        fields = as_text(expression).lower().split()
        self._expression, self._zone = " ".join(fields), zone
        self.text = f"cron {self._expression} {zone.key}"
        advice = "write minute, hour, day, month and weekday, such as 30 2 * * mon-fri"
        named = len(fields) == 1 and fields[0].startswith("@")
        # A field "r" is drawn at random, so each replica would have its own slots.
        if not (named or len(fields) == 5) or any(it.startswith("r") for it in fields):
            raise ConfigError(advice)
        self._any_hour = fields == ["@hourly"] if named else fields[1].startswith("*")
        try:
            next(self._wall_times(datetime(2000, 1, 1)))
        except (ValueError, KeyError):
            raise ConfigError(f"it matches no time; {advice}") from None

    def next_after(self, time_ms: int) -> int:
        time_s = time_ms // 1000
        before, now, after = (
            datetime.fromtimestamp(time_s + side * _WIDEST_CLOCK_CHANGE_S, self._zone)
            for side in (-1, 0, 1)
        )
        # Near a change, a wall time that has passed may still lie ahead.
        change = abs((after.utcoffset() or timedelta()) - (before.utcoffset() or timedelta()))
        best_s = math.inf
        for wall in self._wall_times(now.replace(tzinfo=None) - change):
            moments_s = self._moments_s(wall)
            if moments_s and moments_s[0] >= best_s:
                break
            best_s = min([best_s, *(it for it in moments_s if it > time_s)])
        return round(best_s * 1000)

    def _wall_times(self, after: datetime) -> Iterator[datetime]:
        from croniter import croniter  # Slow to load, and most apps have no cron.

        times = croniter(self._expression, after)
        while True:
            yield times.get_next(datetime)

    def _moments_s(self, wall: datetime) -> list[float]:
        first, second = (wall.replace(tzinfo=self._zone, fold=it).timestamp() for it in (0, 1))
        if first > second:  # The clock skips this time. A fixed hour runs as soon as it has.
            return [] if self._any_hour else self._moments_s(wall + timedelta(minutes=1))
        return [first, second] if self._any_hour else [first]


def as_zone(value: object) -> ZoneInfo:
    try:
        return ZoneInfo(as_text(value))
    except (KeyError, ValueError, OSError):
        raise ConfigError("give a zone that this system knows, such as Europe/Berlin") from None


def schedule_of(
    every: Duration | None, cron: str | None, timezone: str | None, catch_up: Duration
) -> Schedule | None:
    schedule: Schedule
    if every is not None and cron is not None:
        raise ConfigError("give every or cron, not both")
    if cron is not None:
        zone = setting("timezone", as_zone, timezone or "UTC")
        schedule = setting("cron", lambda it: Cron(it, zone), cron)
    elif timezone is not None:
        raise ConfigError("timezone: only cron has a time zone")
    elif every is not None:
        schedule = setting("every", Every, every)
    else:
        return None
    schedule.catch_up_ms = round(setting("catch_up", as_seconds, catch_up) * 1000)
    return schedule
