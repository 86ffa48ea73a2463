"""A task as the app declares it, and a job as its handler sees it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from stalldog_agent.values import ConfigError, Duration, as_count, as_duration, as_seconds, setting

from .schedule import Schedule

Lane = Literal["concurrent", "sequential"]
Event = Literal["on_success", "on_failure", "on_cancel"]
EVENTS: tuple[Event, ...] = ("on_success", "on_failure", "on_cancel")


@dataclass(slots=True)
class Job:
    id: str
    name: str
    queue: str
    data: Any
    attempt: int
    """1 on the first run, and one more after each failure."""
    cancelled: bool = False
    """Set when the handler should stop. A plain handler, which cannot be cancelled, may poll it."""


Handler = Callable[[Job], Any]
TaskRef = Handler | str
"""A task's function or its name. `QUEUE/NAME` tells apart tasks that share a name."""


class Options(TypedDict, total=False):
    """What an app, a task and a job can each set. The job's wins, then the task's."""

    timeout: Duration | None
    attempts: int
    backoff: Duration
    on_success: TaskRef | None
    on_failure: TaskRef | None
    on_cancel: TaskRef | None


@dataclass(frozen=True, kw_only=True, slots=True)
class TaskOptions:
    """`Options`, checked."""

    timeout_s: float | None = None
    attempts: int = 1
    backoff_s: float = 1.0
    callbacks: dict[Event, TaskRef] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Options) -> "TaskOptions":
        for name in options.keys() - Options.__optional_keys__:
            raise ConfigError(f"there is no option named {name}")
        timeout = options.get("timeout")
        callbacks = {event: it for event in EVENTS if (it := options.get(event)) is not None}
        for event, callback in callbacks.items():
            if not (callable(callback) or isinstance(callback, str)):
                raise ConfigError(f"{event}: cannot use {callback!r}: give a task or its name")
        return cls(
            timeout_s=None if timeout is None else setting("timeout", as_duration, timeout),
            attempts=setting("attempts", as_count, options.get("attempts", 1)),
            backoff_s=setting("backoff", as_seconds, options.get("backoff", 1)),
            callbacks=callbacks,
        )


@dataclass(kw_only=True, slots=True)
class Task:
    name: str
    queue: str
    handler: Handler
    options: TaskOptions
    on_interrupt: Literal["retry", "fail"] = "retry"
    lane: Lane | None = None
    """The lane that it asks for, if any."""
    names_queue: bool = True
    schedule: Schedule | None = None
    is_async: bool = field(init=False)

    def __post_init__(self) -> None:
        candidates = (self.handler, type(self.handler).__call__)
        self.is_async = any(inspect.iscoroutinefunction(it) for it in candidates)


@dataclass(frozen=True, slots=True)
class Keep:
    """How long finished jobs stay, and how many in each queue. None sets no bound."""

    age: Duration | None
    count: int | None

    def bounds(self, name: str) -> dict[str, int | None]:
        age_s = None if self.age is None else setting(f"{name}.age", as_seconds, self.age)
        count = self.count and setting(f"{name}.count", as_count, self.count)
        return {"age_ms": None if age_s is None else round(age_s * 1000), "count": count}
