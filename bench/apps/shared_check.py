"""The baseline's health check, which mixes in what all replicas share.

It fails if the process is silent, Redis or Postgres is down, or a job has waited WAIT_AGE_S.
"""

import json
import os
import socket
import sys

if __name__ == "__main__":
    with socket.create_connection(("127.0.0.1", 4002), timeout=3) as connection:
        connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        shared = json.loads(connection.makefile("rb").read().partition(b"\r\n\r\n")[2])["shared"]
    reachable = all(it["ok"] for it in shared["dependencies"].values())
    oldest_s = max((it["oldest_age_s"] or 0 for it in shared["wait_lists"]), default=0)
    sys.exit(0 if reachable and oldest_s < float(os.environ["WAIT_AGE_S"]) else 1)
