"""Tells the app's code from the runtime's, a library's and ours, by its path alone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..stacks import Frame

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/]+)")
_NEVER_OWN = re.compile(
    r"^<|/stalldog_(agent|worker)/|/sitecustomize\.py$|/bin/[^/.]+$|\.(pyx|pxd|c)$"
)
_CALLS_HANDLERS = re.compile(
    r"/(celery/app/(trace|task|autoretry|base)|rq/job|dramatiq/(actor|generic|asyncio)"
    r"|bullmq/worker|stalldog_worker/jobs/attempt)\.py$"
)
_QUEUE_LIBRARIES = {"celery", "billiard", "kombu", "rq", "dramatiq", "bullmq", "redis"}
_WRAPPERS = {
    *("asgiref", "backoff", "ddtrace", "decorator.py", "django", "elasticapm", "eventlet"),
    *("flask", "gevent", "newrelic", "opentelemetry", "prometheus_client", "pydantic"),
    *("sentry_sdk", "stamina", "tenacity", "wrapt"),
}
"""Their decorators stand between a queue library and a handler."""

declared: set[str] = set()
"""The installed packages that are known to be the app."""


def declare(file: str) -> None:
    if package := _package(file):
        declared.add(package)


def is_library(file: str) -> bool:
    return bool(_package(file)) or _is_runtime(file)


def handler_packages(frames: Sequence[Frame]) -> set[str]:
    """An app may be installed like any library. Then it is what a queue library has called."""
    calls_a_handler = False
    for frame in reversed(frames):
        package = _package(frame.file)
        if _CALLS_HANDLERS.search(frame.file):
            calls_a_handler = True
        elif package in _QUEUE_LIBRARIES:
            calls_a_handler = False
        elif calls_a_handler and package not in _WRAPPERS and not _is_runtime(frame.file):
            return {package} if package else set()
    return set()


def mark(frames: Iterable[Frame], packages: set[str]) -> tuple[Frame, ...]:
    return tuple(replace(it, own=True) if _is_own(it.file, packages) else it for it in frames)


def _is_own(file: str, packages: set[str]) -> bool:
    package = _package(file)
    return not _is_runtime(file) and (not package or package in packages or package in declared)


def _is_runtime(file: str) -> bool:
    standard = file.startswith(_STANDARD_LIBRARY) and not _package(file)
    return standard or bool(_NEVER_OWN.search(file))


def _package(file: str) -> str | None:
    found = _INSTALLED.match(file)
    return found[1] if found else None
