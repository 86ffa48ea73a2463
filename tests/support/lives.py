"""Unmodified workers, attached through PYTHONPATH, led in step through each state of their life."""

import math
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from support.net import reserve_port
from support.waiting import eventually, throughout

APPS = Path(__file__).with_name("library_apps")
PAST_STALL_AFTER_S = 3
MORE_THAN_ANY_PREFETCH = 14


@dataclass
class App:
    programs: Path
    library: str
    words: list
    """Its command, in which {queue} and {url} are filled in."""
    variables: dict = field(default_factory=dict)


def celery(programs, pool, *flags, **variables):
    words = ["celery", "-A", "celery_app", "worker", "-c2", "-P", pool, "-n", "{queue}", *flags]
    return App(
        programs, "celery", words, {"HOLD": "hub" if pool == "gevent" else None, **variables}
    )


def rq(programs, worker, **variables):
    return App(programs, "rq", ["python", "-m", "rq_app", "work"], {"WORKER": worker, **variables})


def dramatiq(programs, program="dramatiq", **variables):
    return App(programs, "dramatiq", [program, "dramatiq_app", "-p1", "-t2"], variables)


def bullmq(programs):
    return App(programs, "bullmq", ["python", "-m", "bullmq_app", "work"])


def agent_path(stack):
    """What PYTHONPATH must hold for a process to be attached."""
    folder = stack.folder / "agent"
    if not folder.exists():
        written = stack.cli("agent", folder)
        assert written.returncode == 0, written.stderr
    return folder / "python"


class Life:
    """In self-exit, so a false stall at any step ends the worker and fails the test."""

    def __init__(self, stack, broker, app, queue, **variables):
        self.queue, self._stack, self._app, self.sent = queue, stack, app, 0
        port = reserve_port()
        self._variables = {
            "PYTHONPATH": f"{agent_path(stack)}:{APPS}",
            "PATH": f"{app.programs}:{stack.environment()['PATH']}",
            "QUEUE": queue,
            "REDIS_URL": None,
            "HEALTH_PORT": port,
            "WATCHDOG_HEALTH_PORT": port,
            "WATCHDOG_HEALTH_HOST": "127.0.0.1",
            "WATCHDOG_MODE": "self-exit",
            **broker.variables,
            **app.variables,
            **variables,
        }
        self.start()

    def start(self):
        url = self._variables["APP_BROKER"]
        program, *words = (it.format(queue=self.queue, url=url) for it in self._app.words)
        command = [self._app.programs / program, *words]
        self.worker = self._stack.worker(self.queue, command=command, wait=False, **self._variables)

    def python(self, *words):
        done = subprocess.run(
            [self._app.programs / "python", *words],
            cwd=self._stack.folder,
            env=self._stack.environment(**self._variables),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr

    def send(self, count):
        self.python("-m", f"{self._app.library}_app", str(count))
        self.sent += count

    @property
    def all_done(self):
        """A job whose acknowledgement an outage has cut off may run twice."""
        path = self._stack.folder / f"{self.queue}.done"
        return path.exists() and path.stat().st_size >= self.sent

    @property
    def health(self):
        """Asserts that it is well."""
        health = eventually(lambda: self.worker.health or not self.worker.alive)
        assert self.worker.alive, f"{self.queue} has ended"
        assert health["local"]["ok"], health
        return health

    @property
    def consumer(self):
        return next(iter(self.health["local"]["consumers"]), {})

    @property
    def waiting(self):
        return {it["queue"]: it["waiting"] for it in self.health["shared"]["wait_lists"]}

    @property
    def outage(self):
        """The error of its broker, if that is down."""
        words = self.health["shared"]["dependencies"].values()
        return next((it["error"] for it in words if not it["ok"]), None)

    @property
    def fetches(self):
        consumer = self.consumer
        backs_off = (consumer.get("fetch_every_s") or math.inf) > 10
        return not (backs_off or consumer["paused"]) and self.worker.ready

    def ends_as_parked(self):
        assert self.worker.wait(100) == 75
        assert "(fetch_parked)" in self.worker.log
        assert "no fetch signal" not in self.worker.log


class Lives(list):
    def __init__(self, stack, broker, apps, **variables):
        names = (f"{app.library}_{number}" for number, app in enumerate(apps))
        super().__init__(
            Life(stack, broker, *it, **variables) for it in zip(apps, names, strict=True)
        )
        self._broker, self._hold = broker, stack.folder / "hold"
        self.each(lambda it: it.fetches)
        self._stall_s = max(it.consumer["fetch_every_s"] for it in self) + PAST_STALL_AFTER_S

    def each(self, condition):
        for life in self:
            eventually(lambda life=life: condition(life), timeout_s=90, every_s=0.3)

    def stay_well(self):
        throughout(self._stall_s, lambda: all(it.health for it in self), every_s=1)

    def idle(self):
        self.stay_well()
        for life in self:
            assert life.consumer["fetch_silence_s"] is not None
            assert life.health["replica"]["attached"]
            assert not life.outage
            assert not life.health["local"]["problems"]

    def busy(self):
        self._hold.touch()
        for life in self:
            life.send(MORE_THAN_ANY_PREFETCH)
        self.each(lambda it: it.consumer.get("in_flight") and it.waiting.get(it.queue))
        self.stay_well()
        self._hold.unlink()
        self.each(lambda it: it.all_done and it.consumer["jobs_taken"] == it.sent)
        self.each(lambda it: it.waiting.get(it.queue) == 0 == it.consumer["in_flight"])

    def outage(self):
        self._broker.go_down()
        self.each(lambda it: it.outage)
        self.stay_well()
        self._broker.come_back()
        self.each(lambda it: not it.outage)

    def work_on(self):
        for life in self:
            life.send(1)
        self.each(lambda it: it.health and it.all_done)
        self.stay_well()

    def parked(self):
        self._broker.park()
        for life in self:
            life.ends_as_parked()
