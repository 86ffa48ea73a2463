"""What else runs in the worker's container, read from /proc. It is slow, so the helper does it."""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import Any, NamedTuple

_MARKS_OF_A_CONTAINER = ("/.dockerenv", "/run/.containerenv")
_FORKED_NO_EXEC = 0x40
_FRESH_S = 5.0
_NAMES_SHOWN = 20


class Entry(NamedTuple):
    name: str
    state: str
    parent: int
    group: int
    session: int
    born: int
    """In clock ticks since boot."""
    is_fork: bool
    """It has begun no program of its own."""


def entry_of(pid: int) -> Entry | None:
    """None once it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            head, _, tail = stat.read().decode(errors="replace").rpartition(")")
    except OSError:
        return None
    fields = tail.split()
    if not fields or fields[0] == "Z":
        return None
    parent, group, session, flags, born = (int(fields[place]) for place in (1, 2, 3, 6, 19))
    name = head.partition("(")[2]
    return Entry(name, fields[0], parent, group, session, born, bool(flags & _FORKED_NO_EXEC))


def all_processes() -> dict[int, Entry]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {pid: entry for pid in pids if (entry := entry_of(pid))}


def line_of(pid: int, processes: dict[int, Entry]) -> list[int]:
    """It and its ancestors. What `docker exec` began does not reach process 1."""
    line: list[int] = []
    while pid in processes and pid not in line:
        line.append(pid)
        pid = processes[pid].parent
    return line


def is_detached() -> bool:
    """Has this process made itself a daemon, as those of `celery multi` do?"""
    session, parent = os.getsid(0), entry_of(os.getppid())
    return bool(session and parent and parent.session != session and not entry_of(session))


def name_of_port(first_port: int, port: object) -> str:
    """Of the abstract socket by which an agent of either language shows that it has the port."""
    return f"stalldog:{first_port}:{port}"


class Surroundings:
    def __init__(
        self,
        *,
        top: int,
        inherited: list[int],
        first_port: int | None,
        port: int,
        detached: bool,
        replaceable: bool,
    ) -> None:
        """`top` is the worker, or the parent with which it lives and dies.

        `inherited` are those of its children that it did not start.
        """
        self._top, self._inherited = top, set(inherited)
        self._first_port, self._port = first_port, port
        self._own_facts = {"detached": detached, "replaceable": replaceable}
        self._born = own.born if (own := entry_of(os.getpid())) else 0
        self._container: dict[str, Any] | None = None
        self._read_at = -_FRESH_S

    def add_to(self, document: dict[str, Any]) -> dict[str, Any]:
        with contextlib.suppress(OSError):
            if time.monotonic() - self._read_at >= _FRESH_S:
                self._container, self._read_at = self._read_container(), time.monotonic()
            document["replica"]["container"] = self._container
            document["replica"]["neighbours"] = self._neighbours()
        return document

    def _neighbours(self) -> list[int]:
        if self._first_port is None:
            return []
        pattern = "@" + name_of_port(self._first_port, r"(\d+)")
        with open("/proc/net/unix", errors="replace") as sockets:
            return sorted({*map(int, re.findall(pattern, sockets.read()))} - {self._port})

    def _read_container(self) -> dict[str, Any] | None:
        if not any(map(os.path.exists, _MARKS_OF_A_CONTAINER)):
            return None
        processes = all_processes()
        own = line_of(self._top, processes)
        if own[-1:] != [1]:
            return None
        group, beside = processes[self._top].group, set()
        for pid in processes.keys() - own:
            line = line_of(pid, processes)
            if not self._inherited.isdisjoint(line):
                beside.add(processes[pid].name)
            elif line[-1] == 1 and self._top not in line:
                eldest = processes[line[-2]]
                # An init gives its child a group. With a shell's, all its children look alike.
                in_own_group = eldest.group == group != processes[1].group
                left_by_a_job = in_own_group and eldest.born > self._born
                if line[-2] in own or not left_by_a_job:
                    beside.add(processes[pid].name)
        parents = [processes[pid].name for pid in own[1:]]
        return {"parents": parents, "beside": sorted(beside)[:_NAMES_SHOWN], **self._own_facts}
