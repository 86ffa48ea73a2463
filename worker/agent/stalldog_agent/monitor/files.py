"""File descriptors, in a process whose app may close any of them."""

from __future__ import annotations

import os
import posix  # Neither gevent nor eventlet patches it, as they do `os`.


class OwnFile:
    """Once the app has closed it, the same number may stand for a file of the app's."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._stat = os.fstat(number)

    @property
    def is_open(self) -> bool:
        try:
            return os.path.samestat(self._stat, os.fstat(self._number))
        except OSError:
            return False

    @property
    def number(self) -> int:
        if not self.is_open:
            raise OSError("the app has closed the agent's files")
        return self._number

    def close(self) -> None:
        if self.is_open:
            posix.close(self._number)


def fill_standard_streams() -> None:
    """Or a file of ours would take a closed one's number, and get what is printed."""
    while (number := posix.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(number, True)
    posix.close(number)
