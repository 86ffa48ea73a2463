"""What the settings alone give away."""

import errno
import os
import tempfile
from collections.abc import Iterator

from msgspec.structs import asdict

from ...config import Config
from ...config.sources import unknown_variables
from ...contact import way_in
from ...decide.facts import Limits
from ...observe.observer import answer_limit_s
from ...store.database import FILE_NAME
from ...text import span
from ...web.access import is_exposed
from .note import Note

_ROOM_FOR_A_ROUND = 256 * 1024


def check_timings(config: Config) -> Iterator[Note]:
    notes = list(_contradictions(config.limits.default))
    common = set(notes)
    for service, limits in config.limits.services.items():
        own = (note for note in _contradictions(limits) if note not in common)
        notes += (note._replace(text=f"for {service}, {note.text}") for note in own)
    if config.deadman and config.deadman_every_s < config.timings.interval_s:
        text = "deadman_every is shorter than interval, and a ping waits for a round"
        notes.append(Note("problem", text, "Make deadman_every the longer of the two."))
    yield from notes or [Note("ok", "the timings agree with each other")]


def _contradictions(limits: Limits) -> Iterator[Note]:
    timings, values = limits.timings, vars(limits.timings) | asdict(limits)
    interval_s, stall_s = timings.interval_s, timings.stall_after_s
    found_s = stall_s + (timings.failures - 1) * interval_s
    # Each: a setting, the least that makes sense, and what happens below that.
    for name, least_s, harm in (
        ("stall_after", interval_s, "a stall is shorter than one interval"),
        ("frozen_after", answer_limit_s(timings) + interval_s, "one slow answer is a freeze"),
        ("settle", interval_s, "an outage's hold ends before the next check"),
        ("start_grace", 2 * interval_s, "a replica has no time to start in"),
        ("backlog_after", stall_s, "a backlog alert comes before the stall that explains it"),
        ("budget_window", 2 * found_s, "heals are forgotten so soon that restarts never stop"),
    ):
        if (value_s := values[f"{name}_s"]) < least_s:
            text = f"{name} is {span(value_s)}, so {harm}"
            yield Note("problem", text, f"Raise {name} to {span(least_s)} or more.")


def check_surroundings(config: Config) -> Iterator[Note]:
    places = (config.state / FILE_NAME, config.state, *config.state.absolute().parents)
    existing = [path for path in places if os.path.exists(path)]
    nearest = existing[:2] if existing[0] == places[0] else existing[:1]
    try:
        with tempfile.TemporaryFile(dir=nearest[-1]) as trial:
            trial.write(bytes(_ROOM_FOR_A_ROUND))
        if not os.access(nearest[0], os.W_OK):
            raise PermissionError(errno.EACCES, f"{FILE_NAME} is not this user's to write")
        yield Note("ok", f"the state in {config.state} can be written")
    except OSError as error:
        text = f"the state in {config.state} cannot be written ({error.strerror})"
        fix = "Mount a volume there that this user owns and that has room, or set WATCHDOG_STATE."
        yield Note("problem", f"{text}, so nothing will be healed", fix)
    if is_exposed(config) and way_in(config):
        fix = "Publish it on 127.0.0.1 only, or set WATCHDOG_TOKEN."
        yield Note("unknown", "who can reach the page's port from outside this container", fix)
    elif is_exposed(config):
        text = "whoever reaches the listen address can read the page and /metrics"
        yield Note("warning", text, "Set WATCHDOG_TOKEN, or publish the port on 127.0.0.1 only.")
    for name in unknown_variables(os.environ):
        yield Note("warning", f"{name} is not a setting", "See: watchdog run --help")
