"""Finds what is wrong with a set-up, and says how to fix it. It changes nothing."""

from typing import Literal, NamedTuple


class Note(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str = ""
