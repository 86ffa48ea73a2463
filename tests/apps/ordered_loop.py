"""A hand-written loop for any Python. A line of code in the file `job` is its next job."""

import ctypes  # noqa: F401
import logging
import os
import time
from pathlib import Path

from stalldog_agent.loop import watch


def run(**options):
    logging.basicConfig(level=logging.INFO)
    with watch("store", fetch_every="0.2s", concurrency=2, **options) as loop:
        while loop.running:
            while Path(f"park-{os.getpid()}").exists():
                time.sleep(0.1)
            if Path("job").exists():
                code = Path("job").read_text()
                Path("job").unlink()
                with loop.job("7", "crunch"):
                    Path("begun").touch()
                    exec(code)
                Path("done").touch()
            loop.fetched()
            time.sleep(0.1)


if __name__ == "__main__":
    run(timeout=os.environ.get("TIMEOUT"))
