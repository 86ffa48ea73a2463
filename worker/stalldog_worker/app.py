"""`App`: the tasks of one worker program."""

from collections.abc import Callable
from typing import Literal, TypeVar

from .jobs.task import Handler, Task
from .values import ConfigError, Duration, as_count, as_duration, as_name, as_seconds, setting

H = TypeVar("H", bound=Handler)


class App:
    """A set of tasks. `stalldog-worker MODULE:APP` runs it.

    `concurrency` is the number of slots for each queue, in each process. `prefix` is BullMQ's key
    prefix. Connections and the replica's identity come from the environment.
    """

    def __init__(self, *, concurrency: int = 10, prefix: str = "bull") -> None:
        self.concurrency = setting("concurrency", as_count, concurrency)
        self.prefix = setting("prefix", as_name, prefix)
        self.tasks: dict[str, dict[str, Task]] = {}
        """By queue, then by name."""

    def task(
        self,
        *,
        queue: str = "default",
        name: str | None = None,
        timeout: Duration | None = None,
        attempts: int = 1,
        backoff: Duration = "1s",
        on_interrupt: Literal["retry", "fail"] = "retry",
    ) -> Callable[[H], H]:
        """Run the decorated function for the jobs in `queue` that bear its name, or `name`.

        A plain `def` runs in a thread. `backoff` is the wait before the second attempt, and doubles
        for each one after it. A job's own BullMQ options `attempts` and `backoff` win over these.
        `on_interrupt` says what becomes of a job whose process died while running it.
        """
        if not isinstance(queue, str) or ":" in setting("queue", as_name, queue):
            raise ConfigError(f"queue: cannot use {queue!r}: BullMQ allows no colon in the name")
        if on_interrupt not in ("retry", "fail"):
            raise ConfigError(f"on_interrupt: cannot use {on_interrupt!r}: write retry or fail")

        def register(handler: H) -> H:
            task = Task(
                name=setting("name", as_name, name or getattr(handler, "__name__", "")),
                handler=handler,
                timeout_s=None if timeout is None else setting("timeout", as_duration, timeout),
                attempts=setting("attempts", as_count, attempts),
                backoff_s=setting("backoff", as_seconds, backoff),
                on_interrupt=on_interrupt,
            )
            tasks = self.tasks.setdefault(queue, {})
            if task.name in tasks:
                raise ConfigError(f"queue {queue} already has a task named {task.name}")
            tasks[task.name] = task
            return handler

        return register

    def run(self) -> None:
        """Take jobs until SIGTERM or SIGINT, then drain. Call it from the main thread."""
        from .jobs.runner import Runner  # A program that only imports the app needs no BullMQ.

        Runner(self).run()
