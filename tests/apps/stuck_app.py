"""Jobs that hang, each in its own way, for any Python. A job's name is its function's."""

import asyncio
import concurrent.futures
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from inspect import iscoroutinefunction

from stalldog_agent.loop import watch

PEER = "127.0.0.1", int(os.environ["PEER_PORT"])
loop = watch("store", fetch_every=None, concurrency=100)
pool = concurrent.futures.ThreadPoolExecutor(10)


def reads(secret="hunter2"):
    socket.create_connection(PEER).recv(1)


def reads_with_a_timeout():
    socket.create_connection(PEER, timeout=600).makefile().readline()


def sleeps():
    time.sleep(600)


def locks():
    lock = threading.Lock()
    lock.acquire(), lock.acquire()


def waits():
    threading.Event().wait()


def gets():
    queue.Queue().get()


def reads_a_pipe():
    os.read(os.pipe()[0], 1)


def runs_a_program():
    subprocess.Popen(["cat"], stdin=os.pipe()[0]).wait()


def submits():
    pool.submit(reads).result()


def runs_asyncio():
    asyncio.run(streams())


def recurses(depth=100):
    return recurses(depth - 1) if depth else time.sleep(600)


async def streams():
    reader, _writer = await asyncio.open_connection(*PEER)
    await reader.read(1)


async def naps():
    await asyncio.sleep(600)


async def awaits_a_future():
    await asyncio.Future()


async def nests():
    await asyncio.wait_for(asyncio.gather(asyncio.sleep(0), asyncio.shield(streams())), 600)


async def waits_for_tasks():
    await asyncio.wait([asyncio.ensure_future(naps())])


async def goes_to_a_thread():
    await asyncio.to_thread(locks)


async def generates():
    yield await asyncio.Event().wait()


async def iterates():
    async for _ in generates():
        pass


async def blocks():
    while not os.path.exists("block"):
        await asyncio.sleep(0.05)
    spins()


def spins():
    while True:
        pass


def run(job):
    with loop.job(job.__name__, job.__name__):
        job()


async def run_async(job):
    with loop.job(job.__name__, job.__name__):
        await job()


async def main(jobs):
    for job in jobs:
        if not iscoroutinefunction(job):
            threading.Thread(target=run, args=[job]).start()
    tasks = [asyncio.ensure_future(run_async(it)) for it in jobs if iscoroutinefunction(it)]
    loop.fetched()
    await asyncio.sleep(600, tasks)


asyncio.run(main([globals()[name] for name in sys.argv[1:]]))
