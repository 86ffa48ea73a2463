"""A process that ends its parent when the parent runs but none of its Python threads can.

The parent writes "LIMIT_S SIGNAL" on a line at each tick. This counts only time in which both were
running, which is why it is not `faulthandler`'s timer: that fires the moment a paused container
thaws. It is run by its path, and imports nothing of ours.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time

_STEP_S = 0.25


def _stopped(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
    except OSError:
        return False


def main(parent: int) -> None:
    limit_s, signum, held_s = float("inf"), 0, 0.0
    while os.getppid() == parent:
        if select.select([0], [], [], _STEP_S)[0]:
            words = os.read(0, 1 << 20).split()
            if not words:
                return
            limit_s, signum, held_s = float(words[-2]), int(words[-1]), 0.0
        elif _stopped(parent):
            held_s = 0.0
        elif (held_s := held_s + _STEP_S) >= limit_s:
            os.write(2, f"stalldog: the GIL has been held for {limit_s:g}s; exiting\n".encode())
            os.kill(parent, signum)
            time.sleep(2)
            if os.getppid() == parent:
                os.kill(parent, signal.SIGKILL)
            return


if __name__ == "__main__":
    main(int(sys.argv[1]))
