"""Lives in anybody's worker process: its health report, and its way out. Standard library only.

`celery`, `rq`, `bullmq` and `loop` each have a `watch`. The names here load on first use, so that
the health-check command and the helper process start in milliseconds.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .monitor.meter import Meter as Meter
    from .monitor.monitor import Monitor as Monitor
    from .values import ConfigError as ConfigError

_HOMES = {"ConfigError": ".values", "Meter": ".monitor.meter", "Monitor": ".monitor.monitor"}
__all__ = ["ConfigError", "Meter", "Monitor"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
