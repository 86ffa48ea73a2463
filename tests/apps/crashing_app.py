"""Ends in the way that the file `ending` names, at each start for as long as that is there."""

import os
import signal
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from stalldog_worker import App

ENDING = Path("ending").read_text().strip() if Path("ending").exists() else None

if ENDING == "import":
    time.sleep(0.5)  # As a real app's imports take.
    import a_package_that_the_image_lacks  # noqa: F401

app = App()


@app.task(queue="store")
def save(job):
    pass


def end_once_seen():
    url = f"http://127.0.0.1:{os.environ.get('HEALTH_PORT', 4002)}/health/ready"
    while True:
        time.sleep(0.2)
        with suppress(OSError), urllib.request.urlopen(url):
            break
    time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM) if ENDING == "orderly" else os._exit(139)


if ENDING:
    threading.Thread(target=end_once_seen, daemon=True).start()
