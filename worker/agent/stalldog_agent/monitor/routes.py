"""The three answers of a replica: `/health`, `/health/ready` and `/metrics`."""

from __future__ import annotations

from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING

import msgspec

from ..serve import Response
from ..threads import no_fork

if TYPE_CHECKING:
    from .monitor import Monitor


def routes(monitor: Monitor) -> dict[str, Callable[[], Response]]:
    def health() -> Response:
        document = monitor.health()
        return _verdict(document.local.ok, document)

    def ready() -> Response:
        document = monitor.health()
        phase, shared = document.replica.phase, document.shared
        refused = any(it.paused_reason == "queue_error" for it in document.local.consumers)
        is_ready = phase == "running" and shared.ok and not refused
        body = {"ready": is_ready, "phase": phase, "dependencies": shared.dependencies}
        return _verdict(is_ready, body)

    def metrics() -> Response:
        with no_fork:
            from .metrics import render  # Not on the way to the first job.

        return render(monitor.health())

    return {"/health": health, "/health/ready": ready, "/metrics": metrics}


def _verdict(ok: bool, body: object) -> Response:
    status = HTTPStatus.OK if ok else HTTPStatus.SERVICE_UNAVAILABLE
    return Response(status, msgspec.json.encode(body))
