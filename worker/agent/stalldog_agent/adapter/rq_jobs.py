"""What an RQ job is called and how it ended, as its worker can tell without unpickling it."""

from __future__ import annotations

import enum
import mmap
import re
from typing import Any

from ..frames.errors import error_text

_PICKLED_NAME = re.compile(rb"\x80.(?:\x95.{8})?\((?:\x8c(.)|X(.)\0\0\0)", re.DOTALL)
_JSON_NAME = re.compile(rb'\[\s*"([\w.:]{1,255})"')
_CALL = re.compile(r"([\w.:]{1,255})\(")
_ERROR_LINE = re.compile(r"^\S.*", re.MULTILINE)
_LONGEST_ERROR = 1000


def name_of(job: Any) -> str:
    """A job's data begins with the name of its function."""
    data = job.data if isinstance(job.data, bytes) else b""
    if found := _PICKLED_NAME.match(data):
        length = ord(found[1] or found[2])
        return str(data[found.end() : found.end() + length].decode(errors="replace"))
    if found := _JSON_NAME.match(data):
        return found[1].decode()
    # So does its description, unless the app has written that.
    call = _CALL.match(job.description or "")
    return call[1] if call and call[1].encode() in data[: len(call[1]) + 8] else ""


class Step(enum.IntEnum):
    TAKEN = 0
    BEGUN = 1
    FINISHED = 2
    FAILED = 3
    PUT_OFF = 4


class Progress:
    """Of the one job that a worker has, in memory that it shares with each work horse."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 2 + _LONGEST_ERROR)

    @property
    def step(self) -> int:
        return self._memory[0]

    @property
    def has_ended(self) -> bool:
        return self._memory[0] > Step.BEGUN

    @property
    def error(self) -> str:
        return self._memory[1:].partition(b"\0")[0].decode(errors="ignore")

    def reach(self, step: Step) -> None:
        self._memory[0] = step

    def fail(self, error: str) -> None:
        """The first error stands. A later one comes of handling it."""
        if self.step != Step.FAILED:
            text = error.encode(errors="replace")[:_LONGEST_ERROR] + b"\0"
            self._memory[1 : 1 + len(text)] = text
            self.reach(Step.FAILED)


def text_of(error: BaseException) -> str:
    """Made where the job ran, since only there can its data be told from the rest."""
    text = error_text(error)
    if text == type(error).__name__ and error.__cause__:  # As with RQ's DeserializationError.
        return f"{text}: {error_text(error.__cause__)}"
    return text


def stored_outcome(job: Any) -> tuple[Step, str]:
    """From Redis, for a horse that is no fork and so shares no memory."""
    status, retries_left = job.connection.hmget(job.key, "status", "retries_left")
    if status in (None, b"finished"):
        return Step.FINISHED, ""
    if status == b"failed":
        trace = getattr(job.latest_result(), "exc_string", None) or ""
        line = _ERROR_LINE.search(trace.rpartition("(most recent call last):\n")[2])
        return Step.FAILED, line[0] if line else "it failed"
    if int(retries_left or 0) < (job.retries_left or 0):
        return Step.FAILED, "it failed, and is to be retried"
    return Step.PUT_OFF, ""
