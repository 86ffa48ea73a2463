"""The answers of a replica: `/health` and the routes under it, `/metrics` and `/stacks`."""

from __future__ import annotations

import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from ..serve import NOT_FOUND, Request, Response
from .metrics import CONTENT_TYPE, render
from .surroundings import Surroundings

Document = dict[str, Any]
"""The health contract, as JSON gives it."""


def answer(
    read: Callable[[], Document | None],
    read_stacks: Callable[[], bytes],
    surroundings: Surroundings,
    request: Request,
) -> Response | None:
    if request.path == "/stacks":
        return Response(HTTPStatus.OK, read_stacks())
    if not (route := _ROUTES.get(request.path)):
        return NOT_FOUND
    document = read()
    return route(surroundings.add_to(document)) if document else None


def _health(document: Document) -> Response:
    return _verdict(document["local"]["ok"], document)


def _live(document: Document) -> Response:
    """A stall is the watchdog's to heal. Only a process that cannot answer fails this check."""
    return _verdict(True, {"live": True, "phase": document["replica"]["phase"]})


def _ready(document: Document) -> Response:
    phase, shared = document["replica"]["phase"], document["shared"]
    refused = any(it["paused_reason"] == "queue_error" for it in document["local"]["consumers"])
    ready = phase == "running" and shared["ok"] and not refused
    return _verdict(ready, {"ready": ready, "phase": phase, "dependencies": shared["dependencies"]})


def _metrics(document: Document) -> Response:
    return Response(HTTPStatus.OK, render(document).encode(errors="replace"), CONTENT_TYPE)


def _verdict(ok: bool, body: object) -> Response:
    status = HTTPStatus.OK if ok else HTTPStatus.SERVICE_UNAVAILABLE
    return Response(status, json.dumps(body, separators=(",", ":")).encode())


_ROUTES = {"/health": _health, "/health/live": _live, "/health/ready": _ready, "/metrics": _metrics}
