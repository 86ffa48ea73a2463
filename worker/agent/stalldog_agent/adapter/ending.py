"""Whether the app is ending for an error. An `atexit` handler is not told the exit code."""

from __future__ import annotations

import functools
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .. import threads

_ORDERLY_CODES = (None, 0, *(128 + it for it in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)))
_thread_id = threads.unpatched("_thread", "get_native_id")


class Ending:
    def __init__(self, pid: int, finish: Callable[[], object]) -> None:
        """`finish` is called in a child of `multiprocessing`, which may run no `atexit` handler."""
        self._code: object = None
        self._earlier_error = getattr(sys, "last_value", None)
        multiprocessing = sys.modules.get("multiprocessing")
        self.hides_errors = bool(multiprocessing and multiprocessing.parent_process())
        """Such a child also prints an uncaught error itself, and may keep no trace of it."""
        if self.hides_errors:
            from multiprocessing.util import Finalize

            Finalize(None, finish, exitpriority=-1000)
        leave = sys.exit

        @functools.wraps(leave)
        def exit(code: Any = None, /) -> NoReturn:
            if _thread_id() == pid:  # On another thread it ends only that thread.
                self._code = code
            leave(code)

        sys.exit = exit

    @property
    def is_for_error(self) -> bool:
        error = getattr(sys, "last_value", None)
        if error is not self._earlier_error:
            return not isinstance(error, KeyboardInterrupt)
        return self._code not in _ORDERLY_CODES
