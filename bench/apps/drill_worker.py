"""The worker of the drills, the same under every healer. Its log says what each process did."""

import asyncio
import os
import secrets
import time
from pathlib import Path

from stalldog_example import parking
from stalldog_worker import App, Job

BOOT = secrets.token_hex(4)
JOB_S = float(os.environ["JOB_S"])
app = App(concurrency=10)


def note(event: str, job_id: str = "-") -> None:
    os.write(1, f"bench {event} {BOOT} {job_id} {time.time()}\n".encode())


@app.task(queue="store", timeout="60s", attempts=5)
async def save(job: Job) -> None:
    note("took", job.id)
    await asyncio.sleep(JOB_S)
    note("worked", job.id)


parking.install()
if Path("/tmp/incurable").exists():
    parking.parked_queues.add("*")
note("booted")
