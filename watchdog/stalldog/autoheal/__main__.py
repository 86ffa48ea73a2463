"""The image's `autoheal` command: `watchdog run`, with the drop-in turned on."""

import os
import sys

os.environ["AUTOHEAL_CONTAINER_LABEL"] = os.environ.get("AUTOHEAL_CONTAINER_LABEL") or "autoheal"
os.execv(sys.executable, [sys.executable, "-m", "stalldog", "run", *sys.argv[1:]])
