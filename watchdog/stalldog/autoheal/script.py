"""autoheal's post-restart script."""

import math
import subprocess
import threading

from .. import log
from ..decide.facts import Replica


def run_post_restart_script(script: str, replica: Replica, stop_s: float) -> None:
    """In the background. The shell splits the script into words, and reads nothing else as code."""
    arguments = [f"/{replica.name}", replica.key[:12], "running", str(math.ceil(stop_s))]

    def run() -> None:
        command = ["sh", "-c", 'script=$1; shift; $script "$@"', "sh", script, *arguments]
        if code := subprocess.call(command, stdin=subprocess.DEVNULL):
            log.warning("POST_RESTART_SCRIPT ended with exit code %d", code)

    threading.Thread(target=run, daemon=True).start()
