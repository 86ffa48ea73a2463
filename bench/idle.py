"""What a healer costs while its two replicas are well and have no work."""

import time
from contextlib import ExitStack

from .arena import Arena
from .common import cpu_used_s, resident_mib
from .figures import AtMost, Row
from .plan import Plan


def measure(plan: Plan) -> list[Row]:
    window_s = 5 if plan.smoke else 60
    with ExitStack() as cleanup:
        # All runs share one window. They count CPU time, so they do not disturb each other.
        pids = []
        for ours in [True, False] * plan.runs:
            arena = cleanup.enter_context(Arena(plan, ours=ours))
            if ours:
                arena.add_postgres()
            arena.add_fleet()
            pids.append(arena.healer.state["Pid"])
        time.sleep(3)  # The last healer is still importing.
        before_s = {pid: cpu_used_s(pid) for pid in pids}
        time.sleep(window_s)
        cpu_s = [round(cpu_used_s(pid) - before_s[pid], 2) * 60 / window_s for pid in pids]
        memory_mib = [resident_mib(pid) for pid in pids]
    return [
        Row(
            what=f"Idle with 2 replicas: {what}",
            unit=unit,
            digits=digits,
            ours=values[::2],
            peers={plan.baseline: values[1::2]},
            targets=(AtMost(limit),),
        )
        for what, unit, digits, values, limit in [
            ("CPU time a minute", "s", 2, cpu_s, 0.3),
            ("resident memory", "MiB", 0, memory_mib, 60),
        ]
    ]
