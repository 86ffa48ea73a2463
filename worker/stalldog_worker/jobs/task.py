"""A task as the app declares it, and a job as its handler sees it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal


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


@dataclass(kw_only=True, slots=True)
class Task:
    name: str
    handler: Handler
    timeout_s: float | None
    attempts: int
    backoff_s: float
    on_interrupt: Literal["retry", "fail"]
    is_async: bool = field(init=False)

    def __post_init__(self) -> None:
        candidates = (self.handler, type(self.handler).__call__)
        self.is_async = any(inspect.iscoroutinefunction(it) for it in candidates)
