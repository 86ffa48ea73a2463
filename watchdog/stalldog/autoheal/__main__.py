"""The image's `autoheal` command."""

import os
import sys

from ..cli import main

os.environ["AUTOHEAL_CONTAINER_LABEL"] = os.environ.get("AUTOHEAL_CONTAINER_LABEL") or "autoheal"
sys.argv[1:1] = ["run"]
main()
