"""Attached workers of `celery_drills`, each with a queue of its own."""

import json
import os
from pathlib import Path

from celery import Celery

from support import brokers, lives
from support.adapters import app_bin
from support.net import reserve_port
from support.processes import children
from support.waiting import eventually

OLDEST, NEWEST = (app_bin(version) for version in ("3.9", "3.15"))
if programs := os.environ.get("STALLDOG_TEST_CELERY_BIN"):  # To try another release by hand.
    OLDEST = NEWEST = Path(programs)
QUIET = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
ON_RABBITMQ = os.environ.get("STALLDOG_TEST_BROKER") == "rabbitmq"
"""For a run by hand of the tests that call `broker_url`, since that server is slow to start."""


def broker_url(stack):
    return brokers.RabbitMQ(stack).variables["APP_BROKER"] if ON_RABBITMQ else None


class Tasks:
    """The producer's side of one queue."""

    def __init__(self, stack, queue, url=None, **settings):
        self.queue, self._stack = queue, stack
        self.url = url or stack.redis_server.url
        self.app = stack.closing(Celery(broker=self.url, set_as_current=False))
        self.app.conf.update(task_default_queue=queue, control_exchange=queue, **settings)
        self.variables = {
            "PYTHONPATH": f"{lives.agent_path(stack)}:{lives.APPS}",
            "QUEUE": queue,
            "APP_BROKER": self.url,
            "SETTINGS": json.dumps(settings),
            "WATCHDOG_HEALTH_HOST": "127.0.0.1",
        }

    def send(self, name="work", *, options=None, **arguments):
        return self.app.send_task(name, kwargs=arguments, **options or {}).id

    def noted(self, event):
        path = self._stack.folder / f"{self.queue}.{event}"
        return path.read_text().split() if path.exists() else []

    def finish(self, *ids):
        eventually(lambda: set(ids) <= set(self.noted("done")))

    def at(self, moment, code):
        """`moment` is `import`, `ready` or `signal`, or a child's `init` or `shutdown`."""
        (self._stack.folder / f"{self.queue}.{moment}").write_text(code)

    def on_loop(self, code):
        """Returns once the main process has begun it."""
        before = len(self.noted("ordered"))
        self.app.control.broadcast("on_loop", arguments={"code": code})
        eventually(lambda: len(self.noted("ordered")) > before)


class CeleryWorker(Tasks):
    def start(self, programs, *flags, **variables):
        """With no watchdog it exits at its first fault."""
        port = reserve_port()
        command = [programs / "celery", "-A", "celery_drills", "worker", *QUIET, *flags]
        command += ["--hostname", f"{self.queue}-{port}"]  # RabbitMQ refuses a second of one name.
        own = {"HEALTH_PORT": port, "WATCHDOG_HEALTH_PORT": port, "REDIS_URL": None}
        own |= {"WATCHDOG_MODE": "self-exit", "WATCHDOG_REPLICA_ID": f"{self.queue}-{port}"}
        variables = self.variables | own | variables
        self.process = self._stack.worker(self.queue, command=command, wait=False, **variables)
        return self

    @property
    def health(self):
        health = eventually(lambda: self.process.health or not self.process.alive)
        assert self.process.alive, f"{self.queue} has ended"
        return health

    @property
    def consumer(self):
        return next(iter(self.health["local"]["consumers"]), {})

    @property
    def running(self):
        return {it["id"]: it for it in self.health["local"]["jobs"]["listed"] if it["started"]}

    @property
    def outcomes(self):
        tasks = self.health["local"]["tasks"]
        return {it["name"]: (it["finished"], it["failed"], it["error"]) for it in tasks}

    @property
    def wait_list(self):
        return eventually(lambda: self.health["shared"]["wait_lists"], every_s=0.2)[0]

    def target(self):
        return "--target", f"{self.queue}={self.process.url}"

    def fetches(self):
        eventually(lambda: self.health["replica"]["phase"] == "running", every_s=0.3)
        return self

    def exits_for(self, reason):
        assert self.process.wait() == 75
        assert f"exiting with no watchdog to ask ({reason})" in self.process.log
        assert "no fetch signal" not in self.process.log


def pool_of(pid):
    return [
        it for it in children(pid) if b"celery_drills" in Path(f"/proc/{it}/cmdline").read_bytes()
    ]
