"""Hands a leaving process's jobs back, but only once none of its handlers can run.

A thread cannot be stopped, and a job handed back under a live handler would run beside its own
retry. So a process with handlers left replaces itself with this module, which ends every thread.
"""

import contextlib
import json
import logging
import os
import signal
import sys
from typing import NamedTuple, NoReturn

from redis import RedisError

from ..connect import run_script, sync_client
from ..text import describe, log_to_stderr

log = logging.getLogger("stalldog")

_VARIABLE = "STALLDOG_HAND_BACK"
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
        environment = {**os.environ, _VARIABLE: json.dumps([exit_code, *self])}
        with contextlib.suppress(OSError):  # Then the lease runs out, and the jobs are rescued.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
            os.execve(sys.executable, [sys.executable, "-m", __name__], environment)
        os._exit(exit_code)


if __name__ == "__main__":
    log_to_stderr()
    code, *fields = json.loads(os.environ[_VARIABLE])
    HandBack(*fields).run()
    sys.exit(code)
