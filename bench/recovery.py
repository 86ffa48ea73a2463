"""From a parked fetch loop to the same replica taking jobs again, on the Compose stack.

python -m bench.recovery [--runs 5]
"""

import argparse
import json
import random
import time
from datetime import datetime
from typing import Any

from support.containers import Compose
from support.waiting import eventually

from .common import IMAGE, docker_engine, scratch, summary


def time_one_stall(worker: Any) -> float:
    """To the first time that the new process is seen to have taken a job, by its own account."""
    starts = worker.log.count("takes jobs from")
    worker.park()
    parked_at = time.time()
    worker.logs("takes jobs from", times=starts + 1)

    def last_job_taken_at() -> str | None:
        taken_at: str | None = json.loads(worker.exec("stalldog-health"))["local"]["consumers"][0][
            "last_job_taken_at"
        ]
        return taken_at

    return datetime.fromisoformat(eventually(last_job_taken_at)).timestamp() - parked_at


def measure(engine: Any, mode: str, runs: int) -> list[float]:
    phases = random.Random(1)
    with scratch() as folder, Compose(engine, IMAGE, folder) as compose:
        compose.up(socket=mode == "restart", timings={}, WATCHDOG_MODE=mode)
        compose.watchdog.logs(" is well", times=2)
        times_s = []
        for run in range(runs):
            time.sleep(phases.uniform(0, 2))  # So that the fault falls anywhere in a round.
            times_s.append(time_one_stall(compose.service("worker")[run % 2]))
            compose.watchdog.logs("RESOLVED replica_stalled", times=run + 1)
            compose.watchdog.exec("watchdog", "policy", "reset")
        return times_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with docker_engine() as engine:
        for mode in ("self-exit", "restart"):
            print(f"{mode}: {summary(measure(engine, mode, runs))}", flush=True)


if __name__ == "__main__":
    main()
