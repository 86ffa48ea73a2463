"""What Python runs at its start, once `watchdog agent` has put this file on PYTHONPATH.

Every Python process of the container runs it, of whatever version. So it imports nothing, and only
marks the method by which each library starts a worker. The agent is loaded when that is called.
"""

# ruff: noqa: UP037 (Python 3.6 has no postponed annotations)

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RELEASE = "{release}"
_STARTS = {
    "bullmq.worker": ("bullmq", "Worker", "run"),
    "celery.worker.worker": ("celery", "WorkController", "setup_instance"),
    "dramatiq.worker": ("dramatiq", "Worker", "start"),
    "rq.worker": ("rq", "BaseWorker", "work"),
}
_HERE = os.path.dirname(os.path.abspath(__file__))


def _origin() -> "tuple[str, list[int]]":
    """The folder and the children that the process began with."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb", buffering=0) as pids:
            return os.getcwd(), [int(pid) for pid in pids.read().split()]
    except OSError:
        return "", []


_ORIGIN = _origin()


def _complain(library: str, error: Exception) -> None:
    why = " ".join(f"{type(error).__name__}: {error}".split())
    try:  # noqa: SIM105
        os.write(2, f"stalldog: workers of {library} are not watched: {why}\n".encode())
    except (OSError, ValueError):
        pass


def _is_watched(library: str, worker: "Any") -> bool:
    """By a call of the app's own, which may be to any release of the agent."""
    if library == "celery":
        return any(step.name == "stalldog.Report" for step in worker.app.steps["worker"])
    return "_stalldog" in vars(worker.broker if library == "dramatiq" else worker)


def _watching(library: str, worker: "Any", start: "Any") -> "Any":
    try:
        if _is_watched(library, worker):
            return start
        if sys.version_info < (3, 9):  # noqa: UP036
            raise RuntimeError("the agent needs Python 3.9 or later")
        from stalldog_agent.attach import watch

        return watch(library, worker, start, _ORIGIN)
    except Exception as error:
        _complain(library, error)
        return start


def _mark(module: "Any") -> None:
    from functools import partial, wraps

    library, kind, name = _STARTS[module.__name__]

    def marked(worker: "Any", *arguments: "Any", **options: "Any") -> "Any":
        return _watching(library, worker, partial(start, worker))(*arguments, **options)

    async def marked_async(worker: "Any", *arguments: "Any", **options: "Any") -> "Any":
        return await marked(worker, *arguments, **options)

    try:
        owner = getattr(module, kind)
        start = getattr(owner, name)
        setattr(owner, name, wraps(start)(marked_async if library == "bullmq" else marked))
    except Exception as error:
        _complain(library, error)


class _Finder:
    """Lets the other finders do the work, a tracer's among them."""

    def __init__(self) -> None:
        self._finding: "set[str]" = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _STARTS or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = [it for it in sys.meta_path if hasattr(it, "find_spec")]
            spec = next(filter(None, (it.find_spec(name, path, target) for it in finders)), None)
        finally:
            self._finding.discard(name)
        if spec:
            self._mark_once_loaded(name, spec.loader)
        return spec

    def _mark_once_loaded(self, name: str, loader: "Any") -> None:
        def exec_module(module: "Any") -> None:
            execute(module)
            if module.__name__ == name:  # One loader may serve a whole archive.
                _mark(module)

        try:
            execute, loader.exec_module = loader.exec_module, exec_module
        except AttributeError as error:
            _complain(_STARTS[name][0], error)


def _run_the_next_one() -> None:
    """Python runs only the first `sitecustomize` on its path."""
    places = [(n, it) for n, it in enumerate(sys.path) if os.path.abspath(it) == _HERE]
    sys.path[:] = [it for it in sys.path if os.path.abspath(it) != _HERE]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)
        for place in places:
            sys.path.insert(*place)


if __name__ == "sitecustomize":
    # Last, so that an app which has the agent installed uses its own copy, and there is only one.
    sys.path.append(os.path.join(os.path.dirname(_HERE), "releases", _RELEASE, "python"))
    sys.meta_path.insert(0, _Finder())
    for _name in _STARTS.keys() & sys.modules.keys():
        _mark(sys.modules[_name])
    _run_the_next_one()
