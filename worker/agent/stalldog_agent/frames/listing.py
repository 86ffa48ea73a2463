"""Puts stacks in the form in which they are shown: marked, merged, in order and bounded."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..stacks import MOST_FRAMES, MOST_JOBS, MOST_STACKS, Frame, JobName, Stack, Stacks
from ..text import clean
from . import own_code

_MOST_BYTES = 190 * 1024
_FEWEST_FRAMES = 5
_ROLES = ("job", "loop", "other")


def marked(stacks: Sequence[Stack]) -> list[Stack]:
    packages = {name for it in stacks for name in own_code.handler_packages(it.frames)}
    return [replace(it, frames=own_code.mark(it.frames, packages)) for it in stacks]


def listed(stacks: Iterable[Stack]) -> tuple[Stack, ...]:
    """Within each role, they keep the order in which they come."""
    alike: dict[object, list[Stack]] = {}
    for stack in stacks:
        alike.setdefault((stack.role, stack.queue, stack.frames, stack.waits_on), []).append(stack)
    groups = sorted(alike.values(), key=lambda group: _rank(group[0]))
    # However many jobs there are, the loops keep a place.
    loops = min(MOST_STACKS // 4, sum(group[0].role == "loop" for group in groups))
    jobs = [group for group in groups if group[0].role == "job"]
    groups = jobs[: MOST_STACKS - loops] + groups[len(jobs) :]
    merged = [_merged(group) for group in groups[:MOST_STACKS]]
    depth = MOST_FRAMES
    while len(encode(shown := tuple(_cut(it, depth) for it in merged))) > _MOST_BYTES:
        if depth > _FEWEST_FRAMES:
            depth //= 2
        else:
            merged.remove(next((it for it in merged[::-1] if it.role != "loop"), merged[-1]))
    return shown


def encode(value: Stacks | Sequence[Stack]) -> bytes:
    return json.dumps(value, default=vars, separators=(",", ":")).encode()


def decode(content: bytes) -> list[Stack]:
    def stack(frames: list[Any], jobs: list[Any], **rest: Any) -> Stack:
        named = tuple(JobName(**it) for it in jobs)
        return Stack(frames=tuple(Frame(**it) for it in frames), jobs=named, **rest)

    return [stack(**it) for it in json.loads(content)]


def as_text(stacks: Iterable[Stack]) -> str:
    lines = []
    for stack in stacks:
        title = stack.title + (f" and {stack.count - 1} more" if stack.count > 1 else "")
        title += "".join(f", job {job.id} ({job.name})" for job in stack.jobs[:3])
        title += f", waiting on {stack.waits_on}" if stack.waits_on else ""
        lines.append(f"{title[:1].upper()}{title[1:]} (most recent call first):\n")
        lines += [f'  File "{it.file}", line {it.line} in {it.function}\n' for it in stack.frames]
    return "".join(lines)


def _rank(stack: Stack) -> tuple[int, bool]:
    only_libraries = stack.role == "other" and not any(frame.own for frame in stack.frames)
    return _ROLES.index(stack.role), only_libraries


def _merged(group: list[Stack]) -> Stack:
    jobs = [job for stack in group for job in stack.jobs][:MOST_JOBS]
    return replace(
        group[0],
        title=clean(group[0].title, 100),
        jobs=tuple(JobName(*(clean(text, 100) for text in vars(job).values())) for job in jobs),
        count=sum(stack.count for stack in group),
    )


def _cut(stack: Stack, depth: int) -> Stack:
    """The innermost of the app's frames stays, however deep the library below it is."""
    frames = list(stack.frames[:depth])
    own = next((frame for frame in stack.frames if frame.own), None)
    if own and own not in frames:
        frames[-1] = own
    short = (replace(it, file=it.file[-300:], function=it.function[:100]) for it in frames)
    return replace(stack, frames=tuple(short))
