"""Whether the event loop turns, as another thread can tell."""

import asyncio
import contextlib
import math
import threading
import time

_PATIENCE_S = 0.1


class LoopWatch:
    """It sends the loop nothing until it is asked."""

    def __init__(self) -> None:
        self.thread: int | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pinged_at: float | None = None
        self._answered_at = -math.inf

    def begin(self) -> None:
        """Call it on the loop."""
        self._loop, self.thread = asyncio.get_running_loop(), threading.get_ident()

    def silence_s(self) -> float:
        """For how long a ping has had no answer. With none under way, it sends one."""
        if (pinged_at := self._pinged_at) is not None:
            return time.monotonic() - pinged_at
        if self._loop:
            self._pinged_at = time.monotonic()
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._answer)
        return 0.0

    def is_blocked(self) -> bool:
        """It waits a moment at most, however many queues ask in turn."""
        if time.monotonic() - self._answered_at < _PATIENCE_S:
            return False
        until = time.monotonic() + _PATIENCE_S - self.silence_s()
        while self._pinged_at is not None and time.monotonic() < until:
            time.sleep(0.005)
        return self._pinged_at is not None

    def _answer(self) -> None:
        self._pinged_at, self._answered_at = None, time.monotonic()
