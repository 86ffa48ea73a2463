"""From `kill -9` to the job running again, for each timeout, beside stock BullMQ.

Each case has two workers and a Redis of its own. The cases mostly wait, so they run side by side.

python -m bench.rescue [--runs 3]
"""

import argparse
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from support.waiting import eventually

from .common import local_stack, summary

TIMEOUTS = ("1m", "5m", "30m", "1h", "6h", "none")
APPS = Path(__file__).parent / "apps"
LEASE_S = 10


def time_one_kill(stack: Any, timeout: str, not_before: float) -> float:
    """Kills whichever process takes the job, at any point of its heartbeat's cycle."""
    job_id = stack.enqueue(timeout, {})

    def starts() -> list[dict[str, Any]]:
        return [entry for entry in stack.journal() if entry["job"] == job_id]

    (first,) = eventually(starts)
    time.sleep(max(0, not_before - time.monotonic()) + random.uniform(0.5, 1.5))
    killed_at = time.monotonic()
    os.kill(first["pid"], signal.SIGKILL)
    second = eventually(lambda: starts()[1:], timeout_s=180, every_s=0.5)[0]
    return float(second["at"] - killed_at)


def measure(case: str, timeout: str, delay_s: float) -> float:
    time.sleep(delay_s)
    with local_stack() as stack:
        variables = {"PYTHONPATH": APPS, "REDIS_URL": stack.redis_server.url}
        if case == "watchdog":
            stack.fleet("alert-only", app="endless:app", postgres=False, **variables)
        elif case == "alone":
            stack.workers(2, app="endless:app", **variables)
        else:
            for name in ("first", "second"):
                stack.start(name, [sys.executable, "-m", "endless"], **variables)
        # A fleet's first lease is like the one after an outage, so it is waited out.
        return time_one_kill(stack, timeout, not_before=time.monotonic() + LEASE_S)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = range(parser.parse_args().runs)
    ours = [(case, timeout) for timeout in TIMEOUTS for case in ("watchdog", "alone")]
    with ThreadPoolExecutor(len(runs)) as slow, ThreadPoolExecutor(6) as quick:
        stock = [slow.submit(measure, "stock", "none", 0) for _ in runs]
        times = {
            case: [quick.submit(measure, *case, random.uniform(0, 3)) for _ in runs]
            for case in ours
        }
        print("| Job's timeout | A watchdog sees the death | No watchdog |\n|---|---|---|")
        for timeout in TIMEOUTS:
            cells = [
                summary([it.result() for it in times[c, timeout]]) for c in ("watchdog", "alone")
            ]
            print(f"| {timeout} | {cells[0]} | {cells[1]} |", flush=True)
        print(f"\nStock BullMQ, which has no timeouts: {summary([it.result() for it in stock])}")


if __name__ == "__main__":
    main()
