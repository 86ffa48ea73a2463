"""The side tasks of this process that fail. Each shows in the log once, and in `/health`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from .. import log
from ..clients.outages import is_redis_error, may_pass, sort_redis_error
from ..contract import Problem
from ..text import clean, describe
from ..values import ConfigError

if TYPE_CHECKING:
    import redis

_TRIES_TO_PASS = 3
_MOST_SHOWN = 20


class _Failing(NamedTuple):
    since: float
    tries: int
    error: str | None
    """None while it may be no more than one lost connection."""


class Problems:
    def __init__(self) -> None:
        self._failing: dict[str, _Failing] = {}

    @contextmanager
    def of(self, task: str) -> Iterator[None]:
        """Around one turn of a side task. An error ends that turn, and goes no further."""
        try:
            yield
        except Exception as error:
            self.report(task, error)
        else:
            self.clear(task)

    @contextmanager
    def of_step(self, task: str, client: redis.Redis) -> Iterator[None]:
        """Around one step of a Redis probe. Only trouble with the server ends the whole check."""
        try:
            yield
        except Exception as error:
            cause = sort_redis_error(error, client)
            if may_pass(error) or not isinstance(cause, ConfigError):
                raise cause from None
            self.report(task, error)
        else:
            self.clear(task)

    def report(self, task: str, error: Exception) -> None:
        since, tries, shown = self._failing.get(task) or (time.monotonic(), 0, None)
        patient = may_pass(error) and tries + 1 < _TRIES_TO_PASS
        self._failing[task] = _Failing(since, tries + 1, shown if patient else describe(error))
        if not (patient or shown):
            foreseen = isinstance(error, (OSError, ConfigError)) or is_redis_error(
                error, "RedisError"
            )
            log.error("%s fails: %s", task, describe(error), error=None if foreseen else error)

    def clear(self, task: str) -> None:
        if (failing := self._failing.pop(task, None)) and failing.error:
            log.info("%s no longer fails", task)

    def read(self) -> tuple[Problem, ...]:
        failing, now = self._failing.copy(), time.monotonic()
        return tuple(
            Problem(clean(task, 256), it.error, round(now - it.since, 3))
            for task, it in failing.items()
            if it.error
        )[:_MOST_SHOWN]
