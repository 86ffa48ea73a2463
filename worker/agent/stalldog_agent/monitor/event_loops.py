"""A handler that does not await silences every fetch loop on its event loop. That is a long job."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .meter import Meter

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_BLOCKED_AFTER_S = 0.5
_EXCUSED_S = 1.0


class EventLoops:
    def __init__(self) -> None:
        self._pinged_at: dict[AbstractEventLoop, float] = {}

    def excuse_blocked(self, meters: Sequence[Meter], stall_after_s: float) -> None:
        for loop in {meter.event_loop for meter in meters if meter.event_loop}:
            sharing = [meter for meter in meters if meter.event_loop is loop]
            timed = any(it.has_time_left(stall_after_s, untimed=False) for it in sharing)
            if not (timed or any(it.any_job_may_block and it.jobs() for it in sharing)):
                continue
            if (blocked_s := self._blocked_s(loop)) > _BLOCKED_AFTER_S:
                for meter in sharing:
                    # A short block cannot be why a job is a whole `stall_after` late.
                    late = timed and blocked_s > stall_after_s / 2
                    meter.blocked("job_blocks_loop", _EXCUSED_S, excuse_overdue=late)

    def _blocked_s(self, loop: AbstractEventLoop) -> float:
        if (pinged_at := self._pinged_at.get(loop)) is not None:
            return time.monotonic() - pinged_at
        self._pinged_at[loop] = time.monotonic()
        with contextlib.suppress(RuntimeError):  # The event loop has closed.
            loop.call_soon_threadsafe(self._pinged_at.pop, loop)
        return 0.0
