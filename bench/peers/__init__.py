"""One worker process for each queue library, with a handler that only counts.

Each runs as `python -m bench.peers.NAME`. Those that are not on BullMQ first enqueue JOBS jobs with
their own producer. None keeps results, and each has ten slots if it has slots at all.
"""

import itertools
import os
import time

JOBS = int(os.environ.get("JOBS", "0"))
WARM_UP = JOBS // 5
REDIS_URL = os.environ.get("REDIS_URL", "")

_counter = itertools.count(1)


def tick() -> None:
    """Says when the warm-up ended, and when the last job ran."""
    if (count := next(_counter)) in (WARM_UP, JOBS):
        os.write(1, f"\nbench {count} {time.monotonic()}\n".encode())
