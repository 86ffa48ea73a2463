"""The drill app with a recovery pass that never ends."""

import time

from drill_app import app

from stalldog_agent.monitor.heartbeat import Heartbeat

Heartbeat.run_once = lambda *_: time.sleep(3600)

__all__ = ["app"]
