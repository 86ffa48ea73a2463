"""A job on its way into Redis, checked."""

import json
import secrets
from datetime import datetime
from typing import Any

from msgspec import Struct

from stalldog_agent.values import ConfigError, Duration, as_count, as_name, as_seconds, setting

from .catalog import Catalog
from .task import EVENTS, Options, Task, TaskOptions

LOWEST_PRIORITY = 2**21 - 1

# A job's key is its queue's prefix and its id, and so are the queue's own keys.
_BULLMQ_KEYS = frozenset(
    {"active", "completed", "de", "delayed", "events", "failed", "id", "limiter", "marker", "meta"}
    | {"metrics", "paused", "pc", "prioritized", "priority", "repeat", "stalled", "stalled-check"}
    | {"wait", "waiting-children"}
)


class NewJob(Struct, kw_only=True):
    id: str
    name: str
    home: str
    """The queue in which the task is declared."""
    queue: str
    """Where the job goes, unless an operator has routed the task."""
    data: str = "{}"
    opts: dict[str, Any] = {}
    at_ms: int | None = None


def new_id() -> str:
    """Made here, so that a job which is sent again after a lost reply is still one job."""
    return f"j{secrets.token_hex(10)}"


def as_id(value: object) -> str:
    if not isinstance(value, str) or value != as_name(value):
        raise ConfigError("an id is text, with no space or quotes around it")
    if ":" in value or value.isdigit() or value in _BULLMQ_KEYS:
        raise ConfigError("BullMQ keeps numbers, colons and its keys' names; try one like order-42")
    return value


def as_priority(value: object) -> int:
    if (priority := as_count(value)) > LOWEST_PRIORITY:
        raise ConfigError(f"a priority is from 1, the first to run, to {LOWEST_PRIORITY}")
    return priority


def encoded(data: Any, limit: int) -> str:
    try:
        text = json.dumps(
            {} if data is None else data, separators=(",", ":"), allow_nan=False, ensure_ascii=False
        )
        size = len(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"the payload is not JSON: {error}") from None
    if size > limit:
        advice = "store it elsewhere and send a reference, or raise max_payload"
        raise ConfigError(f"the payload has {size} bytes, over the limit of {limit}; {advice}")
    return text


def template(
    catalog: Catalog,
    task: Task,
    *,
    at: datetime | None = None,
    delay: Duration | None = None,
    priority: int | None = None,
    options: Options | None = None,
) -> NewJob:
    """A job of the task with a new id and no payload. It holds only the options given here."""
    if at is not None and delay is not None:
        raise ConfigError("give at or delay, not both")
    if at is not None and not (isinstance(at, datetime) and at.tzinfo):
        raise ConfigError(f"at: cannot use {at!r}: give a datetime with a time zone")
    opts = _opts(catalog, options) if options else {}
    if delay is not None:
        opts["delay"] = round(setting("delay", as_seconds, delay) * 1000)
    if priority is not None:
        opts["priority"] = setting("priority", as_priority, priority)
    return NewJob(
        id=new_id(),
        name=task.name,
        home=task.queue,
        queue=catalog.queue_for(task, delayed=bool(at or opts.get("delay"))),
        opts=opts,
        at_ms=None if at is None else round(at.timestamp() * 1000),
    )


def _opts(catalog: Catalog, options: Options) -> dict[str, Any]:
    checked = TaskOptions.of(options)
    opts: dict[str, Any] = {}
    ours: dict[str, Any] = {}
    if "attempts" in options:
        opts["attempts"] = checked.attempts
    if "backoff" in options:
        opts["backoff"] = {"type": "exponential", "delay": round(checked.backoff_s * 1000)}
    if "timeout" in options:
        ours["timeout_ms"] = checked.timeout_s is not None and max(
            1, round(checked.timeout_s * 1000)
        )
    for event in filter(options.__contains__, EVENTS):
        task = catalog.find(checked.callbacks[event]) if event in checked.callbacks else None
        ours[event] = f"{task.queue}/{task.name}" if task else False
    return opts | ({"stalldog": ours} if ours else {})
