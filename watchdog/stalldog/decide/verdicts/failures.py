"""Tells a replica that fails its jobs from jobs that would fail anywhere.

The proof is that they take turns: a job fails here, a sibling finishes one of the same task, and
another fails here. A burst of bad jobs that is followed by good ones makes no such pattern.
"""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from stalldog_agent.contract import Health, Task
from stalldog_agent.text import clean

from ...text import span
from ..facts import task_key

FAILURES_IN_A_ROW = 10
OF_ONE_TASK = 3
_FINISHED_IN_A_ROW = 3
_TURNS = 2


class Turns(Struct, frozen=True):
    """Of one task that fails in one process."""

    at: float
    """When it last changed."""
    failed: int
    """The failures in a row by then."""
    count: int = 0
    finisher: str | None = None
    """The sibling that last finished the task."""
    its_turn: bool = False
    """No job has failed here since."""


def follow_turns(
    before: Mapping[str, Turns], health: Health, siblings: Mapping[str, Health], at: float
) -> dict[str, Turns]:
    followed = {}
    for task in _failing_tasks(health):
        key, failed = task_key(task), task.failed_in_a_row
        turns = before.get(key)
        if turns is None or failed < turns.failed:
            turns = Turns(at, failed)
        theirs = {
            name: other
            for name, sibling in siblings.items()
            for other in sibling.local.tasks
            if (other.queue, other.name) == (task.queue, task.name)
        }
        since_s = at - turns.at
        finisher = next((name for name in theirs if _finishes(theirs[name], task)), None)
        if finisher is None:
            fails_too = any(_within(other.failed_age_s, since_s) for other in theirs.values())
            turns = Turns(at, failed) if fails_too else turns
        elif turns.its_turn and failed > turns.failed:
            turns = Turns(at, failed, turns.count + 1, finisher)
        elif not turns.its_turn and _within(theirs[finisher].finished_age_s, since_s):
            turns = Turns(at, failed, turns.count, finisher, its_turn=True)
        followed[key] = turns
    return followed


def proven_failure(health: Health, turns: Mapping[str, Turns], least_s: float) -> str | None:
    for task in _failing_tasks(health):
        own = turns.get(task_key(task))
        lasted_s = (task.failing_s or 0) - (task.failed_age_s or 0)
        if own and own.count >= _TURNS and lasted_s >= least_s:
            return (
                f"its last {task.failed_in_a_row} jobs of {task.name or task.queue} have failed "
                f"in {span(task.failing_s or 0)}, while {own.finisher} finishes them; "
                f"the last error was {task.error}"
            )
    return None


def fails_every_job(health: Health) -> tuple[int, float, Task] | None:
    """Of such a consumer: how many in a row, for how long, and the task that failed last."""
    for consumer in health.local.consumers:
        if consumer.failed_in_a_row >= FAILURES_IN_A_ROW:
            queue = clean(consumer.queue, 100)
            own = (task for task in health.local.tasks if task.queue == queue and task.error)
            if task := min(own, key=lambda task: task.failed_age_s or 0, default=None):
                return consumer.failed_in_a_row, consumer.failing_s or 0, task
    return None


def has_only_failed(health: Health) -> bool:
    tasks = health.local.tasks
    return any(task.failed for task in tasks) and not any(task.finished for task in tasks)


def failure_text(count: int, failing_s: float, task: Task) -> str:
    name = f" ({task.name})" if task.name else ""
    return (
        f"its last {count} jobs of {task.queue} have all failed in "
        f"{span(failing_s)}; the last error{name} was {task.error}"
    )


def _failing_tasks(health: Health) -> Iterator[Task]:
    for task in health.local.tasks:
        if task.failed_in_a_row >= FAILURES_IN_A_ROW or (
            task.failed_in_a_row >= OF_ONE_TASK and fails_every_job(health)
        ):
            yield task


def _finishes(theirs: Task, ours: Task) -> bool:
    """Steadily, and a job that it surely began after ours had started to fail."""
    if theirs.finished_in_a_row < _FINISHED_IN_A_ROW or theirs.finished_age_s is None:
        return False
    return theirs.finished_age_s + (theirs.longest_s or 0) < (ours.failing_s or 0)


def _within(age_s: float | None, limit_s: float) -> bool:
    return age_s is not None and age_s < limit_s
