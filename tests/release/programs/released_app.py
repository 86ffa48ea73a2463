"""An app that gives every option of the release. SIGUSR1 parks it, as does the job `park`."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import stalldog_worker
from stalldog_example import parking
from stalldog_worker import App, Foreground, Job, Keep

print("loaded", Path(stalldog_worker.__file__).resolve(), file=sys.stderr, flush=True)
parking.install()

app = App(
    concurrency=4,
    prefix="bull",
    timeout="1h",
    attempts=1,
    backoff="1s",
    on_success=None,
    on_failure=None,
    on_cancel=None,
    max_payload=4096,
    keep_completed=Keep(age="1d", count=1000),
    keep_failed=Keep(age=None, count=None),
    patience="10s",
    foreground=Foreground(pool=6, threshold=4, level=2),
)
app.queue("ledger", lane="sequential")
app.queue("other", concurrency=2)


@app.task(queue="store")
def echo(job: Job):
    return {name: getattr(job, name) for name in ("id", "name", "queue", "data", "cancelled")}


@app.task(queue="store", name="moved", on_success=None, on_failure=None, on_cancel=None)
async def say_queue(job: Job):
    return job.queue


@app.task(queue="store", lane="concurrent", attempts=1, backoff=0, on_interrupt="fail")
async def fail(job: Job):
    raise ValueError(f"attempt {job.attempt}")


@app.task(queue="store", timeout="1h", on_interrupt="retry")
async def hold(job: Job):
    """Never ends in the replica that the job names."""
    if job.data["in"] == os.environ["REPLICA_ID"]:
        await asyncio.Event().wait()
    return os.environ["REPLICA_ID"]


@app.task(queue="store")
async def park(job: Job):
    signal.raise_signal(signal.SIGUSR1)


if os.environ.get("SCHEDULES"):
    app.task(queue="chores", name="sweep", every="200ms", catch_up="1h")(echo)
    app.task(queue="chores", name="yearly", cron="0 0 1 1 *", timezone="Europe/Berlin")(echo)
