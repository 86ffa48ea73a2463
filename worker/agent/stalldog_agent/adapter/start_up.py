"""What must be in place before a worker starts, and before a pool forks.

It imports little, since each child of a pool ends up with its own copy of what is loaded by then.
"""

from __future__ import annotations

import atexit
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .. import log
from ..monitor import stack_server  # noqa: F401  It gives each child of a pool its thread.
from ..text import describe
from ..values import ConfigError

_guest = False


def is_guest() -> bool:
    return _guest


def be_guest() -> None:
    """The app has not asked for the agent, or not for this worker."""
    global _guest
    _guest = True


@contextmanager
def as_command() -> Iterator[None]:
    """Around our part of a library's start. A guest's error is one line, and the app goes on.

    Otherwise a bad setting ends the command, which would bury the message in a traceback.
    """
    try:
        yield
    except Exception as error:
        if _guest:
            log.write(f"stalldog: this worker is not watched: {describe(error)}\n")
        elif isinstance(error, ConfigError):
            print(f"stalldog: {error}", file=sys.__stderr__)
            raise SystemExit(2) from None
        else:
            raise


@atexit.register
def _finish() -> None:
    """It may end the process. So it is registered early, and runs after the app's own handlers."""
    if finish := getattr(sys.modules.get(f"{__package__}.process"), "finish", None):
        finish()
