"""Keeps the app from forking in the middle of a step of ours."""

import logging  # noqa: F401  Its hook must come after ours, since our imports take its lock.
import os

from . import threads

no_fork = threads.reentrant_lock()
"""While it is held, `os.fork` waits. Hold it for short steps only, and never for the network.

A child forked during an import of ours would wait for that module's lock for ever.
"""

os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
)
