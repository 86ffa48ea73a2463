"""From Docker's `unhealthy` event to the restart call, both by the engine's own event times."""

import random
import time
from contextlib import closing
from functools import partial
from typing import Any

from support.waiting import eventually

from .arena import PATIENCE_S, Arena, health_check
from .figures import AtMost, Row
from .plan import Plan

PATIENT = "rm -f /tmp/sick; trap exit TERM; sleep 3600 & wait"


def is_healthy(container: Any) -> bool:
    return bool(container.state["Health"]["Status"] == "healthy")


def time_one(arena: Arena, phases: random.Random) -> float:
    """Each run has a service of its own, so that no back-off from an earlier one applies."""
    name = f"patient-{len(arena.site.containers)}"
    patient = arena.site.run(
        name,
        ["sh", "-c", PATIENT],
        labels=arena.labels | {"watchdog.signal": "docker", "com.docker.compose.service": name},
        healthcheck=health_check("test", "!", "-e", "/tmp/sick", every_s=0.5, retries=1),
    )
    eventually(lambda: is_healthy(patient), PATIENCE_S, every_s=0.2)
    if arena.ours:
        arena.wait_for_log(arena.healer, f"{patient.name} is well")
    time.sleep(phases.uniform(0, 5 * arena.scale))

    window = {"since": int(time.time()) - 1, "until": int(time.time()) + 60}
    events = arena.plan.engine.client.events(
        **window, filters={"container": patient.id}, decode=True
    )
    at_ns: dict[str, int] = {}
    with closing(events):
        patient.exec("touch", "/tmp/sick")
        for event in events:
            at_ns.setdefault(event["Action"], event["timeNano"])
            if "restart" in at_ns:
                break
        else:
            raise RuntimeError(f"{patient.name} was not restarted:\n{arena.healer.log}")
    # The first thing that the engine does for a restart call is to signal the process.
    return (at_ns["kill"] - at_ns["health_status: unhealthy"]) / 1e9


def measure(plan: Plan) -> list[Row]:
    with Arena(plan, ours=True) as ours, Arena(plan, ours=False) as theirs:
        ours.add_healer("restart")
        theirs.add_healer()
        phases = random.Random(1)
        times_s = plan.in_turn(
            {"": partial(time_one, ours, phases), plan.baseline: partial(time_one, theirs, phases)}
        )
    return [
        Row(
            what="Docker's `unhealthy` event to the restart call",
            unit="s",
            digits=2,
            ours=times_s.pop(""),
            peers=times_s,
            targets=(AtMost(0.2),),
        )
    ]
