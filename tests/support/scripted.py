"""An attached worker of RQ, Dramatiq or BullMQ, whose jobs carry the code that they run."""

import json
import os
import textwrap
import time
import uuid
from datetime import timedelta

import rq
from redis import Redis

from stalldog.cli.agent import write_agent
from support.adapters import app_bin
from support.lives import APPS
from support.net import reserve_port
from support.processes import BIN
from support.waiting import eventually

LIBRARIES = ("rq", "dramatiq", "bullmq")


def python_for(library, version):
    """STALLDOG_TEST_PYTHON_RQ, and the like, try another version of a library."""
    if other := os.environ.get(f"STALLDOG_TEST_PYTHON_{library.upper()}"):
        return other
    return (BIN if library == "bullmq" else app_bin(version)) / "python"


class Scripted:
    """Its queue has its name, unless one is given."""

    def __init__(self, stack, library, name=None, set_up="", version="3.15", **variables):
        self.stack, self.library, self.name = stack, library, name or library
        self.queue = variables.pop("queue", self.name)
        # Beside the test's folder, so that the next test need not compile it again.
        if not (agent := stack.folder.with_name("scripted-agent")).exists():
            write_agent(agent)
        self.redis = stack.closing(Redis.from_url(stack.redis_server.url))
        self.port = reserve_port()
        self.target = ("--target", f"{self.queue}=http://127.0.0.1:{self.port}")
        self.command = [python_for(library, version), "-m", "scripted_app", library]
        self.variables = {
            "PYTHONPATH": f"{agent}/python:{APPS}",
            "QUEUE": self.queue,
            "APP_BROKER": stack.redis_server.url,
            "SET_UP": textwrap.dedent(set_up),
            "REDIS_URL": None,
            "HEALTH_PORT": self.port,
            "WATCHDOG_HEALTH_PORT": self.port,
            "WATCHDOG_HEALTH_HOST": "127.0.0.1",
            "WATCHDOG_MODE": "self-exit",
            **variables,
        }

    def start(self, **variables):
        variables = self.variables | variables
        self.worker = self.stack.worker(self.name, command=self.command, wait=False, **variables)
        return self

    def send(self, code="pass", task="run", *, delay_s=0, limit_s=None, **options):
        """Returns the job's id."""
        name = f"scripted_jobs.{task}"
        if self.library == "rq":
            queue = rq.Queue(self.queue, connection=self.redis)
            options |= {"job_timeout": limit_s}
            if delay_s:
                return queue.enqueue_in(timedelta(seconds=delay_s), name, code, **options).id
            return queue.enqueue(name, code, **options).id
        if self.library == "dramatiq":
            options |= {"time_limit": limit_s * 1000} if limit_s else {}
            return self._send_as_dramatiq(name, code, delay_s, options)
        return self.stack.enqueue(name, {"code": code}, self.queue, delay=delay_s * 1000, **options)

    def _send_as_dramatiq(self, name, code, delay_s, options):
        """Dramatiq is only in the apps' environments, and a process for each job costs too much."""
        id, now_ms = str(uuid.uuid4()), int(time.time() * 1000)
        queue = f"{self.queue}.DQ" if delay_s else self.queue
        options |= {"redis_message_id": id} | ({"eta": now_ms + delay_s * 1000} if delay_s else {})
        message = {"queue_name": queue, "actor_name": name, "args": [code], "kwargs": {}}
        message |= {"options": options, "message_id": id, "message_timestamp": now_ms}
        self.redis.hset(f"dramatiq:{queue}.msgs", id, json.dumps(message))
        self.redis.rpush(f"dramatiq:{queue}", id)
        return id

    def until(self, condition):
        """Returns its first true value. The worker must stay well until then."""
        return eventually(lambda: self.health and condition(), every_s=0.2)

    @property
    def health(self):
        health = eventually(lambda: self.worker.health or not self.worker.alive, every_s=0.2)
        assert self.worker.alive, f"{self.name} has ended"
        assert health["local"]["ok"], health
        return health

    @property
    def boot_id(self):
        return self.health["replica"]["boot_id"]

    @property
    def consumer(self):
        return next((it for it in self.health["local"]["consumers"]), {})

    @property
    def wait_list(self):
        """There is none before the first probe of the broker, or after one that timed out."""

        def own():
            return [it for it in self.health["shared"]["wait_lists"] if it["queue"] == self.queue]

        return eventually(own, every_s=0.2)[0]

    @property
    def jobs(self):
        return {it["id"]: it for it in self.health["local"]["jobs"]["listed"]}

    def task(self, name="run"):
        tasks = self.health["local"]["tasks"]
        found = (it for it in tasks if it["name"].removeprefix("scripted_jobs.") == name)
        return next(found, {"finished": 0, "failed": 0})

    def error_of(self, code, task="run", **options):
        """Of a job that is to fail."""
        before = self.task(task)["failed"]
        self.send(code, task, **options)
        self.until(lambda: self.task(task)["failed"] == before + 1)
        return self.task(task)["error"]

    def ends_for(self, reason):
        assert self.worker.wait() == 75
        assert f"({reason})" in self.worker.log
        assert "no fetch signal" not in self.worker.log


def held_by(name):
    """Code that runs until that file exists."""
    return f"import os, time\nwhile not os.path.exists({name!r}): time.sleep(0.1)"


def under_watchdog(stack, apps, *flags, mode="auto", instead_of=None, start=True):
    """It has their addresses and no socket. Returns once it has seen them all well."""
    targets = [word for app in apps for word in app.target]
    listen = {"WATCHDOG_LISTEN": instead_of.url.removeprefix("http://")} if instead_of else {}
    watchdog = stack.watchdog(*targets, "--mode", mode, "--interval", "0.6s", *flags, **listen)
    for app in apps:
        app.variables["WATCHDOG_URL"] = watchdog.url
    if start and not instead_of:
        for app in apps:
            app.start()
        wait_until_seen(watchdog, apps)
    return watchdog


def wait_until_seen(watchdog, apps):
    """By their boot ids, since attached workers all have the host's name."""
    boots = {app.boot_id for app in apps}

    def well():
        replicas = status.replicas if (status := watchdog.status) else ()
        return {it.boot_id for it in replicas if it.verdict in ("idle", "working", "busy")}

    eventually(lambda: boots <= well(), every_s=0.2)
