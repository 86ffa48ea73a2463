"""Ends a process that runs, though none of its Python threads can and no job excuses that.

It counts only time in which both processes were running. `faulthandler`'s timer would instead fire
the moment that a paused container thaws.
"""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable

from .. import threads
from .parent import Parent
from .shared_memory import PULSE_S

_ASK_AGAIN_S = 3.0


def watch(parent: Parent, still_may_exit: Callable[[], bool]) -> None:
    """Returns when the process has gone."""
    memory, pulse_at, held_s, was_excused = parent.memory, 0.0, 0.0, False
    while os.getppid() == parent.pid:
        threads.sleep(PULSE_S)
        if memory.pulse_at != pulse_at:
            pulse_at, held_s, was_excused = memory.pulse_at, 0.0, False
        elif parent.is_excused():
            held_s, was_excused = 0.0, True
        elif parent.is_stopped():
            held_s = 0.0
        elif 0 < memory.exit_after_s <= (held_s := held_s + PULSE_S):
            # After a long job, the mode that the process last heard may be hours old.
            if was_excused and not still_may_exit():
                threads.sleep(_ASK_AGAIN_S)
            elif memory.pulse_at == pulse_at:
                return _end(parent, held_s)


def _end(parent: Parent, held_s: float) -> None:
    line = f"stalldog: the GIL has been held for {held_s:g}s by no job within its limit; exiting\n"
    number = int(parent.memory.exit_signal)
    threads.briefly("stalldog-log", lambda: os.write(2, line.encode()), 0.2)
    # The first signal dumps the stacks, which waits for ever if nobody reads them. `faulthandler`
    # does not begin a dump inside another, so the second goes straight on to the exit.
    for each in (number, number, signal.SIGKILL):
        if os.getppid() == parent.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(parent.pid, each)
            threads.sleep(1)
