"""Marks the method by which a library starts a worker. The agent is loaded when that is called.

`sitecustomize` loads this by itself, as `_stalldog_marks`, and on a Python of whatever version.
"""

import contextlib
import os
import sys
from functools import partial, wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Origin = tuple[str, bytes]
    """The folder that the process began in, and its children then, as /proc lists them."""

_STARTS = {
    "bullmq": ("Worker", "run"),
    "celery": ("WorkController", "setup_instance"),
    "dramatiq": ("Worker", "start"),
    "rq": ("BaseWorker", "work"),
}
_finding: "set[str]" = set()


def find_spec(name: str, path: "Any", target: "Any", origin: "Origin") -> "Any":
    """Lets the other finders do the work, a tracer's among them."""
    if name in _finding:
        return None
    _finding.add(name)
    try:
        finders = [it for it in sys.meta_path if hasattr(it, "find_spec")]
        spec = next(filter(None, (it.find_spec(name, path, target) for it in finders)), None)
    finally:
        _finding.discard(name)
    if spec:
        _mark_once_loaded(name, spec.loader, origin)
    return spec


def mark(module: "Any", origin: "Origin") -> None:
    library = module.__name__.partition(".")[0]
    kind, name = _STARTS[library]

    def marked(worker: "Any", *arguments: "Any", **options: "Any") -> "Any":
        return _watching(library, worker, partial(start, worker), origin)(*arguments, **options)

    async def marked_async(worker: "Any", *arguments: "Any", **options: "Any") -> "Any":
        return await marked(worker, *arguments, **options)

    try:
        owner = getattr(module, kind)
        start = getattr(owner, name)
        setattr(owner, name, wraps(start)(marked_async if library == "bullmq" else marked))
    except Exception as error:
        _complain(library, error)


def _mark_once_loaded(name: str, loader: "Any", origin: "Origin") -> None:
    def exec_module(module: "Any") -> None:
        execute(module)
        if module.__name__ == name:  # One loader may serve a whole archive.
            mark(module, origin)

    try:
        execute, loader.exec_module = loader.exec_module, exec_module
    except AttributeError as error:
        _complain(name.partition(".")[0], error)


def _watching(library: str, worker: "Any", start: "Any", origin: "Origin") -> "Any":
    try:
        if _is_watched(library, worker):
            return start
        if sys.version_info < (3, 9):  # noqa: UP036
            raise RuntimeError("the agent needs Python 3.9 or later")
        from stalldog_agent.attach import watch

        return watch(library, worker, start, (origin[0], [*map(int, origin[1].split())]))
    except Exception as error:
        _complain(library, error)
        return start


def _is_watched(library: str, worker: "Any") -> bool:
    """By a call of the app's own, which may be to any release of the agent."""
    if library == "celery":
        return any(step.name == "stalldog.Report" for step in worker.app.steps["worker"])
    return "_stalldog" in vars(worker.broker if library == "dramatiq" else worker)


def _complain(library: str, error: Exception) -> None:
    why = " ".join(f"{type(error).__name__}: {error}".split())
    with contextlib.suppress(OSError, ValueError):
        os.write(2, f"stalldog: workers of {library} are not watched: {why}\n".encode())
