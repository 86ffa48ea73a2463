"""Which ends of a Celery task are failures."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from celery import exceptions

from ..monitor.outcomes import Outcomes

UNKNOWN = "unknown"
"""The name of a task whose message gives none."""

_ON_PURPOSE = (
    exceptions.Ignore,
    exceptions.Terminated,
    exceptions.WorkerShutdown,
    exceptions.WorkerTerminate,
)


def note_result(outcomes: Outcomes, request: Any, result: Any) -> None:
    """`result` is what Celery's tracer has returned."""
    failed, value, took_s = result
    if failed:
        note_error(outcomes, request, value.exception, value.traceback)
    elif took_s is not None:  # Or it was skipped, as a copy of one that had finished.
        outcomes.finished(str(request.name), took_s)


def note_error(outcomes: Outcomes, request: Any, error: Any, traceback: str = "") -> None:
    if type(error).__name__ == "ExceptionWithTraceback":
        error = error.exc
    if isinstance(error, exceptions.Retry):
        error = error.exc or _error_being_handled(traceback)
    elif isinstance(error, exceptions.Reject):
        cause = error.reason if isinstance(error.reason, BaseException) else None
        error = cause if cause or error.requeue else error
    if error is None or isinstance(error, _ON_PURPOSE) or type(error).__name__ == "GreenletExit":
        return
    if not (request._already_revoked or request._already_cancelled):
        outcomes.failed(str(request.name), str(request.id), error, (request.args, request.kwargs))


def _error_being_handled(traceback: str) -> str | None:
    """Only as text does it cross from a pool's child. Frames are indented, and the error is not."""
    handled, chained, _ = traceback.rpartition("\nDuring handling of the above exception")
    lines = handled.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    return next((it for it in lines if not it.startswith(" ")), None) if chained else None


def note_refused_messages(outcomes: Outcomes, consumer: Any) -> None:
    """Those that Celery throws away before any pool sees them."""

    def wrap(method: str, place: int, describe: Callable[..., BaseException | str]) -> None:
        refuse = getattr(consumer, method)

        def refusing(*arguments: Any, **options: object) -> object:
            with contextlib.suppress(Exception):
                headers = arguments[place].headers or {}
                name, id = str(headers.get("task") or UNKNOWN), str(headers.get("id") or "")
                outcomes.failed(name, id, describe(arguments[-1]))
            return refuse(*arguments, **options)

        setattr(consumer, method, refusing)

    wrap("on_unknown_task", 1, lambda error: f"NotRegistered: {error}")
    wrap("on_invalid_task", 1, lambda error: error)
    wrap("on_decode_error", 0, lambda error: error)
    wrap("on_unknown_message", 1, lambda _: "InvalidTaskError: the message is not a task")
