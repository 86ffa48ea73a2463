"""What runs inside a replica: a BullMQ worker, its health report and its way out.

Names load on first use, so that the health-check command starts in milliseconds and an app pays
only for the queue library that it uses.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .app import App as App
    from .health.meter import Meter as Meter
    from .health.monitor import Monitor as Monitor
    from .jobs.client import JobInfo as JobInfo
    from .jobs.client import JobRef as JobRef
    from .jobs.foreground import Foreground as Foreground
    from .jobs.task import Job as Job
    from .jobs.task import Keep as Keep
    from .values import ConfigError as ConfigError

_HOMES = {
    "App": ".app",
    "ConfigError": ".values",
    "Foreground": ".jobs.foreground",
    "Job": ".jobs.task",
    "JobInfo": ".jobs.client",
    "JobRef": ".jobs.client",
    "Keep": ".jobs.task",
    "Meter": ".health.meter",
    "Monitor": ".health.monitor",
}
__all__ = [
    "App",
    "ConfigError",
    "Foreground",
    "Job",
    "JobInfo",
    "JobRef",
    "Keep",
    "Meter",
    "Monitor",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
