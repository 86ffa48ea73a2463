"""One finding of the doctor's."""

from typing import Literal, NamedTuple


class Note(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str = ""
