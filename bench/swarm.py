"""Runs deploy/swarm/stack.yaml on a real single-node Swarm, through a stall and an outage.

python -m bench.swarm    (as root: it makes an engine of its own, and removes it afterwards)
"""

import json
import sys
import time
from datetime import datetime
from typing import Any

from support.containers import Container
from support.engine import PrivateEngine
from support.waiting import eventually, throughout

from .common import IMAGE, ROOT, scratch, summary

RUNS = 3
OUTAGE_S = 45
"""Longer than a stall takes to get a task replaced."""


def tasks(engine: Any, service: str) -> list[Any]:
    label = f"com.docker.swarm.service.name=stalldog_{service}"
    found = engine.client.containers.list(filters={"label": label}, ignore_removed=True)
    return sorted(map(Container, found), key=lambda it: it.name)


def ids(engine: Any) -> set[str]:
    return {it.id for it in tasks(engine, "worker")}


def last_job_at(worker: Any) -> float | None:
    _, output = worker.handle.exec_run(["stalldog-health"])
    consumers = json.loads(output)["local"]["consumers"] if output.startswith(b"{") else []
    at = consumers[0]["last_job_taken_at"] if consumers else None
    return datetime.fromisoformat(at).timestamp() if at else None


def wait_until_calm(watchdog: Any) -> None:
    def calm() -> bool:
        status = watchdog.status()
        return [it["verdict"] for it in status["replicas"]] == ["working"] * 2 and not status[
            "alerts"
        ]

    eventually(calm, 120, every_s=2)


def time_a_stall(engine: Any, watchdog: Any) -> float:
    (parked, sibling), told = tasks(engine, "worker"), len(watchdog.story())
    parked.park()
    began = time.time()
    (new,) = eventually(
        lambda: [it for it in tasks(engine, "worker") if it.id not in (parked.id, sibling.id)],
        every_s=0.5,
    )
    took_s: float = eventually(lambda: last_job_at(new), every_s=0.5) - began
    wait_until_calm(watchdog)
    assert ids(engine) == {new.id, sibling.id}, "the sibling was replaced too"
    story = watchdog.story()[told:]
    assert story == ["firing replica_stalled", "resolved replica_stalled"], watchdog.log
    return took_s


def sit_out_an_outage(engine: Any, watchdog: Any, service: str) -> None:
    before, told = ids(engine), len(watchdog.story())
    engine.run("docker", "service", "scale", "--detach", f"stalldog_{service}=0")
    throughout(OUTAGE_S, lambda: ids(engine) == before, every_s=2)
    engine.run("docker", "service", "scale", "--detach", f"stalldog_{service}=1")
    wait_until_calm(watchdog)
    assert ids(engine) == before, "a task was replaced"
    story = watchdog.story()[told:]
    assert story == ["firing dependency_down", "resolved dependency_down"], watchdog.log


def exercise(engine: Any) -> None:
    engine.run("docker", "swarm", "init", "--advertise-addr", "127.0.0.1")
    stack = ["--compose-file", ROOT / "deploy/swarm/stack.yaml", "--resolve-image", "never"]
    engine.run("docker", "stack", "deploy", *stack, "stalldog", env={"STALLDOG_IMAGE": IMAGE})
    (watchdog,) = eventually(lambda: tasks(engine, "watchdog"), every_s=1)
    watchdog.logs(" is well", times=2)
    wait_until_calm(watchdog)

    times_s = [time_a_stall(engine, watchdog) for _ in range(RUNS)]
    print(f"A parked task to its replacement taking jobs: {summary(times_s)}", flush=True)
    for service in ("redis", "postgres"):
        sit_out_an_outage(engine, watchdog, service)
        print(f"{service} down for {OUTAGE_S} s: one alert, and no task replaced", flush=True)


def main() -> None:
    if not PrivateEngine.possible():
        sys.exit("bench.swarm: it needs root, dockerd, iproute2 and BusyBox")
    with scratch() as folder:
        engine = PrivateEngine(folder / "engine")
        try:
            engine.start()
            engine.add_base_images()
            engine.build_image(IMAGE)
            exercise(engine)
        finally:
            engine.run("docker", "swarm", "leave", "--force", check=False)
            engine.remove()


if __name__ == "__main__":
    main()
