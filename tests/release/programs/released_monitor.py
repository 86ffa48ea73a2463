"""Does what the release says of `Monitor` and `Meter`, until SIGTERM."""

import signal
import time
from pathlib import Path

from stalldog_worker import Meter, Monitor


def drain():
    while not Path("drained").exists():
        time.sleep(0.05)
    monitor.departure.end()


def refuse():
    raise OSError("refused")


monitor = Monitor(drain=drain)
monitor.depends_on("api", lambda: None)
monitor.depends_on("search", refuse)
signal.signal(signal.SIGTERM, lambda *_: monitor.leave(exit_code=7))

busy = monitor.consumer("busy", concurrency=2, fetch_every_s=3600, needs=["api"])
assert isinstance(busy, Meter)
busy.pause("for a moment", for_s=3600)
busy.resume()
busy.fetched()
busy.job_ended(busy.job_taken("1"))
late = busy.job_taken("2", name="late", timeout_s=0.1)
monitor.consumer("resting", concurrency=1, fetch_every_s=1).pause("rate_limit")
monitor.consumer("busy", concurrency=1, fetch_every_s=None)

monitor.start()
assert monitor.health().replica.phase == "starting"
monitor.started = True
while not Path("drained").exists():
    time.sleep(0.05)
busy.job_ended(late)
time.sleep(3600)
