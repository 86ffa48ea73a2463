"""One finding of the doctor's."""

from typing import Literal, NamedTuple

Level = Literal["ok", "note", "unknown", "warning", "problem"]


class Note(NamedTuple):
    level: Level
    """A `note` is worth knowing, and nothing is wrong. What is `unknown` could not be checked."""
    text: str
    fix: str = ""
