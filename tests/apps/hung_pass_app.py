"""The drill app with a recovery pass that never ends."""

import time

from drill_app import app

from stalldog_worker.rescue.claims import Claims

assert Claims.rescue
Claims.rescue = lambda *_: time.sleep(3600)

__all__ = ["app"]
