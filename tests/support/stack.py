"""One test's world on loopback: its own Redis, database, webhook, workers and watchdog."""

import asyncio
import json
import os
import secrets
import subprocess
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import psycopg
import redis
from bullmq import Queue

from stalldog.cli.demo.servers import RedisServer
from stalldog_worker.connect import async_client
from support.net import Inbox, Proxy, ports_in_a_row, reserve_port
from support.processes import BIN, Process, Watchdog, Worker
from support.waiting import eventually

APPS = Path(__file__).parent.parent / "apps"

FAST = {
    "WATCHDOG_INTERVAL": "0.3s",
    "WATCHDOG_STALL_AFTER": "2s",
    "WATCHDOG_FROZEN_AFTER": "4s",
    "WATCHDOG_SETTLE": "2s",
    "WATCHDOG_START_GRACE": "30s",
}
LONGER_THAN_A_STALL_S = 5
"""At the FAST timings a parked replica is confirmed within 4 s."""


def outside_environment():
    ours = ("WATCHDOG_", "AUTOHEAL_", "REDIS_", "DATABASE_", "HEALTH_", "REPLICA_", "DOCKER_", "PG")
    ours += ("KUBERNETES_",)  # The advice of --target goes by it.
    ours += ("PYTHONDONTWRITEBYTECODE",)  # Each of hundreds of processes would compile anew.
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def paste(line):
    """Into a shell that has none of the watchdog's variables."""
    environment = outside_environment()
    return subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)


class Stack(ExitStack):
    """Each part starts on first use. `get_postgres` returns a running server that may be shared."""

    def __init__(self, folder, get_postgres=None, timings=FAST):
        super().__init__()
        self.folder = folder
        self.timings = timings
        self.processes = []
        self._get_postgres = get_postgres
        self._edits = 0

    @cached_property
    def redis_server(self):
        server = RedisServer(self.folder / "redis", reserve_port())
        self.callback(server.stop)
        server.start()
        return server

    @cached_property
    def redis(self):
        url = self.redis_server.url
        return self.enter_context(redis.Redis.from_url(url, decode_responses=True))

    @cached_property
    def postgres_server(self):
        return self._get_postgres()

    @cached_property
    def database_url(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.postgres_server.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.postgres_server.url.removesuffix("postgres") + name

    @cached_property
    def inbox(self):
        return self.closing(Inbox())

    def closing(self, thing):
        self.callback(thing.close)
        return thing

    def proxy(self, url, port):
        """A proxy to the server on `port`, and `url` rewritten to go through it."""
        proxy = self.closing(Proxy(port))
        return proxy, url.replace(f":{port}", f":{proxy.port}")

    def environment(self, **variables):
        merged = {
            **outside_environment(),
            **self.timings,
            "PYTHONPATH": str(APPS),
            "HEALTH_HOST": "127.0.0.1",
            "JOURNAL": str(self.folder / "journal"),
            "WATCHDOG_STATE": str(self.folder / "state"),
            **variables,
        }
        return {name: str(value) for name, value in merged.items() if value is not None}

    def start(self, name, command, kind=Process, **variables):
        process = kind(name, command, self.folder, self.environment(**variables))
        self.callback(process.kill)
        self.processes.append(process)
        return process

    def worker(self, name="worker-1", app="drill_app:app", *, wait=True, command=None, **variables):
        """It has Postgres only if it is given a DATABASE_URL."""
        variables = {"REPLICA_ID": name, "HEALTH_PORT": reserve_port(), **variables}
        if "REDIS_URL" not in variables:
            variables["REDIS_URL"] = self.redis_server.url
        worker = self.start(name, command or [BIN / "stalldog-worker", app], Worker, **variables)
        if wait:
            eventually(lambda: worker.ready or not worker.alive)
            assert worker.alive
        return worker

    def workers(self, count, **options):
        workers = [self.worker(f"worker-{n + 1}", wait=False, **options) for n in range(count)]
        eventually(lambda: all(worker.ready for worker in workers))
        return workers

    def watchdog(self, *flags, name="watchdog", watching=(), prefix=(), **variables):
        targets = [word for it in watching for word in ("--target", f"worker={it.url}")]
        defaults = {
            "WATCHDOG_LISTEN": f"127.0.0.1:{reserve_port()}",
            "WATCHDOG_WEBHOOK": self.inbox.url,
        }
        if "WATCHDOG_REDIS" not in variables:
            defaults["WATCHDOG_REDIS"] = self.redis_server.url
        command = [*prefix, BIN / "watchdog", "run", *targets, *flags]
        watchdog = self.start(name, command, Watchdog, **defaults | variables)
        self.callback(watchdog.database.close)
        return watchdog

    def fleet(self, mode, *flags, replicas=2, app="drill_app:app", postgres=True, **variables):
        """A watchdog that runs its own replicas, once it has seen them all well."""
        if postgres:
            variables.setdefault("WATCHDOG_POSTGRES", self.database_url)
        spawn = ["--spawn", f"stalldog-worker {app}", "--replicas", replicas, "--mode", mode]
        watchdog = self.watchdog(*spawn, *flags, HEALTH_PORT=ports_in_a_row(replicas), **variables)
        eventually(lambda: watchdog.sees_well(replicas))
        return watchdog

    def cli(self, *arguments, program="watchdog", **variables):
        return subprocess.run(
            [BIN / program, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment(**variables),
            capture_output=True,
            text=True,
            timeout=60,
        )

    def with_queue(self, use, queue="store"):
        """Call `use` with BullMQ's own `Queue`, and return what it resolves to."""

        async def run():
            opened = Queue(queue, {"connection": async_client(self.redis_server.url, 30)})
            try:
                return await use(opened)
            finally:
                await opened.close()

        return asyncio.run(run())

    def enqueue(self, name, data=None, queue="store", **options):
        return self.with_queue(lambda it: it.add(name, data or {}, options), queue).id

    def enqueue_edits(self, count, **data):
        revisions = range(self._edits, self._edits + count)
        self._edits += count
        edits = [{"document": "d", "revision": n, "text": "t", **data} for n in revisions]
        jobs = [{"name": "save", "data": edit} for edit in edits]
        return [job.id for job in self.with_queue(lambda it: it.addBulk(jobs))]

    def stored(self):
        with psycopg.connect(self.database_url) as connection:
            if connection.execute("SELECT to_regclass('edits')").fetchone()[0] is None:
                return 0
            return connection.execute("SELECT count(*) FROM edits").fetchone()[0]

    def all_edits_arrive(self):
        return eventually(lambda: self.stored() == self._edits > 0, every_s=0.2)

    def job(self, job_id, queue="store"):
        return self.redis.hgetall(f"bull:{queue}:{job_id}")

    def state(self, job_id, queue="store"):
        for state in ("completed", "failed", "delayed"):
            if self.redis.zscore(f"bull:{queue}:{state}", job_id) is not None:
                return state
        for state in ("active", "wait", "paused"):
            if self.redis.lpos(f"bull:{queue}:{state}", job_id) is not None:
                return state
        return None

    def journal(self, event=None):
        """What the drill app's handlers wrote, in order."""
        path = self.folder / "journal"
        *lines, _half_written = (path.read_text() if path.exists() else "").split("\n")
        return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]
