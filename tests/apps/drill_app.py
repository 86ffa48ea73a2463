"""The example app, where there is a database, plus handlers that misbehave on request."""

import asyncio
import contextlib
import ctypes
import fcntl
import functools
import json
import logging
import multiprocessing
import os
import re
import signal
import sys
import time
from pathlib import Path

from stalldog_example import parking
from stalldog_worker import App

if os.environ.get("DATABASE_URL"):
    from stalldog_example.app import app
else:
    app = App(concurrency=int(os.environ.get("CONCURRENCY", "10")))
    parking.install()

JOURNAL = Path(os.environ.get("JOURNAL", "/dev/stderr"))

# SIGUSR1 parks every queue. These park one, or every process from its start.
signal.signal(signal.SIGWINCH, lambda *_: parking.parked_queues.add("store"))
if Path("born-parked").exists():
    parking.parked_queues.add("*")


def note(event, job):
    entry = {"event": event, "job": job.id, "attempt": job.attempt, "at": time.monotonic()}
    entry |= {"replica": os.environ.get("REPLICA_ID"), "pid": os.getpid()}
    with JOURNAL.open("a") as journal:
        journal.write(json.dumps(entry) + "\n")


def released(job):
    """A job waits for its time, and for the file that it names to appear."""
    return Path(job.data.get("until", ".")).exists()


async def wait(job):
    note("start", job)
    try:
        await asyncio.sleep(job.data.get("s", 0))
        while not released(job):
            await asyncio.sleep(0.05)
    except asyncio.CancelledError:
        note("cancelled", job)
        raise
    note("end", job)
    return job.data.get("result")


app.task(queue="store")(wait)
app.task(queue="other")(wait)
app.task(queue="store", name="wait_briefly", timeout="0.3s", attempts=2, backoff=0)(wait)
app.task(queue="store", name="wait_with_timeout", timeout="1h")(wait)
app.task(queue="store", name="wait_once", on_interrupt="fail")(wait)


@app.task(queue="store")
def block(job):
    note("start", job)
    while not released(job):
        time.sleep(0.05)
    note("end", job)
    return job.data.get("result")


@app.task(queue="store", attempts=4, backoff="0.2s")
async def flaky(job):
    note("start", job)
    if job.attempt <= job.data["failures"]:
        raise ValueError(job.data.get("message", "not yet"))


@app.task(queue="store")
def misbehave(job):
    if job.data["how"] == "exit":
        raise SystemExit(3)
    return {"not JSON": {1, 2}}


class Unprintable(Exception):
    def __str__(self):
        return self.message


class Unlistable(dict):
    def items(self):
        raise Unprintable


@app.task(queue="store")
async def misbehave_async(job):
    async def tool():
        if job.data["how"] == "exit in a subtask":
            sys.exit(3)
        raise KeyboardInterrupt

    note("start", job)
    if job.data["how"] == "broken str":
        raise Unprintable
    if job.data["how"] == "broken result":
        return Unlistable(a=1)
    await asyncio.gather(tool())


@app.task(queue="store")
def sleep(job):
    note("start", job)
    time.sleep(job.data["s"])


@functools.cache
def go():
    async def look():
        while not Path("go").exists():
            await asyncio.sleep(0.05)

    return asyncio.create_task(look())


@app.task(queue="store")
async def wait_with_all(job):
    """Any number of them end in one turn of the loop."""
    note("start", job)
    await asyncio.shield(go())
    if job.data.get("fail"):
        raise ConnectionError("the server closed the connection")


@app.task(queue="store", timeout="0.3s", attempts=5)
async def hang(job):
    """Ignores cancellation. The kernel holds the file's lock until the process has really gone."""
    with open(f"job-{job.id}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("beside", job)
        earlier = JOURNAL.read_text().count('"hang"') if JOURNAL.exists() else 0
        note("hang", job)
        while earlier < job.data.get("times", 99):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(1)


@app.task(queue="store")
async def block_the_loop(job):
    note("start", job)
    time.sleep(job.data.get("s", 3600))


app.task(queue="store", name="block_the_loop_in_time", timeout="1h")(block_the_loop)


@app.task(queue="store")
def hold_the_gil(job):
    note("start", job)
    if job.data.get("s"):
        for _ in range(job.data.get("times", 1)):
            ctypes.PyDLL(None).sleep(job.data["s"])
    else:
        re.match(r"(a+)+$", "a" * 64 + "b")
    note("end", job)


app.task(queue="store", name="hold_the_gil_in_time", timeout="1h")(hold_the_gil)


@app.task(queue="store")
async def chatter(job):
    while True:
        logging.error("a line")


@app.task(queue="store")
def fork(job):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[3600])
    child.start()
    time.sleep(0.2)
    child.terminate()
    child.join()
    return child.exitcode


@app.task(queue="store", on_success="other/wait")
def scribble(job):
    job.data["now"] = {"not", "JSON"}


@app.task(queue="store")
async def die(job):
    note("die", job)
    await asyncio.sleep(0.3)
    os.kill(os.getpid(), signal.SIGKILL)
