"""Asks another process of ours for its stacks: a pool's child, or the app from its helper.

A thread there answers on a socket. If a C call holds the GIL, the process is sent a signal, and
`faulthandler` writes the stacks to a file with no need of the GIL. It takes no lock, and crashes
the process if a frame changes under it. So it is asked only on proof that no Python code runs.
"""

from __future__ import annotations

import _socket
import contextlib
import os
import posix  # Neither gevent nor eventlet patches it, as they do `os`.
import re
import select
import signal
import stat
import struct
import time

from .. import threads
from ..stacks import Frame, Stack
from .kernel import Kernel, read
from .listing import decode

DUMP_SIGNAL = getattr(signal, "SIGRTMAX", 5) - 5
"""Zero where there are no real-time signals."""
DUMP_HEAD = b"stalldog stacks\n"
THREAD_NAME = "stalldog:"
"""And then the number of the file that `faulthandler` writes to."""

_HELD_AFTER_S = 1.2
_TRIES_FOR_THE_GIL = 30
"""A thread that waits for the GIL wakes every 5 ms. One that gets no CPU time does not."""
_A_TURN_NS = 2_000_000
"""Less than one turn with the GIL takes."""
_DUMP_S = 0.5
_SLEEPS = "voluntary_ctxt_switches"
_THREAD = re.compile(r"(?:Current thread|Thread) (0x[0-9a-f]+)")
_FRAME = re.compile(r'  File "(.*)", line (\d+|\?+) in (.*)')


def address(family: str, pid: int) -> str:
    """`family` keeps apart the containers that share a network, in which process ids repeat."""
    return f"\0stalldog-stacks:{family}:{pid}"


class Question:
    """It is asked as it is made, so that several processes can answer at once."""

    def __init__(self, family: str, pid: int) -> None:
        self.pid = pid
        self.kernel = Kernel(pid)
        self.is_stopped = self.kernel.status(pid).get("State", "")[:1] in ("T", "t")
        self.busy_thread: int | None = None
        """After bare frames: the thread that held the GIL on the CPU. None if the holder slept."""
        self._socket: _socket.socket | None = None
        self._content = b""
        self._thread, self._file = self._find_thread()
        self._used = self._usage()
        if not self.is_stopped:
            self._connect(address(family, pid))
        self._asked_at = time.monotonic()

    def answer(self, until: float) -> list[Stack] | dict[int, list[Frame]] | None:
        """Its own account, or else the bare frames of each thread, by the thread's id."""
        try:
            if not self._receive(self._asked_at + _HELD_AFTER_S):
                if dump := self._dump():
                    return _parse(dump)
                self._receive(until)
            return decode(self._content)
        except (OSError, ValueError):
            return None
        finally:
            if self._socket:
                self._socket.close()

    def _connect(self, name: str) -> None:
        with contextlib.suppress(OSError):
            connection = _socket.socket(_socket.AF_UNIX)
            connection.setblocking(False)
            connection.connect(name)
            peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
            if struct.unpack("3i", peer)[0] == self.pid:
                self._socket = connection

    def _receive(self, until: float) -> bool:
        """Has all of it come?"""
        poll = threads.poll()
        if self._socket:
            poll.register(self._socket.fileno(), select.POLLIN)
        elif self.is_stopped or not self._thread:
            return True
        while poll.poll(max(0.0, until - time.monotonic()) * 1000) and self._socket:
            if not (more := self._socket.recv(1 << 20)):
                return True
            self._content += more
        return False

    def _has_answered(self) -> bool:
        return self._receive(0) or bool(self._content)

    def _find_thread(self) -> tuple[int, str]:
        """A process that has begun another program has lost that thread."""
        for thread in self.kernel.threads():
            name = read(f"/proc/{self.pid}/task/{thread}/comm").strip()
            if thread != self.pid and re.fullmatch(rf"{THREAD_NAME}\d+", name):
                return thread, f"/proc/{self.pid}/fd/{name.removeprefix(THREAD_NAME)}"
        return 0, ""

    def _usage(self) -> dict[int, tuple[int, int]]:
        """Of each thread: its time on the CPU, and how often it has gone to sleep."""
        return {
            it: (self.kernel.used_ns(it), int(self.kernel.status(it).get(_SLEEPS, 0)))
            for it in self.kernel.threads()
        }

    def _safe_thread(self) -> int | None:
        """The one to signal. None if ours may only be losing the GIL to threads that take turns."""
        used = {
            it: (ns - before_ns, sleeps - before_sleeps)
            for it, (ns, sleeps) in self._usage().items()
            for before_ns, before_sleeps in [self._used.get(it, (0, 0))]
        }
        waiting_ns, tries = used.pop(self._thread, (0, 0))
        busy = [it for it, (ns, _) in used.items() if ns > 2 * waiting_ns + _A_TURN_NS]
        if tries < _TRIES_FOR_THE_GIL or not waiting_ns or len(busy) > 1:
            return None
        steady = [it for it, (_, sleeps) in used.items() if sleeps < tries / 10]
        if busy:  # While the holder itself writes the stacks, its call cannot end.
            return busy[0] if busy[0] in steady else None
        if any(self.kernel.is_runnable(it) for it in steady):
            return None  # It has had too little CPU time to prove anything.
        return self._thread  # The holder sleeps, and a signal would cut that short.

    def _has_signal_in(self, thread: int, *sets: str) -> bool:
        status = self.kernel.status(thread)
        return any(int(status.get(name, "0"), 16) >> (DUMP_SIGNAL - 1) & 1 for name in sets)

    def _dump(self) -> str:
        if self._content or not (thread := self._safe_thread()) or self._has_answered():
            return ""
        self.busy_thread = thread if thread != self._thread else None
        with contextlib.suppress(OSError):
            facts = os.stat(self._file)  # The app may have given that number to a file of its own.
            if stat.S_ISREG(facts.st_mode) and not facts.st_nlink:
                file = posix.open(self._file, os.O_RDWR)
                try:
                    return self._dump_to(file, thread)
                finally:
                    posix.close(file)
        return ""

    def _dump_to(self, file: int, thread: int) -> str:
        if posix.pread(file, len(DUMP_HEAD), 0) != DUMP_HEAD:
            return ""
        caught = self._has_signal_in(thread, "SigCgt")
        if not caught or self._has_signal_in(thread, "SigBlk", "ShdPnd"):
            return ""
        posix.ftruncate(file, len(DUMP_HEAD))
        posix.kill(thread, DUMP_SIGNAL)  # Linux wakes the thread that is named, and no other.
        until = time.monotonic() + _DUMP_S
        while time.monotonic() < until:
            threads.sleep(0.005)
            begun = posix.fstat(file).st_size > len(DUMP_HEAD)
            if begun and not self._has_signal_in(thread, "SigBlk"):  # As it is within its handler.
                dump = posix.pread(file, 1 << 22, len(DUMP_HEAD))
                return dump.decode("unicode_escape", "replace")
        return ""  # A part of it may lack the holder.


def _parse(dump: str) -> dict[int, list[Frame]]:
    found: dict[int, list[Frame]] = {}
    frames: list[Frame] = []
    for line in dump.splitlines():
        if thread := _THREAD.match(line):
            frames = found[int(thread[1], 16)] = []
        elif frame := _FRAME.match(line):
            frames.append(Frame(frame[1], int(frame[2].strip("?") or 0), frame[3]))
    return {ident: it for ident, it in found.items() if it and not threads.is_ours(it[-1].file)}
