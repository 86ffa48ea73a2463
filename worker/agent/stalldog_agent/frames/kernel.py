"""What Linux says that a thread waits on. Where /proc does not tell, every answer is None."""

from __future__ import annotations

import contextlib
import os
import posix  # Neither gevent nor eventlet patches it, as they do `os`.
import socket
import struct
import sys
from functools import cached_property

CPU = "the CPU, where it is running"
STOPPED = "a signal to continue, since its process is stopped"
LOCK = "a lock"
SLEEP = "a sleep"
CHILD = "a child process"
DNS = "a DNS lookup"

_MOST_FILES = 64
_CALLS = {
    "x86_64": {
        "file": (0, 1, 17, 18, 19, 20, 42, 43, 44, 45, 46, 47, 74, 75, 288),
        "poll": (7, 271),
        "select": (23, 270),
        "epoll": (232, 281, 441),
        SLEEP: (35, 230),
        CHILD: (61, 247),
        LOCK: (202,),
        "a lock on a file": (72, 73),
        "a file to open": (2, 257),
    },
    "aarch64": {
        "file": (63, 64, 65, 66, 67, 68, 82, 83, 202, 203, 206, 207, 211, 212, 242),
        "poll": (73,),
        "select": (72,),
        "epoll": (22, 441),
        SLEEP: (101, 115),
        CHILD: (95, 260),
        LOCK: (98,),
        "a lock on a file": (25, 32),
        "a file to open": (56,),
    },
}.get(os.uname().machine if sys.maxsize > 2**32 else "", {})
_KINDS = {number: kind for kind, numbers in _CALLS.items() for number in numbers}
_BY_KERNEL_FUNCTION = {
    "nanosleep": SLEEP,
    "futex": LOCK,
    "do_wait": CHILD,
    "pipe_": "a pipe",
    "wait_woken": "a socket",
    "sk_wait": "a socket",
    "unix_stream": "a Unix socket",
}


def read(path: str) -> str:
    """Empty if it cannot be read."""
    chunks = []
    with contextlib.suppress(OSError):
        file = posix.open(path, os.O_RDONLY)
        try:
            while chunk := posix.read(file, 65536):
                chunks.append(chunk)
        finally:
            posix.close(file)
    return b"".join(chunks).decode(errors="replace")


class Kernel:
    """One look at one process."""

    def __init__(self, pid: int) -> None:
        self._root = f"/proc/{pid}"

    def threads(self) -> list[int]:
        try:
            return [int(name) for name in os.listdir(f"{self._root}/task")]
        except OSError:
            return []

    def status(self, thread: int) -> dict[str, str]:
        lines = read(f"{self._root}/task/{thread}/status").splitlines()
        return {name: it.strip() for name, _, it in (line.partition(":") for line in lines)}

    def is_runnable(self, thread: int) -> bool:
        return self.status(thread).get("State", "").startswith("R")

    def used_ns(self, thread: int) -> int:
        return int(read(f"{self._root}/task/{thread}/schedstat").partition(" ")[0] or 0)

    def waits_on(self, thread: int) -> str | None:
        """`LOCK` is also the answer for one that only waits its turn for the GIL."""
        words = read(f"{self._root}/task/{thread}/syscall").split()
        if words == ["running"]:
            return CPU
        if len(words) > 6 and (kind := _KINDS.get(int(words[0]))):
            return self._in_call(kind, [int(word, 16) for word in words[1:7]])
        if self.is_runnable(thread):
            return CPU
        function = read(f"{self._root}/task/{thread}/wchan")
        return next((it for part, it in _BY_KERNEL_FUNCTION.items() if part in function), None)

    def file(self, number: int) -> str | None:
        """A file's path is left out, since it may be made of a job's payload."""
        try:
            target = os.readlink(f"{self._root}/fd/{number}")
        except OSError:
            return None
        if target.startswith("socket:["):
            return self._socket(target[8:-1])
        return "a pipe" if target.startswith("pipe:") else "a file" if target[0] == "/" else None

    def _in_call(self, kind: str, arguments: list[int]) -> str | None:
        first, second = arguments[:2]
        if kind == "file":
            return self.file(first)
        if kind == "epoll":
            rows = map(str.split, read(f"{self._root}/fdinfo/{first}").splitlines())
            return self._any_of([int(row[1]) for row in rows if row[:1] == ["tfd:"]])
        if kind == "poll" and second:
            entries = self._memory(first, 8 * min(second, _MOST_FILES))
            return self._any_of([number for number, _ in struct.iter_unpack("ii", entries)])
        if kind == "select" and first:
            sets = [self._memory(at, min(first, 1024) // 8 + 1) for at in arguments[1:3] if at]
            masks = [int.from_bytes(it, "little") for it in sets]
            return self._any_of(
                [n for n in range(1024)[:first] if any(it >> n & 1 for it in masks)]
            )
        return SLEEP if kind in ("poll", "select") else kind

    def _any_of(self, numbers: list[int]) -> str | None:
        found = {it for number in numbers[:_MOST_FILES] if (it := self.file(number))}
        # Beside its connections, a client often waits on a pipe by which it can be woken.
        found = {it for it in found if it not in ("a pipe", "a Unix socket")} or found
        return "any of several sockets or files" if len(found) > 1 else next(iter(found), None)

    def _memory(self, address: int, size: int) -> bytes:
        with contextlib.suppress(OSError, OverflowError):
            file = posix.open(f"{self._root}/mem", os.O_RDONLY)
            try:
                content = posix.pread(file, size, address)
                return content if len(content) == size else b""
            finally:
                posix.close(file)
        return b""

    def _socket(self, inode: str) -> str:
        if not (peer := self._peers.get(inode)):
            return "a Unix socket" if f" {inode}" in self._unix_sockets else "a socket"
        digits, port = peer[: peer.index(":")], int(peer.partition(":")[2], 16)
        words = (int(digits[at : at + 8], 16) for at in range(0, len(digits), 8))
        packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
        host = socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)
        host = host.removeprefix("::ffff:")
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        return (
            f"{DNS} at {address}"
            if port == 53
            else f"a socket to {address}"
            if port
            else "a socket"
        )

    @cached_property
    def _peers(self) -> dict[str, str]:
        tables = (read(f"{self._root}/net/{name}") for name in ("tcp", "tcp6", "udp", "udp6"))
        rows = (line.split() for table in tables for line in table.splitlines()[1:])
        return {row[9]: row[2] for row in rows if len(row) > 9}

    @cached_property
    def _unix_sockets(self) -> str:
        return read(f"{self._root}/net/unix")
