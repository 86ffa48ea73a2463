"""Random faults on real workers under load, with shortened timers so that many fit in.

It fails if a job is lost, a replica is healed that was given no fault of its own, one that was is
not healed, the watchdog ever takes 60 MiB, or its memory or file descriptors grow.

python -m bench.soak [--minutes 10] [--seed 1]
"""

import argparse
import math
import random
import re
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from support.stack import FAST
from support.waiting import eventually

from .common import local_stack, resident_mib

REPLICAS = 3
LOCAL_FAULTS = {"park": signal.SIGUSR1, "freeze": signal.SIGSTOP}
FAULTS = [*LOCAL_FAULTS, "park", "kill", "short freeze", "redis down", "postgres down", "calm"]
MOST_MIB = 60
MOST_GROWTH_MIB = 3
MOST_LATE_GROWTH_MIB = 1
MOST_GROWTH_FDS = 4
CURVE_POINTS = 15


class Usage(NamedTuple):
    """The watchdog's, after one fault."""

    minute: float
    mib: float
    descriptors: int


def print_curve(usage: list[Usage]) -> None:
    least, most = min(it.mib for it in usage), max(it.mib for it in usage)
    step = math.ceil(len(usage) / CURVE_POINTS)
    print("minute  resident MiB, the most since the line before")
    for start in range(0, len(usage), step):
        part = usage[start : start + step]
        mib = max(it.mib for it in part)
        print(f"{part[-1].minute:6.1f}  {mib:5.1f} {'#' * (1 + round(10 * (mib - least)))}")
    level_from = next(it.minute for it in usage if it.mib > most - 0.25)
    print(f"from minute {level_from:.1f} on it grows by under 0.25 MiB")


def judge_usage(usage: list[Usage]) -> bool:
    # The first quarter is the warm-up, in which the webhook's client and the caches load.
    warm, late = usage[len(usage) // 4 :], usage[len(usage) // 2 :]
    figures = [
        ("most resident MiB", max(it.mib for it in usage), MOST_MIB),
        ("MiB more after the warm-up", max(it.mib for it in warm) - warm[0].mib, MOST_GROWTH_MIB),
        ("MiB more in the second half", late[-1].mib - late[0].mib, MOST_LATE_GROWTH_MIB),
        ("file descriptors more", warm[-1].descriptors - warm[0].descriptors, MOST_GROWTH_FDS),
    ]
    for what, value, limit in figures:
        verdict = "met" if value < limit else "MISSED"
        print(f"watchdog, {what}: {round(value, 1)} (under {limit}: {verdict})")
    return all(value < limit for _, value, limit in figures)


class Soak:
    def __init__(self, stack: Any, seed: int) -> None:
        self.stack = stack
        self.chance = random.Random(seed)
        self.faults: Counter[str] = Counter()
        self.deserving: set[str] = set()
        """The boot ids that were given a fault of their own."""
        self.usage: list[Usage] = []
        self.began = time.monotonic()
        # The budget and the back-off are for faults that come back, and these are all new ones.
        self.watchdog = stack.fleet(
            "auto", "--budget-window", "10s", replicas=REPLICAS, app="stalldog_example.app:app"
        )
        command = [sys.executable, "-m", "stalldog_example.producer", "--rate", "100"]
        self.producer = stack.start("producer", command, REDIS_URL=stack.redis_server.url)

    def one_fault(self) -> None:
        fault, watchdog = self.chance.choice(FAULTS), self.watchdog
        name, lasts_s = self.chance.choice(sorted(watchdog.replicas)), self.chance.uniform(1, 8)
        boot_id = watchdog.boots[name]
        self.faults[fault] += 1
        if fault in LOCAL_FAULTS or fault == "kill":
            self.deserving |= {boot_id} if fault in LOCAL_FAULTS else set()
            watchdog.signal_replica(name, LOCAL_FAULTS.get(fault, signal.SIGKILL))
            eventually(lambda: watchdog.boots[name] != boot_id)
        elif fault == "short freeze":
            watchdog.signal_replica(name, signal.SIGSTOP)
            time.sleep(min(lasts_s, 2))
            watchdog.signal_replica(name, signal.SIGCONT)
        elif fault == "calm":
            time.sleep(lasts_s)
        else:
            server = getattr(self.stack, f"{fault.split()[0]}_server")
            server.stop()
            time.sleep(lasts_s)
            server.start()
        eventually(lambda: watchdog.sees_well(REPLICAS) and not self._open_alerts())
        descriptors = min(self._descriptors() for _ in range(5))
        minute = (time.monotonic() - self.began) / 60
        self.usage.append(Usage(minute, resident_mib(watchdog.pid), descriptors))

    def _open_alerts(self) -> list[Any]:
        """Several kills of one replica in a row are a crash loop, whose alert lasts a minute."""
        alerts = self.watchdog.status.alerts
        return [alert for alert in alerts if alert.kind not in ("backlog", "crash_loop")]

    def _descriptors(self) -> int:
        time.sleep(0.03)  # The least of a few looks, since each round opens some for a moment.
        return len(list(Path(f"/proc/{self.watchdog.pid}/fd").iterdir()))

    def report(self) -> bool:
        self.producer.stop()
        enqueued = int(re.findall(r"enqueued (\d+)", self.producer.log)[0])
        try:
            eventually(lambda: self.stack.stored() >= enqueued, every_s=1)
        except (AssertionError, psycopg.Error) as error:
            print(f"not all jobs arrived: {error}")
        stored, healed = self.stack.stored(), [heal["boot_id"] for heal in self.watchdog.heals]
        needless, missed = set(healed) - self.deserving, self.deserving - set(healed)
        print(", ".join(f"{count} {fault}" for fault, count in self.faults.most_common()))
        print(f"{enqueued:,} jobs enqueued, {stored:,} stored")
        print(f"{len(healed)} heals, {len(needless)} needless, {len(missed)} missed")
        print_curve(self.usage)
        return judge_usage(self.usage) and stored == enqueued and not needless and not missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with local_stack(FAST) as stack:
        soak, deadline = Soak(stack, arguments.seed), time.monotonic() + 60 * arguments.minutes
        try:
            while time.monotonic() < deadline:
                soak.one_fault()
        except AssertionError:
            print(f"the fleet did not recover:\n{soak.watchdog.log[-6000:]}")
            raise
        sys.exit(not soak.report())


if __name__ == "__main__":
    main()
