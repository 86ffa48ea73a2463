"""Starts the workers of `adapter_workers.py` and their like on Node, attached or not."""

import sys
from pathlib import Path
from typing import Any

from stalldog.cli.agent import write_agent
from support.net import reserve_port

from .common import ROOT

PYTHON = [sys.executable, "-P", ROOT / "bench/adapter_workers.py"]
BULLMQ_ON_NODE = ["node", ROOT / "bench/peers/bullmq.cjs"]
BULL = ["node", ROOT / "bench/peers/bull.cjs"]


def attaching(folder: Path) -> dict[str, str]:
    """Writes the agent there, and returns the variables that attach it."""
    write_agent(folder)
    # An installed agent would be preferred, and has bytecode that the written one may lack.
    (release,) = folder.glob("releases/*/python")
    return {
        "PYTHONPATH": f"{folder}/python:{release}",
        "NODE_OPTIONS": f"--require {folder}/node/attach.cjs",
    }


def start(stack: Any, name: str, command: list[Any], **variables: object) -> Any:
    """No bytecode is written, as in a folder that is mounted read-only."""
    defaults = {
        "REDIS_URL": stack.redis_server.url,
        "NODE_PATH": ROOT / "tests/node/node_modules",
        "PYTHONDONTWRITEBYTECODE": 1,
        "WATCHDOG_MODE": "self-exit",
        "WATCHDOG_HEALTH_HOST": "127.0.0.1",
        "WATCHDOG_HEALTH_PORT": reserve_port(),
    }
    return stack.start(name, command, **defaults | variables)
