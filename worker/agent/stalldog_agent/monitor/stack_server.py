"""The thread that tells where this process stands, in the worker and in each child of its pool.

`frames/asking.py` is the other side. Until it is asked, the thread sleeps.
"""

from __future__ import annotations

import _socket
import atexit
import contextlib
import faulthandler
import fcntl
import os
import posix  # Neither gevent nor eventlet patches it, as they do `os`.
import select
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial

from .. import threads
from ..frames.asking import DUMP_HEAD, DUMP_SIGNAL, THREAD_NAME, address
from ..frames.listing import encode
from ..helper.shared_memory import anonymous_file
from ..stacks import Stack
from .files import OwnFile
from .stack_reader import FAMILY, read_child

_SEND_S = 2.0
_CALLERS_READ = 5

_files: list[OwnFile] = []
_dumps: list[OwnFile] = []
_in_pool = False


def serve_stacks(read: Callable[[], Sequence[Stack]]) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(RuntimeError):  # Out of threads.
            threads.start("stalldog-stacks", partial(_run, read))


def _run(read: Callable[[], Sequence[Stack]]) -> None:
    threads.mask_signals(signal.SIG_SETMASK, _ALL_BUT_OURS)
    with contextlib.suppress(OSError):  # The app has closed our files.
        listener = _socket.socket(_socket.AF_UNIX)
        listener.bind(address(FAMILY, os.getpid()))
        listener.listen(16)
        _files.append(file := OwnFile(listener.detach()))
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            _prepare_for_a_held_gil()
        poll = threads.poll()
        poll.register(file.number, select.POLLIN)
        while poll.poll():
            _answer(file.number, read)


def _prepare_for_a_held_gil() -> None:
    if threads.handler_of(DUMP_SIGNAL) != signal.SIG_DFL:
        return
    _dumps.append(file := OwnFile(anonymous_file()))
    fcntl.fcntl(file.number, fcntl.F_SETFL, os.O_APPEND)
    posix.write(file.number, DUMP_HEAD)
    faulthandler.register(DUMP_SIGNAL, file=file.number, all_threads=True)
    name = posix.open("/proc/thread-self/comm", os.O_WRONLY)
    try:
        posix.write(name, f"{THREAD_NAME}{file.number}".encode())
    finally:
        posix.close(name)


def _answer(listening: int, read: Callable[[], Sequence[Stack]]) -> None:
    try:
        listener = _socket.socket(fileno=posix.dup(listening))
        connection = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
    except OSError:  # Out of file descriptors, for now.
        return threads.sleep(0.1)
    with contextlib.closing(connection), contextlib.suppress(Exception):
        listener.close()
        connection.settimeout(_SEND_S)
        connection.sendall(b" ", _socket.MSG_NOSIGNAL)  # It shows that the GIL is not held.
        connection.sendall(encode(read()), _socket.MSG_NOSIGNAL)


@atexit.register
def _refuse_the_signal() -> None:
    """Python is about to take away its handler. A file with no head is never asked for."""
    for file in _dumps:
        with contextlib.suppress(OSError):
            posix.ftruncate(file.number, 0)


def _after_fork() -> None:
    global _in_pool
    if _dumps and threads.handler_of(DUMP_SIGNAL) == signal.SIG_DFL:
        faulthandler.unregister(DUMP_SIGNAL)
    for files in (_files, _dumps):
        while files:
            files.pop().close()
    if not _in_pool and _is_forked_by_a_pool():
        _in_pool = True
        serve_stacks(read_child)


def _is_forked_by_a_pool() -> bool:
    """Any other fork gets no thread: it may be about to do what only a lone thread can."""
    frame = sys._getframe(1).f_back
    for _ in range(_CALLERS_READ):
        if frame is None:
            break
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module == "billiard.popen_fork" or function == "fork_work_horse":
            return True
        frame = frame.f_back
    return False


_ALL_BUT_OURS = {*map(int, signal.valid_signals())} - {DUMP_SIGNAL}

# On import, since Celery forks its pool before the monitor starts.
os.register_at_fork(after_in_child=_after_fork)
