"""A process that serves requests and takes jobs. It holds as many open as the file `load` says."""

import asyncio
import contextlib
import sys
import time
from pathlib import Path

import httpx
from lanes_app import work

from stalldog_worker import App, Foreground

foreground = Foreground(pool=6)
app = App(concurrency=8, foreground=foreground)
app.task(queue="store", name="save")(work)


def load():
    return int(Path("load").read_text() or 0)


async def site(scope, receive, send):
    while int(scope["path"][1:]) < load():
        await asyncio.sleep(0.05)
    raise ValueError("a request that fails is over too")


async def serve_asgi():
    transport = httpx.ASGITransport(foreground.middleware(site), raise_app_exceptions=False)
    requests = {}
    async with app.running(), httpx.AsyncClient(transport=transport) as client:
        while not Path("quit").exists():
            for n in range(load()):
                if n not in requests or requests[n].done():
                    requests[n] = asyncio.create_task(client.get(f"http://site/{n}"))
            await asyncio.sleep(0.05)


def serve_plainly():
    with app.running():
        while not Path("quit").exists():
            with contextlib.ExitStack() as requests:
                for _ in range(count := load()):
                    requests.enter_context(foreground)
                while load() == count and not Path("quit").exists():
                    time.sleep(0.05)


if sys.argv[1] == "asgi":
    asyncio.run(serve_asgi())
else:
    serve_plainly()
time.sleep(2.5)  # Longer than a departure lets a process live.
print("the server's own shutdown ran")
