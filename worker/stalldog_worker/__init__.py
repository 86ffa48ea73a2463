"""Our own job library on BullMQ. Its health report and its way out are those of `stalldog_agent`.

Names load on first use, so that a program which only enqueues pays for no worker.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stalldog_agent.monitor.meter import Meter as Meter
    from stalldog_agent.monitor.monitor import Monitor as Monitor
    from stalldog_agent.values import ConfigError as ConfigError

    from .app import App as App
    from .jobs.client import JobInfo as JobInfo
    from .jobs.client import JobRef as JobRef
    from .jobs.foreground import Foreground as Foreground
    from .jobs.task import Job as Job
    from .jobs.task import Keep as Keep

_HOMES = {
    "App": ".app",
    "ConfigError": "stalldog_agent",
    "Foreground": ".jobs.foreground",
    "Job": ".jobs.task",
    "JobInfo": ".jobs.client",
    "JobRef": ".jobs.client",
    "Keep": ".jobs.task",
    "Meter": "stalldog_agent",
    "Monitor": "stalldog_agent",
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
