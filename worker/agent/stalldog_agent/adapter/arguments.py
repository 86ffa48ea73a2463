"""Checks the arguments of `watch`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping

from ..values import ConfigError, Duration, as_duration, as_name, setting

Checks = Mapping[str, Callable[[], object]]


def as_checks(checks: Checks | None) -> Checks:
    for dependency, check in (checks or {}).items():
        setting("depends_on", as_name, dependency)
        if not callable(check) or inspect.iscoroutinefunction(check):
            raise ConfigError(f"depends_on: give {dependency} a plain function that raises if down")
    return dict(checks or {})


def seconds(name: str, value: Duration | None) -> float | None:
    return None if value is None else setting(name, as_duration, value)
