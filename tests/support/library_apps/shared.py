"""What the apps here share. None knows of the agent. Run as a script, each sends that many jobs."""

import ctypes
import os
import sys
import time
from pathlib import Path

QUEUE = os.environ["QUEUE"]
URL = os.environ["APP_BROKER"]
SENTINELS = [("127.0.0.1", int(port)) for port in os.environ.get("SENTINELS", "").split()]
HOLD = os.environ.get("HOLD")


def to_send():
    return range(int(sys.argv[1]))


def job():
    """It runs for as long as the file `hold` exists."""
    if HOLD == "gil" and not Path(f"{QUEUE}.held").exists():
        Path(f"{QUEUE}.held").touch()
        ctypes.PyDLL(None).sleep(7)
    while Path("hold").exists():
        if HOLD == "hub":  # As in a database driver that knows nothing of gevent.
            ctypes.CDLL(None).usleep(100_000)
        else:
            time.sleep(0.1)
    with open(f"{QUEUE}.done", "a") as done:
        done.write(".")


def redis_client(redis):
    if not SENTINELS:
        return redis.Redis.from_url(URL)
    sentinels = redis.Sentinel(SENTINELS, sentinel_kwargs={"password": "sentinel"})
    return sentinels.master_for("main", password="secret", db=1)
