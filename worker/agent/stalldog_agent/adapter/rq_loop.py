"""Whether the thread of an RQ worker is getting on, where it neither fetches nor runs a job."""

from __future__ import annotations

import contextlib
import sys
import time
from types import FrameType

from .. import threads

_STILL_AFTER_S = 1.0
_BELOW_RQ = {"redis", "socket", "ssl", "selectors", "logging", "contextlib", "stalldog_agent"}
_BLOCKING_COMMANDS = {"blpop", "brpop", "blmove", "brpoplpush"}


class LoopThread:
    """Make it on that thread. Its CPU time moves whenever it wakes, however briefly."""

    def __init__(self) -> None:
        self._id: int = threads.unpatched("_thread", "get_ident")()
        self._clock: int | None = None
        with contextlib.suppress(AttributeError, OSError):
            self._clock = time.pthread_getcpuclockid(self._id)
        self._used_ns = 0
        self._ran_at = time.monotonic()

    def gets_on(self, limit_s: float) -> bool:
        """The app's code may wait for `limit_s` in one call. RQ's own has no cause to."""
        if self._clock is None:
            return True
        with contextlib.suppress(OSError):  # The thread has ended.
            if (used_ns := time.clock_gettime_ns(self._clock)) != self._used_ns:
                self._used_ns, self._ran_at = used_ns, time.monotonic()
        still_s = time.monotonic() - self._ran_at
        if still_s < _STILL_AFTER_S:
            return True
        return still_s < limit_s and _waits_by_choice(sys._current_frames().get(self._id))


def _waits_by_choice(frame: FrameType | None) -> bool:
    """False if RQ itself waits for an answer from Redis, or for room in its log."""
    innermost = frame
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _BELOW_RQ or frame.f_code.co_name in _BLOCKING_COMMANDS:
            return package != "rq" or frame is innermost
        frame = frame.f_back
    return True
