"""How a job ends, as the scripts take it: its last state, and the callback that follows."""

import json
import logging
from typing import Any, Literal

from msgspec import Struct

from stalldog_agent.text import clean
from stalldog_agent.values import ConfigError

from .catalog import Catalog
from .new_job import NewJob, template
from .stored import CANCELLED, Stored
from .task import Event, Task

log = logging.getLogger("stalldog")


class Ending(Struct, kw_only=True, omit_defaults=True):
    id: str
    token: str
    state: Literal["completed", "failed"]
    value: str
    keep: dict[str, int]
    fields: list[str] | None = None
    callback: NewJob | None = None
    fetch: bool = False


def task_of(catalog: Catalog, queue: str, job: Stored) -> Task | None:
    return catalog.tasks.get(str(job.ours.get("home", queue)), {}).get(job.name)


def success(catalog: Catalog, queue: str, job: Stored, token: str, result: Any) -> Ending:
    return Ending(
        id=job.id,
        token=token,
        state="completed",
        value="null" if result is None else json.dumps(result, separators=(",", ":")),
        keep=_keep(job.opts.get("removeOnComplete")),
        callback=_callback(catalog, queue, job, "on_success", result, None),
    )


def failure(catalog: Catalog, queue: str, job: Stored, token: str, reason: str) -> Ending:
    event: Event = "on_cancel" if reason == CANCELLED else "on_failure"
    return Ending(
        id=job.id,
        token=token,
        state="failed",
        value=reason,
        keep=_keep(job.opts.get("removeOnFail")),
        # An operator's retry, from any BullMQ tool, starts with a clean count of interruptions.
        fields=["stc", "0"],
        callback=_callback(catalog, queue, job, event, None, reason),
    )


def _keep(option: object) -> dict[str, int]:
    """BullMQ's `removeOnComplete` or `removeOnFail`, in the form that its script takes."""
    if isinstance(option, dict):
        return {name: int(it) for name, it in option.items() if _is_amount(it)}
    if option is True:
        return {"count": 0}
    return {"count": option} if type(option) is int and _is_amount(option) else {"count": -1}


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < 2**40


def _callback(
    catalog: Catalog, queue: str, job: Stored, event: Event, result: Any, error: str | None
) -> NewJob | None:
    task = task_of(catalog, queue, job)
    wanted = job.ours.get(event, task and task.options.callbacks.get(event))
    if not wanted or job.ours.get("callback"):  # An app-wide callback would follow itself for ever.
        return None
    try:
        callback = template(catalog, catalog.find(wanted))
    except ConfigError as problem:
        log.error("job %s of %s gets no %s: %s", clean(job.id), queue, event, problem)
        return None
    data = job.decoded("data")  # As it was enqueued: the handler may have changed its own copy.
    about = {"id": job.id, "name": job.name, "queue": queue, "data": data}
    callback.data = json.dumps(about | {"result": result, "error": error}, separators=(",", ":"))
    callback.opts["stalldog"] = {"callback": True}
    return callback
