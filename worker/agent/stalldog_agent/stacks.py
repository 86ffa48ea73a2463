"""What `/stacks` answers: where a replica's code stands. It has no value of any variable."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

MOST_STACKS = 40
MOST_FRAMES = 40
MOST_JOBS = 20
"""For each stack."""


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    own: bool = False
    """It is the app's code, and not that of the runtime, a library or the agent."""


@dataclass(frozen=True)
class JobName:
    queue: str
    id: str
    name: str = ""


@dataclass(frozen=True)
class Stack:
    """Of one thread, coroutine, greenlet or child process, or of several that stand alike."""

    title: str
    frames: tuple[Frame, ...]
    """The innermost first."""
    role: Literal["job", "loop", "other"] = "other"
    """`loop` is for one that should fetch or start jobs, or that blocks those which should."""
    queue: str | None = None
    """The consumer that a `loop` serves, if it is only one."""
    jobs: tuple[JobName, ...] = ()
    waits_on: str | None = None
    """A noun phrase, such as `a socket to 10.0.0.5:5432`."""
    count: int = 1


@dataclass(frozen=True)
class Stacks:
    boot_id: str
    stacks: tuple[Stack, ...]
    """Those of jobs first, the oldest first, and then those of loops."""
