"""Stands in for a replica, and saves the variables that it was given in a file of its name."""

import json
import os
import signal
from pathlib import Path

name = os.environ["REPLICA_ID"]
ours = ("WATCHDOG_", "REDIS_URL", "DATABASE_URL", "HEALTH_PORT")
draft = Path(f"{name}.draft")
draft.write_text(json.dumps({key: it for key, it in os.environ.items() if key.startswith(ours)}))
draft.rename(f"{name}.json")
signal.pause()
