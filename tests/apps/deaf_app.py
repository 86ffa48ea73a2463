"""The drill app with a SIGTERM handler that never gets anywhere."""

from drill_app import app

from stalldog_worker import Monitor

Monitor.leave = lambda *_: None

__all__ = ["app"]
