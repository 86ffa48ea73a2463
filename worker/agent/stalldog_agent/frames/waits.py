"""What the innermost frames say that their code waits on."""

from __future__ import annotations

import _socket
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from types import FrameType
from typing import Any

from .kernel import CHILD, DNS, LOCK, SLEEP
from .own_code import is_library

_FRAMES_READ = 5
_WAITS = [
    (re.compile(f"/(?:{pattern})$"), text)
    for pattern, text in {
        r"(socket|_socketcommon)\.py:get(addrinfo|hostby\w+|fqdn)|gevent/resolver/.*": DNS,
        r"subprocess\.py:(_?wait|_?communicate)|multiprocessing/process\.py:join": CHILD,
        r"multiprocessing/pool\.py:(get|wait|next)": "a result of a process pool",
        r"concurrent/futures/_base\.py:(result|exception|wait|as_completed)": "a future",
        r"queues?\.py:(get|put|join)": "a queue",
        r"threading\.py:join": "another thread",
        r"(threading|asyncio/locks)\.py:wait(_for)?": "an event or a condition",
        r"(threading|asyncio/locks|gevent/(lock|thread)|eventlet/semaphore)\.py:acquire": LOCK,
        r"(asyncio/tasks|gevent/hub|eventlet/greenthread)\.py:sleep": SLEEP,
    }.items()
]
_ON_A_SOCKET = re.compile(r"/(socket|ssl|_socket3|_socketcommon|asyncio/streams)\.py$")
_TOWARDS_A_SOCKET = ("_sock", "_transport", "transport", "_ssl_protocol", "_protocol", "fd")


def named_wait(places: Iterable[tuple[str, str]]) -> str | None:
    """From files and functions, the innermost first. `Queue.get` says more than its `wait`."""
    inner = list(takewhile(lambda place: is_library(place[0]), places))[:_FRAMES_READ]
    calls = (f"{file}:{function}" for file, function in reversed(inner))
    return next((text for call in calls for pattern, text in _WAITS if pattern.search(call)), None)


def is_on_a_socket(file: str) -> bool:
    return is_library(file) and bool(_ON_A_SOCKET.search(file))


def socket_in(frames: Sequence[FrameType]) -> int | None:
    """The kernel knows nothing of a coroutine or a greenlet, but its library has the socket."""
    inner = takewhile(lambda frame: is_library(frame.f_code.co_filename), frames[:_FRAMES_READ])
    for frame in inner:
        variables = frame.f_locals
        if type(number := variables.get("fileno")) is int:
            return number
        found: list[Any] = [variables.get(name) for name in ("self", "sock", "protocol")]
        for _ in range(5):
            for it in found:
                if isinstance(it, _socket.socket):
                    return _socket.socket.fileno(it)
                if type(it).__module__ == "uvloop.loop" and type(it).__name__.endswith("Transport"):
                    return int(it.get_extra_info("socket").fileno())  # It has no fields to read.
            found = [
                _field(it, name) for it in found if it is not None for name in _TOWARDS_A_SOCKET
            ]
    return None


def _field(owner: object, name: str) -> object:
    """Without running a property."""
    slot = getattr(type(owner), name, None)
    if type(slot).__name__ == "member_descriptor":
        return getattr(owner, name, None)
    return getattr(owner, "__dict__", {}).get(name)
