"""Watches a worker whose app has not asked for that. `sitecustomize` calls it as one starts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from ..adapter.start_up import be_guest
from ..monitor.successor import Origin

Start = Callable[..., object]


def watch(library: str, worker: Any, start: Start, origin: tuple[str, list[int]]) -> Start:
    """Returns what to call in place of `start`, the library's own method."""
    if library == "bullmq" and worker.processor is None:  # The app drives the loop itself.
        return start
    be_guest()
    Origin.folder, Origin.children = origin[0], frozenset(origin[1])
    owner = {"celery": "app", "dramatiq": "broker"}.get(library)
    import_module(f"..{library}", __name__).watch(getattr(worker, owner) if owner else worker)
    return partial(vars(worker)["_stalldog"].work, start) if owner is None else start
