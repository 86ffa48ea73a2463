"""A hybrid app: concurrent and sequential lanes, callbacks and, on request, a schedule."""

import asyncio
import json
import os
import time
from pathlib import Path

from stalldog_worker import App, Keep


def note(event, job, **more):
    entry = {"event": event, "job": job.id, "attempt": job.attempt, "queue": job.queue}
    entry |= {"data": job.data, "replica": os.environ["REPLICA_ID"], "pid": os.getpid()}
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(json.dumps(entry | {"at": time.monotonic(), **more}) + "\n")


async def work(job):
    """Waits for its time and its file, fails its first `failures` attempts, and returns."""
    note("start", job)
    try:
        await asyncio.sleep(job.data.get("s", 0))
        while not Path(job.data.get("until", ".")).exists():
            await asyncio.sleep(0.05)
    except asyncio.CancelledError:
        note("cancelled", job)
        raise
    if job.attempt <= job.data.get("failures", 0) or Path(job.data.get("unless", "-")).exists():
        note("raise", job)
        raise ValueError("not yet")
    note("end", job)
    return job.data.get("result")


def poll(job):
    note("start", job)
    while not job.cancelled or job.data.get("deaf"):
        time.sleep(0.05)
    note("cancelled", job)


def succeeded(job):
    note("on_success", job)


def failed(job):
    note("on_failure", job)


def cancelled(job):
    note("on_cancel", job)


def tick(job):
    note("tick", job, clock=time.time())


def build(**options):
    app = App(concurrency=2, **options)
    app.task(queue="store", name="save")(work)
    app.task(queue="store")(poll)
    app.task(queue="ledger", lane="sequential", name="post", attempts=5, backoff="10ms")(work)
    callbacks = {"on_success": succeeded, "on_failure": failed, "on_cancel": cancelled}
    app.task(queue="store", name="watched", **callbacks)(work)
    app.task(name="anywhere")(work)
    return app


app = build()
with_defaults = build(attempts=2, backoff=0, timeout=1, on_success=succeeded, on_failure=failed)
forgetful = build(keep_completed=Keep(age=None, count=3), keep_failed=Keep(age="1s", count=None))

periodic = App()
periodic.queue("chores")
if schedule := json.loads(os.environ.get("SCHEDULE", "{}")):
    periodic.task(queue="chores", **schedule)(tick)
else:
    periodic.task(queue="chores")(tick)
