"""Keeps the latest word on one dependency, checked from a thread of its own."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import log, threads
from ..clients.outages import LoginRefused, ServerFull
from ..contract import Dependency
from ..helper.shared_memory import SharedMemory
from ..text import describe
from ..values import ConfigError
from .problems import Problems

if TYPE_CHECKING:
    from concurrent.futures import Future

TIMEOUT_S = 2.0
_HANGING_AFTER_S = TIMEOUT_S + 1


class Probe:
    """Calls `check` again and again. To raise, or to hang, is to say the dependency is down.

    A `ConfigError` says instead that the check cannot work, and the probe then counts as none.
    """

    def __init__(
        self,
        name: str,
        check: Callable[[], object],
        every_s: float,
        problems: Problems,
        check_afresh: Callable[[], object] | None = None,
    ) -> None:
        self.name = name
        self.misconfigured = False
        self.why_misconfigured = ""
        self._check = check
        self._check_afresh = check_afresh or check
        self._problems = problems
        self._has_worked = False
        self._every_s = every_s
        self._result: Dependency | None = None
        self._checking_since: float | None = None
        self._down_at = -math.inf
        self._wanted = threads.Signal()
        self._waiting: deque[Future[None]] = deque()

    def start(self, memory: SharedMemory) -> None:
        self._memory = memory
        threads.repeat(f"stalldog-{self.name}", self._turn, self._rest)

    def set_pace(self, every_s: float) -> None:
        """A quicker one begins at once."""
        self._every_s, before_s = every_s, self._every_s
        if every_s < before_s:
            self._wanted.send()

    @property
    def ok(self) -> bool:
        return self.misconfigured or (
            self._result is not None and self._result.ok and not self._hanging()
        )

    @property
    def refusing(self) -> bool:
        return self._result is not None and self._result.refusing and not self._hanging()

    def excuses(self, moment: float) -> bool:
        """Is it down, or has it been at any time after `moment` on the monotonic clock?"""
        return not self.ok or self._down_at >= moment

    def check_soon(self) -> Future[None]:
        """Resolves when a check that starts after this call has ended."""
        from concurrent.futures import Future

        check: Future[None] = Future()
        self._waiting.append(check)
        self._wanted.send()
        return check

    def read(self) -> Dependency | None:
        """None until the first check ends, and while it is misconfigured."""
        if self._hanging():
            return Dependency(ok=False, error="the check hangs", last_down_age_s=0.0)
        result, down_at = self._result, self._down_at
        if result is None or not result.ok or down_at == -math.inf:
            return result
        age_s = round(time.monotonic() - down_at, 3)
        return replace(result, last_down_age_s=age_s)

    def _hanging(self) -> bool:
        since = self._checking_since
        if since is None:
            return False
        return time.monotonic() - max(since, self._memory.last_starved_at()) > _HANGING_AFTER_S

    def _turn(self) -> None:
        self._wanted.wait(0)
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        self._check_once(self._check_afresh if waiting else self._check)
        for check in waiting:
            if check.set_running_or_notify_cancel():
                check.set_result(None)

    def _rest(self) -> None:
        self._wanted.wait(self._every_s)

    def _check_once(self, check: Callable[[], object]) -> None:
        was_down = self._result is not None and not self._result.ok
        self._checking_since = started = time.monotonic()
        task, result = f"the probe of {self.name}", None
        try:
            check()
        except Exception as error:
            if "Timeout" in type(error).__name__ and self._memory.last_starved_at() >= started:
                self._checking_since = None  # The time went in waiting for the GIL.
                return
            # A login that has worked is not ours to blame: the server has changed.
            changed = isinstance(error, LoginRefused) and self._has_worked
            if isinstance(error, ConfigError) and not changed:
                self.why_misconfigured = describe(error)
                self._problems.report(task, error)
            else:
                refusing, text = changed or isinstance(error, ServerFull), describe(error)
                result = Dependency(ok=False, error=text, last_down_age_s=0.0, refusing=refusing)
                if not was_down:
                    log.warning("%s is down: %s", self.name, text)
        else:
            result = Dependency(ok=True, latency_ms=round((time.monotonic() - started) * 1000, 1))
            self._has_worked = True
            self._problems.clear(task)
            if was_down:
                log.info("%s is back", self.name)
        if was_down or (result and not result.ok) or (self._result and self._hanging()):
            self._down_at = time.monotonic()
        self._result, self.misconfigured = result, result is None
        self._checking_since = None
