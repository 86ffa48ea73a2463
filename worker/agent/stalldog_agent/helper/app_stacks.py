"""Gets the app's stacks for `/stacks`, also while no Python code can run there."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from ..frames import own_code
from ..frames.asking import Question
from ..frames.kernel import CPU, LOCK, STOPPED
from ..frames.listing import encode, listed, marked
from ..frames.waits import named_wait
from ..stacks import Frame, JobName, Stack, Stacks
from .reports import Reports
from .shared_memory import TimedJob

_PATIENCE_S = 3.0


def read_stacks(pid: int, family: str, boot_id: str, reports: Reports) -> bytes:
    question = Question(family, pid)
    answer = question.answer(time.monotonic() + _PATIENCE_S)
    if isinstance(answer, list):
        return encode(Stacks(boot_id, tuple(answer)))
    if answer:
        own_code.declared.update(reports.notes.get("packages", ()))
        native = {int(ident): it for ident, it in reports.notes.get("threads", {}).items()}
        stacks = _while_gil_is_held(question, answer, native, reports.running_jobs())
    else:
        waits_on = STOPPED if question.is_stopped else question.kernel.waits_on(pid)
        stacks = [Stack(f"process {pid}", (), "loop", waits_on=waits_on)]
    return encode(Stacks(boot_id, listed(stacks)))


def _while_gil_is_held(
    question: Question,
    frames: dict[int, list[Frame]],
    native: dict[int, int],
    jobs: Sequence[TimedJob],
) -> list[Stack]:
    bare = [Stack(f"thread {ident:#x}", tuple(it)) for ident, it in frames.items()]
    stacks = dict(zip(frames, marked(bare)))
    busy = question.busy_thread
    is_unknown = busy is not None and busy not in native.values()  # It began after the last report.

    def likelihood(ident: int) -> tuple[bool, ...]:
        is_busy = native[ident] == busy if ident in native else is_unknown
        places = [(it.file, it.function) for it in frames[ident]]
        own = [it.own for it in stacks[ident].frames]
        return is_busy, not named_wait(places), own[0], any(own)

    holder = max(stacks, key=likelihood)
    unplaced = [job for job in jobs if job.thread not in stacks]
    found = []
    for ident in sorted(stacks, key=lambda it: it != holder):
        stack = stacks[ident]
        waits_on = named_wait((it.file, it.function) for it in stack.frames)
        if not waits_on and ident in native:
            waits_on = question.kernel.waits_on(native[ident])
        own_jobs = [job for job in jobs if job.thread == ident]
        if ident == holder:
            waits_on = CPU if likelihood(ident)[0] else waits_on
            stack = replace(stack, title=f"{stack.title}, while the GIL is held")
            found.append(replace(stack, role="loop", waits_on=waits_on))
            own_jobs = own_jobs or (unplaced if len(unplaced) == 1 else [])
        elif waits_on == LOCK:
            waits_on = "a lock, or the GIL"
        if names := tuple(JobName(job.queue, job.id, job.name) for job in own_jobs):
            found.append(replace(stack, role="job", jobs=names, waits_on=waits_on))
        elif ident != holder:
            found.append(replace(stack, waits_on=waits_on))
    return found
