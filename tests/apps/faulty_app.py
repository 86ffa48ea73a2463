"""Jobs that hang or fail on request, for the job library. Each service has a queue of its name."""

import asyncio
import ctypes
import os
import socket
import sys
import time
from pathlib import Path

from stalldog_worker import App

QUEUE, REPLICA = os.environ.get("WATCHDOG_SERVICE", "store"), os.environ["REPLICA_ID"]
PEER = "127.0.0.1", int(os.environ.get("PEER_PORT", "0"))

time.sleep(float(os.environ.get("IMPORT_S", "0")))
app = App(concurrency=2)


class SlowToFree:
    """As a large app is. Python frees it last of all, when its other threads have ended."""

    def __del__(self, sleep=time.sleep, for_s=float(os.environ.get("TEARDOWN_S", "0"))):  # noqa: B008
        sleep(for_s)


sys.slow_to_free = SlowToFree()


def hangs(job):
    return job.data.get("hangs_in") == REPLICA


@app.task(queue=QUEUE)
def audit_trail(job):
    if hangs(job):
        with socket.create_connection(PEER) as connection:
            connection.recv(1)  # audit_trail stands here.


@app.task(queue=QUEUE)
async def notify(job):
    if hangs(job):
        reader, _writer = await asyncio.open_connection(*PEER)
        await reader.read(1)  # notify stands here.


@app.task(queue=QUEUE)
async def save(job):
    if job.data.get("bad") or Path(f"broken-{REPLICA}").exists():
        raise ConnectionError(f"the pool is closed to {job.data.get('card')}")
    await asyncio.sleep(job.data.get("s", 0))


@app.task(queue=QUEUE)
async def export(job):
    while not Path(job.data["until"]).exists():
        await asyncio.sleep(0.1)


@app.task(queue=QUEUE, timeout="1h")
def crunch(job):
    while not Path(job.data["until"]).exists():
        if job.data.get("holds_gil"):
            ctypes.PyDLL(None).sleep(3)
        time.sleep(0 if job.data.get("holds_gil") else 0.1)


@app.task(queue=QUEUE)
async def convert(job):
    while not Path(job.data["until"]).exists():
        time.sleep(0.1)  # convert stands here.


@app.task(queue=QUEUE, timeout="0.2s")
async def overrun(job):
    await asyncio.sleep(600)
