"""Hands a leaving process's jobs back, but only once none of its handlers can run.

A thread cannot be stopped, and a job handed back under a live handler would run beside its own
retry. So a process with handlers left replaces itself with this module, which ends every thread.
"""

import json
import os
import signal
import sys
from functools import partial
from typing import NamedTuple, NoReturn

from redis import RedisError

from stalldog_agent import log
from stalldog_agent.clients.connect import Scripts, run_script, sync_client
from stalldog_agent.helper.shared_memory import anonymous_file
from stalldog_agent.text import describe, log_to_stderr

_TIMEOUT_S = 1.0


class HandBack(NamedTuple):
    redis_url: str
    keys: list[str]
    arguments: list[str]

    def run(self, run: Scripts) -> None:
        try:
            jobs = run("leave", self.keys, *self.arguments)
        except RedisError as error:
            log.warning("could not sign off; any jobs held will be rescued: %s", describe(error))
            return
        if jobs:
            log.info("handed back: %s", " ".join(jobs))

    def run_without_threads(self, exit_code: int) -> NoReturn:
        log.flush_all()
        try:
            # A variable or an argument holds only 128 KiB.
            with open(anonymous_file(), "w+") as file:
                json.dump([exit_code, *self], file)
                file.seek(0)
                os.dup2(file.fileno(), 0)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
            os.execv(sys.executable, [sys.executable, "-m", __name__])
        except Exception as error:
            log.error("could not hand back its jobs; they will be rescued: %s", describe(error))
            log.flush()
        os._exit(exit_code)


if __name__ == "__main__":
    log_to_stderr()
    code, *fields = json.load(sys.stdin)
    hand_back = HandBack(*fields)
    hand_back.run(partial(run_script, sync_client(hand_back.redis_url, _TIMEOUT_S)))
    log.flush()
    os._exit(code)  # Python's own exit would wait for a line that nobody reads.
