"""Keeps a process that runs for months small. Most of its memory is imported code."""

import ctypes
import gc
import sys
import threading
import time
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

_C_LIBRARY = ctypes.CDLL(None)
_M_ARENA_MAX = -8
_OBJECTS_A_ROUND = 1000
_OBJECTS_A_REPLICA = 20
_TIDY_EVERY_S = 60.0


def put_off_unused_imports() -> None:
    """Libraries load these beside what we use of them, at 8 MiB. Call it before they are loaded."""
    # httpx tries to import its command line, with Click, Rich and Pygments, and does without.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    _put_off("redis.asyncio")
    # requests needs it only to guess a text's encoding, but checks its version at once.
    if guesser := _put_off("charset_normalizer"):
        vars(guesser)["__version__"] = import_module("charset_normalizer.version").__version__


def _put_off(name: str) -> ModuleType | None:
    """The package's `__init__` runs when one of its names is first asked for.

    `importlib.util.LazyLoader` would run it at the first `import` statement that names the package.
    """
    parent = name.rpartition(".")[0]
    within = find_spec(parent) if parent else None
    spec = PathFinder.find_spec(name, within.submodule_search_locations if within else None)
    if name in sys.modules or not (spec and (loader := spec.loader)):
        return None
    sys.modules[name] = package = module_from_spec(spec)
    lock, begun = threading.RLock(), False

    def load(attribute: str) -> object:
        nonlocal begun
        with lock:  # Another thread waits for the whole package. This one may come here again.
            if not begun:
                begun = True
                loader.exec_module(package)
        return object.__getattribute__(package, attribute)

    vars(package)["__getattr__"] = load
    return package


class Heap:
    """Make it before a thread starts."""

    def __init__(self) -> None:
        self._tidied_at = time.monotonic()
        # glibc gives threads heaps of their own, each of which keeps the most that it has held.
        _call_glibc("mallopt", _M_ARENA_MAX, 1)

    def after_round(self, replicas: int) -> None:
        # A round's short-lived objects should start no collection, nor should garbage pile up.
        gc.set_threshold(_OBJECTS_A_ROUND + _OBJECTS_A_REPLICA * replicas)
        # Python makes a full collection only once the old objects have grown by a quarter.
        # With no partial one since the last, as when all is well, there is next to nothing to find.
        if time.monotonic() - self._tidied_at > _TIDY_EVERY_S and any(gc.get_count()[1:]):
            self._tidied_at = time.monotonic()
            gc.collect()
            _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    """Other C libraries may lack it, and give memory back without being asked."""
    if function := getattr(_C_LIBRARY, name, None):
        function(*arguments)
