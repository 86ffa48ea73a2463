"""The store's clock: it reads like Unix time, and never steps.

It is the kernel's time since boot plus an offset that is stored once for each boot. So every
process on the host agrees on it, and a budget or a `--for` survives both a restart of the watchdog
and a step of the wall clock.
"""

import time
from datetime import UTC, datetime
from pathlib import Path

_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def since_boot_s() -> float:
    return time.clock_gettime(_SINCE_BOOT)


def kernel_boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return f"booted near minute {(time.time() - since_boot_s()) // 60:.0f}"


class Clock:
    def __init__(self) -> None:
        self.offset_s = time.time() - since_boot_s()
        """By the wall clock, until the store gives its own."""

    def __call__(self) -> float:
        return since_boot_s() + self.offset_s

    def timestamp(self, at: float) -> str:
        """For people and receivers: what the wall clock, as it now runs, said at that time."""
        moment = datetime.fromtimestamp(round(at + time.time() - self()), UTC)
        return moment.isoformat().replace("+00:00", "Z")
