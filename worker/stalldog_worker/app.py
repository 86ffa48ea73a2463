"""`App`: the tasks of one worker program."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Never, TypeVar, Unpack

from stalldog_agent.values import ConfigError, Duration, as_count, as_name, setting

from .jobs.app_config import AppConfig
from .jobs.catalog import DEFAULT_QUEUE, SEQUENTIAL_QUEUE, as_queue
from .jobs.schedule import schedule_of
from .jobs.task import Handler, Lane, Options, Task, TaskOptions

if TYPE_CHECKING:
    from .jobs.client import AsyncJobs, Jobs
    from .jobs.embedded import Embedded

H = TypeVar("H", bound=Handler)


class App(AppConfig):
    """A set of tasks. `stalldog-worker MODULE:APP` runs it.

    `concurrency` is the number of slots for each queue, in each process. `prefix` is BullMQ's key
    prefix. `max_payload` is in bytes. `patience` is how long `jobs` tries while Redis is away.
    `defaults` hold for every task. Connections and the replica's identity come from the
    environment.
    """

    def queue(self, name: str, *, lane: Lane | None = None, concurrency: int | None = None) -> None:
        """Set up a queue: to give it slots of its own, or to route tasks to it later."""
        name = setting("queue", as_queue, name)
        self.catalog.declare(name, lane)
        if concurrency is not None:
            self.catalog.concurrency[name] = setting("concurrency", as_count, concurrency)

    def task(
        self,
        *positional: Never,
        queue: str | None = None,
        lane: Lane | None = None,
        name: str | None = None,
        every: Duration | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        catch_up: Duration = "10s",
        on_interrupt: Literal["retry", "fail"] = "retry",
        **options: Unpack[Options],
    ) -> Callable[[H], H]:
        """Run the decorated function for the jobs in `queue` that bear its name, or `name`.

        A plain `def` runs in a thread. `backoff` is the wait before the second attempt, and doubles
        for each one after it. `on_interrupt` says what becomes of a job whose process died while
        running it. With `every` or `cron` each slot makes a job, if at most `catch_up` late.
        """
        if positional:
            raise ConfigError('write @app.task(), or name each option: @app.task(queue="store")')
        if on_interrupt not in ("retry", "fail"):
            raise ConfigError(f"on_interrupt: cannot use {on_interrupt!r}: write retry or fail")
        schedule = schedule_of(every, cron, timezone, catch_up)
        checked = TaskOptions.of(self._defaults | options)
        if queue is not None:
            home = setting("queue", as_queue, queue)
        else:
            in_order = lane == "sequential" or (schedule and lane is None)
            home = SEQUENTIAL_QUEUE if in_order else DEFAULT_QUEUE

        def register(handler: H) -> H:
            task = Task(
                name=setting("name", as_name, name or getattr(handler, "__name__", "")),
                queue=home,
                handler=handler,
                options=checked,
                on_interrupt=on_interrupt,
                lane=lane,
                names_queue=queue is not None,
                schedule=schedule,
            )
            self.catalog.add(task)
            return handler

        return register

    @cached_property
    def jobs(self) -> "Jobs":
        from .jobs.client import Jobs

        return Jobs(self)

    @cached_property
    def async_jobs(self) -> "AsyncJobs":
        from .jobs.client import AsyncJobs

        return AsyncJobs(self.jobs)

    def run(self) -> None:
        """Take jobs until SIGTERM or SIGINT, then drain. Call it from the main thread."""
        from .jobs.runner import Runner  # A program that only imports the app needs no BullMQ.

        Runner(self).run()

    def running(self) -> "Embedded":
        """Take jobs inside a server's process, for the length of a `with` or an `async with`."""
        from .jobs.embedded import Embedded

        return Embedded(self)
