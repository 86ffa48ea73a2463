"""Containers on a network of their own, under one healer: ours or the baseline."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from stalldog_agent.local_fault import Timings
from stalldog_agent.settings import timing_variables
from support.containers import Site
from support.stack import FAST
from support.waiting import eventually

from .common import IMAGE
from .plan import Plan

APPS = Path(__file__).with_name("apps")
PATIENCE_S = 180


class Note(NamedTuple):
    """A line of `apps.drill_worker`'s log."""

    event: str
    boot: str
    job: str
    at: float


def notes(container: Any, event: str) -> list[Note]:
    lines = [it.split() for it in container.log.splitlines() if it.startswith(f"bench {event} ")]
    return [Note(event, boot, job, float(at)) for _, _, boot, job, at in lines]


def health_check(*command: str, every_s: float, retries: int) -> dict[str, Any]:
    times_ns = {"interval": int(every_s * 1e9), "timeout": 5 * 10**9}
    return {"test": ["CMD", *command], "retries": retries, **times_ns}


class Arena:
    def __init__(self, plan: Plan, *, ours: bool) -> None:
        self.plan = plan
        self.ours = ours
        self.scale = plan.scale
        self.settle_s = 2 if plan.smoke else Timings().settle_s
        self.site = Site(plan.engine, IMAGE)
        self.workers: list[Any] = []
        self.job_s = 0.0
        self.database_url = ""
        self._timings = timing_variables(Timings()) | (FAST if plan.smoke else {})
        # The baseline acts host-wide, so each arena has a label of its own.
        self.labels = {"watchdog.enable" if ours else self.site.project: "true"}

    def __enter__(self) -> "Arena":
        return self

    def __exit__(self, *_: object) -> None:
        self.site.close()

    def add_postgres(self) -> None:
        password = {"POSTGRES_PASSWORD": "bench"}
        self.postgres = self.site.run("postgres", None, image="postgres:15", environment=password)
        self.database_url = f"postgresql://postgres:bench@{self.postgres.name}/postgres"
        ready = ["pg_isready", "--host", "127.0.0.1"]
        eventually(lambda: self.postgres.handle.exec_run(ready)[0] == 0, PATIENCE_S, every_s=1)

    def add_worker(self, command: list[str] | None = None, **labels: str) -> Any:
        check = ["stalldog-health"] if self.ours else ["python", "-S", "/apps/shared_check.py"]
        worker = self.site.run(
            f"worker-{len(self.workers) + 1}",
            command or ["stalldog-worker", "drill_worker:app"],
            labels=self.labels | labels,
            environment={
                **self._timings,
                "REDIS_URL": self.site.redis_url,
                "DATABASE_URL": self.database_url,
                "WATCHDOG_STOP_GRACE": "150s",
                "JOB_S": self.job_s,
                "WAIT_AGE_S": 120 * self.scale,
                "PYTHONPATH": "/apps",
            },
            volumes=[f"{APPS}:/apps:ro"],
            healthcheck=health_check(*check, every_s=15 * self.scale, retries=3),
            restart_policy={"Name": "always"},
        )
        self.workers.append(worker)
        return worker

    def add_healer(self, mode: str = "auto") -> None:
        if self.ours:
            settings = self._timings | {"WATCHDOG_POSTGRES": self.database_url}
            self.healer = self.site.watchdog(mode, environment=settings)
            return
        self.healer = self.site.run(
            "healer",
            None if self.plan.peer_image else ["python", "/apps/standin_healer.py"],
            image=self.plan.peer_image,
            environment={
                "AUTOHEAL_CONTAINER_LABEL": self.site.project,
                "AUTOHEAL_INTERVAL": math.ceil(5 * self.scale),
                "AUTOHEAL_DEFAULT_STOP_TIMEOUT": math.ceil(10 * self.scale),
            },
            volumes=[f"{self.plan.engine.socket}:/var/run/docker.sock", f"{APPS}:/apps:ro"],
            user="0",
        )

    def add_fleet(self, mode: str = "auto") -> None:
        """Two workers and the healer. It returns once they are all at their posts."""
        for worker in [self.add_worker(), self.add_worker()]:
            self.wait_for_log(worker, "takes jobs from")
        self.add_healer(mode)
        if self.ours:
            self.wait_for_log(self.healer, " is well", times=2)

    def add_producer(self, rate: float) -> None:
        command = ["python", "-m", "stalldog_example.producer", "--rate", str(rate)]
        self.site.run("producer", command, environment={"REDIS_URL": self.site.redis_url})

    @staticmethod
    def wait_for_log(container: Any, text: str, times: int = 1) -> None:
        eventually(lambda: container.log.count(text) >= times, PATIENCE_S, every_s=0.5)
