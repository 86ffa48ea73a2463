"""An app's tasks and queues, and the lane of each queue."""

from stalldog_agent.values import ConfigError, as_name, setting

from .task import Lane, Task, TaskOptions, TaskRef

DEFAULT_QUEUE = "default"
SEQUENTIAL_QUEUE = "sequential"
LANES: tuple[Lane, ...] = ("concurrent", "sequential")


def as_queue(value: object) -> str:
    if not isinstance(value, str) or ":" in value:
        raise ConfigError("a queue's name is text, and BullMQ allows no colon in it")
    return as_name(value)


class Catalog:
    def __init__(self) -> None:
        self.tasks: dict[str, dict[str, Task]] = {}
        """By queue, then by name."""
        self.concurrency: dict[str, int] = {}
        """For the queues that set their own."""
        self._declared: dict[str, Lane] = {}
        self._callbacks: list[Task] = []
        self._lanes: dict[str, Lane] | None = None

    def declare(self, queue: str, lane: Lane | None) -> None:
        if lane is not None:
            if lane not in LANES:
                raise ConfigError(f"lane: cannot use {lane!r}: write concurrent or sequential")
            known = "sequential" if queue == SEQUENTIAL_QUEUE else self._declared.get(queue, lane)
            if known != lane:
                raise ConfigError(f"queue {queue} is {known}; a {lane} lane needs another queue")
            self._declared[queue] = lane
        self.tasks.setdefault(queue, {})
        self._lanes = None

    def add(self, task: Task) -> None:
        self.declare(task.queue, task.lane)
        for helper in [it for it in self._callbacks if it.handler == task.handler]:
            self._callbacks.remove(helper)  # The app now declares that callback itself.
            del self.tasks[helper.queue][helper.name]
        if task.name in self.tasks[task.queue]:
            raise ConfigError(f"queue {task.queue} already has a task named {task.name}")
        self.tasks[task.queue][task.name] = task
        for event, callback in task.options.callbacks.items():
            if callable(callback) and not any(it.handler == callback for it in self.all_tasks()):
                name = setting(event, as_name, getattr(callback, "__name__", ""))
                helper = Task(name=name, queue=task.queue, handler=callback, options=TaskOptions())
                self.add(helper)
                self._callbacks.append(helper)

    def all_tasks(self) -> list[Task]:
        return [task for tasks in self.tasks.values() for task in tasks.values()]

    @property
    def lanes(self) -> dict[str, Lane]:
        """Every queue that a worker of this app takes jobs from."""
        if self._lanes is None:
            used = [self.queue_for(task, delayed=True) for task in self.all_tasks()]
            self._lanes = {queue: self._lane_of(queue) for queue in [*self.tasks, *used]}
        return self._lanes

    def _lane_of(self, queue: str) -> Lane:
        tasks = [it for it in self.tasks.get(queue, {}).values() if it not in self._callbacks]
        periodic = bool(tasks) and all(task.schedule for task in tasks)
        in_order = periodic or queue == SEQUENTIAL_QUEUE
        return self._declared.get(queue, "sequential" if in_order else "concurrent")

    def queue_for(self, task: Task, *, delayed: bool = False) -> str:
        """Where its jobs go, unless an operator has routed them."""
        wants_order = task.schedule or (delayed and not task.names_queue)
        if wants_order and task.lane is None and self._lane_of(task.queue) != "sequential":
            return SEQUENTIAL_QUEUE
        return task.queue

    def limits_every_job(self, queue: str) -> bool:
        """A queue with no task of its own is there for any that an operator routes to it."""
        tasks = self.all_tasks()
        own = [it for it in tasks if queue in (it.queue, self.queue_for(it, delayed=True))]
        return all(task.options.timeout_s for task in own or tasks)

    def find(self, wanted: TaskRef) -> Task:
        found = [
            task
            for task in self.all_tasks()
            if wanted in (task.handler, task.name, f"{task.queue}/{task.name}")
        ]
        if len(found) == 1:
            return found[0]
        name = getattr(wanted, "__name__", wanted)
        if found:
            choices = " or ".join(f"{task.queue}/{task.name}" for task in found)
            raise ConfigError(f"{name} names several tasks; write {choices}")
        names = ", ".join(sorted({task.name for task in self.all_tasks()})) or "none"
        raise ConfigError(f"the app has no task {name!r}; it has {names}")

    def lane(self, queue: str) -> Lane:
        if queue not in self.lanes:
            raise ConfigError(f"the app has no queue {queue!r}; it has {', '.join(self.lanes)}")
        return self.lanes[queue]

    def check(self) -> None:
        """What can be checked only once every task is declared."""
        if not self.all_tasks():
            raise ConfigError("the app has no task; add one with @app.task(queue=...)")
        for task in self.all_tasks():
            for callback in task.options.callbacks.values():
                self.find(callback)
        for queue, slots in self.concurrency.items():
            if slots > 1 and self.lanes[queue] == "sequential":
                raise ConfigError(f"concurrency: {queue} is sequential, and runs one job at a time")
