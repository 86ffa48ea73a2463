"""The app may fork at any moment, and our threads have steps that a fork must not cut in two.

A child forked during an import waits for that module's lock for ever. One forked during a `Popen`
keeps the pipe that `Popen` reads to its end, so that our thread waits for as long as it lives.
"""

import os
import threading

no_fork = threading.RLock()
"""While it is held, `os.fork` waits. Hold it for short steps only, and never for the network."""

os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
)
