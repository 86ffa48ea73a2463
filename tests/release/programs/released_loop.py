"""A polling loop under the adapter. SIGUSR1 parks it."""

import signal
import threading
import time
from pathlib import Path

import stalldog_worker
from stalldog_worker.adapters.loop import watch

print("loaded", Path(stalldog_worker.__file__).resolve(), flush=True)
parked = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: parked.set())

checks = {"api": lambda: None}
with watch("store", fetch_every="0.5s", concurrency=2, timeout="1h", depends_on=checks) as loop:
    signal.signal(signal.SIGTERM, lambda *_: loop.stop())
    loop.pause("0.1s", "rate_limit")
    with loop.job("1", "first"):
        pass
    while loop.running:
        if not parked.is_set():
            loop.fetched()
        time.sleep(0.1)
