"""A handler that does not yield silences every fetch loop on its event loop. That is a long job."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache

from .. import threads
from .meter import EventLoop, Meter

_BLOCKED_AFTER_S = 0.5
"""Also as much of a block as can lie unseen before its first ping and after its last."""


class EventLoops:
    def __init__(self) -> None:
        self._pinged_at: dict[EventLoop, float] = {}

    def excuse_blocked(self, meters: Sequence[Meter], stall_after_s: float) -> None:
        for loop in {meter.event_loop for meter in meters if meter.event_loop}:
            sharing = [meter for meter in meters if meter.event_loop is loop]
            in_time = [job for meter in sharing for job in meter.jobs_in_time(stall_after_s)]
            if not (in_time or any(it.any_job_may_block and it.in_flight for it in sharing)):
                continue
            if time.monotonic() - (pinged_at := self._ping(loop)) > _BLOCKED_AFTER_S:
                for meter in sharing:
                    meter.blocked("job_blocks_loop", pinged_at - _BLOCKED_AFTER_S, by=in_time)

    def _ping(self, loop: EventLoop) -> float:
        """When the ping was sent that it has yet to answer."""
        if (pinged_at := self._pinged_at.get(loop)) is None:
            self._pinged_at[loop] = pinged_at = time.monotonic()
            with contextlib.suppress(RuntimeError):  # The event loop has closed.
                loop.call_soon_threadsafe(self._pinged_at.pop, loop)
        return pinged_at


def running_loop() -> EventLoop | None:
    """An app that has not imported asyncio has no such loop, and need not pay for the import."""
    asyncio = sys.modules.get("asyncio")
    get = asyncio and getattr(asyncio, "_get_running_loop", None)
    return (get and get()) or (_hub() if threads.are_green() else None)


class _Hub:
    """eventlet's cannot be pinged. So it counts as blocked while a job is within its timeout."""

    def __init__(self) -> None:
        gevent = sys.modules.get("gevent")
        self._call = gevent and getattr(gevent.get_hub().loop, "run_callback_threadsafe", None)

    def call_soon_threadsafe(self, call: Callable[..., object], /, *arguments: object) -> None:
        if self._call:
            self._call(call, *arguments)


_hub = cache(_Hub)
