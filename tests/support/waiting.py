"""Tests wait for a condition, with a deadline that only a failure reaches."""

import time

PATIENCE_S = 60


def eventually(condition, timeout_s=PATIENCE_S, every_s=0.1):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {value!r} after {timeout_s}s")
        time.sleep(every_s)
    return value


def throughout(duration_s, condition, every_s=0.1):
    """For an outcome that is "nothing": the condition holds for as long as a fault would take."""
    deadline = time.monotonic() + duration_s
    while True:
        assert condition()
        if time.monotonic() > deadline:
            return
        time.sleep(every_s)
