"""Picks, from a replica's stacks, the one line that an alert names."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from stalldog_agent.stacks import Frame, Stack
from stalldog_agent.text import clean

from ..facts import Observation
from ..verdicts.rules import Diagnosis

_COMMON_NAMES = ("__init__.", "__main__.", "index.")


class Line(NamedTuple):
    sentence: str = ""
    """With a space before it, or empty."""
    evidence: dict[str, Any] = {}  # noqa: RUF012


def line_of_job(seen: Observation, diagnosis: Diagnosis, job_id: str) -> Line:
    stacks = _stacks(seen, diagnosis)
    return _line(stacks, (it for it in stacks if any(job.id == job_id for job in it.jobs)))


def line_of_fault(seen: Observation, diagnosis: Diagnosis) -> Line:
    reason, stacks = diagnosis.finding.reason, _stacks(seen, diagnosis)
    overdue = [job for consumer in diagnosis.case.consumers for job in consumer.overdue_jobs]
    if reason == "job_overdue" and overdue:
        return line_of_job(seen, diagnosis, overdue[0].id)
    if reason.startswith(("isolated", "fails_")):
        return _line(stacks, ())
    # Of a process with many queues, only the loop that the fault names is stuck.
    text = diagnosis.finding.text
    loops = [it for it in stacks if it.role == "loop" and (not it.queue or it.queue in text)]
    ranked = sorted(loops, key=lambda stack: not _own_frame(stack))
    if not ranked and reason in ("silent", "start_overrun", "drain_overrun"):
        ranked = [stack for stack in stacks if _own_frame(stack)]
    return _line(stacks, ranked)


def _stacks(seen: Observation, diagnosis: Diagnosis) -> Sequence[Stack]:
    found = seen.stacks.get(diagnosis.replica.key)
    return found.stacks if found and found.boot_id == diagnosis.track.boot_id else ()


def _own_frame(stack: Stack) -> Frame | None:
    return next((frame for frame in stack.frames if frame.own), None)


def _line(stacks: Sequence[Stack], candidates: Iterable[Stack]) -> Line:
    evidence: dict[str, Any] = {"stacks": msgspec.to_builtins(stacks)} if stacks else {}
    stack = next((it for it in candidates if it.frames or it.waits_on), None)
    if stack is None:
        return Line("", evidence)
    waits_on = stack.waits_on and clean(stack.waits_on, 200)
    if not stack.frames:
        return Line(f" It waits on {waits_on}.", evidence | {"waits_on": waits_on})
    line = _place(_own_frame(stack) or stack.frames[0])
    sentence = f" It stands at {line}" + (f", and waits on {waits_on}." if waits_on else ".")
    return Line(sentence, evidence | {"line": line, "waits_on": waits_on})


def _place(frame: Frame) -> str:
    *folders, name = frame.file.split("/")
    if folders and (not frame.own or name.startswith(_COMMON_NAMES)):
        name = f"{folders[-1]}/{name}"
    return clean(f"{name}:{frame.line}" + (f" in {frame.function}" if frame.function else ""), 200)
