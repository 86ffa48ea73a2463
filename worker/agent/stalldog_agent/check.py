"""`stalldog-health [PATH]`: a container health check that exits 0 on HTTP 200, and otherwise 1.

It runs every few seconds for the life of the container, so it imports next to nothing.
"""

from __future__ import annotations

import os
import socket
import sys


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip(" '\"")


def main() -> int:
    path = sys.argv[1] if len(sys.argv) > 1 else "/health"
    host = _variable("WATCHDOG_HEALTH_HOST") or _variable("HEALTH_HOST") or "127.0.0.1"
    apps_port = _variable("HEALTH_PORT")
    usable = apps_port.isdecimal() and 0 < int(apps_port) < 65536
    port = _variable("WATCHDOG_HEALTH_PORT") or (apps_port if usable else "4002")
    if not path.startswith("/"):
        print("usage: stalldog-health [/health[/live | /ready]]  (asks WATCHDOG_HEALTH_PORT, 4002)")
        return 0 if path in ("-h", "--help") else 1  # Docker reserves exit code 2.
    try:
        with socket.create_connection((host, int(port)), timeout=3) as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            answer = connection.makefile("rb").read(65536)
    except (OSError, ValueError, OverflowError) as error:
        print(f"no answer on {host}:{port}: {error}")
        return 1
    head, _, body = answer.partition(b"\r\n\r\n")
    print(body.decode(errors="replace"))
    return 0 if head.split()[1:2] == [b"200"] else 1
