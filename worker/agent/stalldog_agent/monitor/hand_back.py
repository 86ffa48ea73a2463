"""Hands a leaving process's jobs back, but only once none of its handlers can run.

A thread cannot be stopped, and a job handed back under a live handler would run beside its own
retry. So a process with handlers left replaces itself with this module, which ends every thread.
"""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
from typing import NamedTuple, NoReturn

from redis import RedisError

from ..clients.connect import run_script, sync_client
from ..text import describe, log_to_stderr

log = logging.getLogger("stalldog")

_TIMEOUT_S = 1.0


class HandBack(NamedTuple):
    redis_url: str
    keys: list[str]
    arguments: list[str]

    def run(self) -> None:
        try:
            client = sync_client(self.redis_url, _TIMEOUT_S)
            jobs = run_script(client, "leave", self.keys, *self.arguments)
        except RedisError as error:
            log.warning("could not sign off; any jobs held will be rescued: %s", describe(error))
            return
        if jobs:
            log.info("handed back: %s", " ".join(jobs))

    def run_without_threads(self, exit_code: int) -> NoReturn:
        try:
            # A variable or an argument holds only 128 KiB, and the file system may be read-only.
            with open(os.memfd_create("stalldog"), "w+") as file:
                json.dump([exit_code, *self], file)
                file.seek(0)
                os.dup2(file.fileno(), 0)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
            os.execv(sys.executable, [sys.executable, "-m", __name__])
        except Exception as error:
            log.error("could not hand back its jobs; they will be rescued: %s", describe(error))
        os._exit(exit_code)


if __name__ == "__main__":
    log_to_stderr()
    code, *fields = json.load(sys.stdin)
    HandBack(*fields).run()
    sys.exit(code)
