"""Failures in a row, over processes that are recycled too soon to show them, as by `--max-jobs`."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.contract import Task

from .crashes import place_of
from .rules import Diagnosis

_REMEMBERED_S = 600.0


class Failures(Struct, frozen=True, kw_only=True):
    """In one place, since a job last finished there."""

    key: str
    service: str
    name: str
    boot_id: str
    task: Task
    """The one that failed last."""
    since: float
    last_at: float
    own: int
    earlier: int = 0
    """Of the processes before this one."""


def follow_failures(
    before: Mapping[str, Failures], diagnoses: Iterable[Diagnosis], now: float
) -> dict[str, Failures]:
    followed = dict(before)
    for diagnosis in diagnoses:
        case, replica = diagnosis.case, diagnosis.replica
        if replica.ignored:
            followed.pop(place_of(replica), None)
            continue
        tasks = case.health.local.tasks if case.health else ()
        if not (case.health and tasks):
            continue
        old, boot_id = followed.pop(place_of(replica), None), case.health.replica.boot_id
        if any(task.finished for task in tasks) or case.calm_for_s <= 0:
            continue
        task = min(tasks, key=lambda task: task.failed_age_s or 0)
        new = Failures(
            key=replica.key,
            service=replica.service,
            name=replica.name,
            boot_id=boot_id,
            task=task,
            since=case.checked_at - max(task.failing_s or 0 for task in tasks),
            last_at=case.checked_at - (task.failed_age_s or 0),
            own=sum(task.failed_in_a_row for task in tasks),
        )
        if old:
            earlier = old.earlier + (old.own if old.boot_id != boot_id else 0)
            new = replace(new, since=old.since, earlier=earlier)
        followed[place_of(replica)] = new
    return {place: it for place, it in followed.items() if now - it.last_at < _REMEMBERED_S}
