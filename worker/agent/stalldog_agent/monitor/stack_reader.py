"""Finds the stack of each job and each fetch loop, and then of whatever else this process runs."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .. import threads
from ..frames import waits
from ..frames.asking import Question
from ..frames.chains import Chain, Chains
from ..frames.kernel import CPU, LOCK, STOPPED, Kernel
from ..frames.listing import listed, marked
from ..stacks import Frame, JobName, Stack
from .runners import Child

if TYPE_CHECKING:
    from .meter import Meter

FAMILY = os.urandom(8).hex()
"""The same in every fork."""

_SAMPLE_S = 0.05
_BUSY_S = 0.002
_DETAILS_S = 0.6
"""Beside a busy thread each read of /proc waits for the GIL, so the last stacks go without."""
_CHILDREN_S = 1.5
_MOST_JOBS = 1000
_MOST_CHILDREN = 100
_MOST_OTHERS = 200

_Wanted = tuple[Any, Stack]
"""A runner, and all that is known of its stack before it is read."""


def read_stacks(meters: Sequence[Meter]) -> tuple[Stack, ...]:
    jobs = sorted(
        ((job, it) for it in meters for job in it.jobs()), key=lambda it: it[0].started_at
    )
    wanted: list[_Wanted] = []
    for job, meter in jobs[:_MOST_JOBS]:
        with contextlib.suppress(Exception):  # An adapter reads a library that is running.
            name = JobName(meter.queue, job.id, job.name)
            wanted.append((meter.runner_of(job), Stack("", (), "job", jobs=(name,))))
    served: dict[Any, list[str]] = {}
    for meter in meters:
        with contextlib.suppress(Exception):
            for runner in meter.runners():
                served.setdefault(runner, []).append(meter.queue)
    for runner, queues in served.items():
        wanted.append((runner, Stack("", (), "loop", queues[0] if len({*queues}) == 1 else None)))
    return listed(_Look().stacks([it for it in wanted if it[0] is not None]))


def read_child() -> tuple[Stack, ...]:
    """Its main thread comes first."""
    return listed(_Look().stacks([(threads.main_thread(), Stack("", (), "job"))]))


class _Look:
    def __init__(self) -> None:
        self._begun_at = time.monotonic()
        self._kernel = Kernel(os.getpid())
        self._native = threads.native_ids()

    def stacks(self, wanted: list[_Wanted]) -> list[Stack]:
        pids = list(dict.fromkeys(it.pid for it, _ in wanted if isinstance(it, Child)))
        questions = [Question(FAMILY, pid) for pid in pids[:_MOST_CHILDREN]]
        self._before = Chains(threads.main_thread())
        used_s = {thread: _cpu_s(native) for thread, native in self._native.items()}
        threads.sleep(_SAMPLE_S)
        self._busy = {it for it in used_s if _cpu_s(self._native[it]) - used_s[it] > _BUSY_S}
        self._chains = Chains(threads.main_thread())

        wanted = list(self._with_blockers(wanted))
        chains = [None if isinstance(it, (Child, str)) else self._follow(it) for it, _ in wanted]
        for runner in self._others([it for it, _ in wanted]):
            if (runner if isinstance(runner, int) else id(runner)) not in self._chains.reached:
                wanted.append((runner, Stack("", ())))
                chains.append(self._follow(runner))
        own = [self._stack(*it, chain) if chain else None for it, chain in zip(wanted, chains)]

        until = self._begun_at + _CHILDREN_S
        children = {it.pid: _stacks_of_child(it, until) for it in questions}
        found = [it for stacks in children.values() for it in stacks[1:]]
        for at, (runner, known) in enumerate(wanted):
            if isinstance(runner, str):
                own[at] = replace(known, title="gone", waits_on=runner)
            elif isinstance(runner, Child) and children.get(runner.pid):
                main = children[runner.pid][0]
                own[at] = replace(main, role=known.role, queue=known.queue, jobs=known.jobs)
        return marked([it for it in own if it] + found)

    def _follow(self, runner: object) -> Chain | None:
        try:
            chain = self._chains.follow(runner)
        except Exception:  # It has changed as we read it.
            return None
        return chain if chain.places else None

    def _with_blockers(self, wanted: list[_Wanted]) -> Iterator[_Wanted]:
        """A task that should fetch is not the cause while something blocks its event loop."""
        shown = set()
        for runner, known in wanted:
            thread = self._chains.thread_of(runner) if known.role == "loop" else None
            if thread and (thread, known.queue) not in shown:
                shown.add((thread, known.queue))
                if not (self._before.is_idle(thread) or self._chains.is_idle(thread)):
                    yield thread, known
            yield runner, known

    def _others(self, known: list[Any]) -> Iterator[Any]:
        tasks: list[Any] = []
        for loop in {it.get_loop() for it in known if hasattr(it, "get_coro")}:
            with contextlib.suppress(RuntimeError):
                tasks += sys.modules["asyncio"].all_tasks(loop)
        yield from tasks[:_MOST_OTHERS]
        for thread, places in list(self._chains.threads.items())[:_MOST_OTHERS]:
            if places and not threads.is_ours(places[-1][0].f_code.co_filename):
                yield thread

    def _stack(self, runner: Any, known: Stack, chain: Chain) -> Stack:
        frames = (
            Frame(it.f_code.co_filename, line, it.f_code.co_name) for it, line in chain.places
        )
        waits_on = None
        with contextlib.suppress(Exception):
            waits_on = self._waits_on(chain)
        return replace(known, title=_title(runner), frames=tuple(frames), waits_on=waits_on)

    def _waits_on(self, chain: Chain) -> str | None:
        places = [(it.f_code.co_filename, it.f_code.co_name) for it in chain.last]
        if named := waits.named_wait(places):
            return named
        in_time = time.monotonic() - self._begun_at < _DETAILS_S
        native = self._native.get(chain.thread or 0)
        found = self._kernel.waits_on(native) if native and in_time else None
        if chain.thread in self._busy and found in (None, LOCK):
            return CPU
        if not found and in_time and (number := waits.socket_in(chain.last)) is not None:
            found = self._kernel.file(number)
        if not found and waits.is_on_a_socket(places[0][0]):
            return "a socket"
        return found or ("a future" if chain.future is not None else None)


def _stacks_of_child(question: Question, until: float) -> list[Stack]:
    title, answer = f"process {question.pid}", question.answer(until)
    if isinstance(answer, list) and answer:
        rest = (it for it in answer[1:] if any(frame.own for frame in it.frames))
        others = [replace(it, title=f"{it.title} of {title}") for it in rest]
        return [replace(answer[0], title=title), *others]
    if not question.kernel.threads():
        return []
    # A fork has the id of the thread that made it, which is the oldest, and is written last.
    frames = list(answer.values())[-1] if isinstance(answer, dict) and answer else []
    waits_on = STOPPED if question.is_stopped else question.kernel.waits_on(question.pid)
    return [Stack(title, tuple(frames), waits_on=waits_on)]


def _cpu_s(native_id: int) -> float:
    """By Linux's clock for one thread. `pthread_getcpuclockid` may crash on one that has ended."""
    try:
        return time.clock_gettime(~native_id << 3 | 6)
    except OSError:
        return 0.0


def _title(runner: Any) -> str:
    """The app's names for its threads and tasks are left out, since they may hold a payload."""
    if isinstance(runner, int):
        return "main thread" if runner == threads.main_thread() else f"thread {runner:#x}"
    return "greenlet" if hasattr(runner, "gr_frame") else "coroutine"
