"""Tasks that do as their job says. Each takes one piece of code."""

import os
import socket
from pathlib import Path


def run(code):
    if Path(f"broken-{os.environ['REPLICA_ID']}").exists():
        raise OSError("the disk is read-only")
    exec(compile(code, "job.py", "exec"), {})


def export(code):
    exec(code, {})


def audit_trail(code):
    near, far = socket.socketpair()
    with near, far:
        if code == "hang":
            near.recv(1)  # The line that an alert must name.
