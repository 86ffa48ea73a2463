"""From a parked BullMQ for JavaScript to a new process of that replica fetching, in self-exit.

python -m bench.javascript [--runs 5] [--runtime node] [--bullmq 5] [--way black-hole]
"""

import argparse
import random
import time

from support.javascript import Parking, fleet
from support.waiting import eventually

from .common import local_stack, summary

BULLMQ_DRAIN_DELAY_S = 5


def time_one_stall(runtime: str, version: int, way: str, phase_s: float) -> float:
    """On an empty queue, where BullMQ asks least often and so the fault shows latest."""
    with local_stack() as stack:
        parking = Parking(stack, way)
        variables = {"BULLMQ": version, "DRAIN_DELAY": BULLMQ_DRAIN_DELAY_S, **parking.variables}
        watchdog = fleet(stack, "self-exit", runtime, **variables)
        before = watchdog.boots
        time.sleep(phase_s)
        parking.park()
        parked_at = time.monotonic()
        eventually(lambda: "worker-1 ended with exit code 75" in watchdog.log)
        parking.wait_for_fetch()
        took_s = time.monotonic() - parked_at
        assert watchdog.boots["worker-2"] == before["worker-2"]
        return took_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--runtime", choices=("node", "bun"), default="node")
    parser.add_argument("--bullmq", type=int, choices=(5, 6), default=5)
    parser.add_argument("--way", choices=Parking.WAYS)
    options = parser.parse_args()
    phases = random.Random(1)
    for way in [options.way] if options.way else Parking.WAYS:
        times_s = [
            time_one_stall(
                options.runtime, options.bullmq, way, phases.uniform(0, BULLMQ_DRAIN_DELAY_S)
            )
            for _ in range(options.runs)
        ]
        print(f"{options.runtime}, BullMQ {options.bullmq}, {way}: {summary(times_s)}", flush=True)


if __name__ == "__main__":
    main()
