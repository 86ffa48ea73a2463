"""A job as BullMQ stores it."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from stalldog_agent.text import describe

CANCELLED = "cancelled on request"
"""BullMQ has no such state, so a cancelled job is a failed one with this reason."""


@dataclass(slots=True)
class Stored:
    """Any producer may have written it, so nothing in it is trusted to have its type."""

    id: str
    name: str
    fields: dict[str, str]
    interruptions: int
    data: Any
    opts: dict[str, Any]
    ours: dict[str, Any]
    """The options that BullMQ does not have."""
    unreadable: str | None

    @classmethod
    def read(cls, id: str, flat: list[str]) -> "Stored":
        fields = dict(zip(flat[::2], flat[1::2], strict=True))
        interruptions = _number(fields.get("stc"))
        job = cls(id, fields.get("name", ""), fields, interruptions, None, {}, {}, None)
        try:
            job.opts = {**_decode(fields.get("opts", "{}"))}
            job.ours = {**job.opts.get("stalldog", {})}
            job.data = _decode(fields.get("data", "{}"))
        except (ValueError, TypeError, RecursionError) as error:
            job.unreadable = f"the job is unreadable: {describe(error)}"
        return job

    @property
    def attempts_made(self) -> int:
        return self.number("atm")

    @property
    def doom(self) -> str | None:
        """Why whoever takes it must fail it without running it."""
        return self.fields.get("defa") or self.unreadable

    def timeout_s(self, default_s: float | None) -> float | None:
        timeout_ms = self.ours.get("timeout_ms")
        if not isinstance(timeout_ms, int | float):
            return default_s
        return timeout_ms / 1000 if timeout_ms > 0 else None

    def number(self, field: str) -> int:
        return _number(self.fields.get(field))

    def decoded(self, field: str) -> Any:
        try:
            return _decode(self.fields.get(field, "null"))
        except (ValueError, RecursionError):
            return self.fields[field]


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 0


def _decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # It is faster, but refuses Python's NaN and Node's half an emoji.
        return json.loads(text)
