"""What Python runs at its start, once `watchdog agent` has put this file on PYTHONPATH.

Every Python process of the container runs it, of whatever version, and compiles it too if its
folder is read-only. So it does little until a queue library is imported: the rest is in `marks.py`.
"""

import os
import sys

_MODULES = {"bullmq.worker", "celery.worker.worker", "dramatiq.worker", "rq.worker"}
_HERE = os.path.dirname(os.path.abspath(__file__))
try:
    with open(f"/proc/self/task/{os.getpid()}/children", "rb", 0) as _pids:
        _ORIGIN = os.getcwd(), _pids.read()
except OSError:
    _ORIGIN = "", b""


def _marks(function: str, *arguments: object) -> object:
    try:
        marks = __import__("_stalldog_marks")
    except Exception as error:
        _MODULES.clear()
        try:  # noqa: SIM105
            os.write(2, f"stalldog: no worker is watched: {error!r}\n".encode())
        except (OSError, ValueError):
            pass
        return None
    return getattr(marks, function)(*arguments, _ORIGIN)


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        return _marks("find_spec", name, path, target) if name in _MODULES else None


if __name__ == "sitecustomize":
    # Last, so that an app which has the agent installed uses its own copy, and there is only one.
    sys.path.append(os.path.dirname(_HERE) + "/releases/{release}/python")
    sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
    for _name in _MODULES & sys.modules.keys():
        _marks("mark", sys.modules[_name])

    # Python runs only the first `sitecustomize` on its path.
    _places = [it for it in enumerate(sys.path) if os.path.abspath(it[1]) == _HERE]
    for _place in reversed(_places):
        del sys.path[_place[0]]
    _own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _own)
        for _place in _places:
            sys.path.insert(*_place)
