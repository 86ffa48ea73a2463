"""`app.jobs`: enqueue, look at, cancel and retry an app's jobs, from any process."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial, wraps
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, Unpack, get_args

import redis
from msgspec.structs import replace
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from stalldog_agent.clients.connect import sync_client
from stalldog_agent.settings import Settings
from stalldog_agent.values import ConfigError, Duration, as_count, setting

from .app_config import AppConfig
from .ending import failure
from .new_job import NewJob, as_id, encoded, new_id, template
from .scripts import SOCKET_TIMEOUT_S, Scripts
from .stored import CANCELLED, Stored
from .task import Options, TaskRef

P = ParamSpec("P")
T = TypeVar("T")

State = Literal[
    "waiting", "delayed", "waiting-children", "active", "completed", "failed", "cancelled"
]
STATES: tuple[State, ...] = get_args(State)

_AT_ONCE = 500
"""Redis serves nobody else while a script runs."""


class JobRef(NamedTuple):
    queue: str
    id: str


@dataclass(frozen=True, kw_only=True, slots=True)
class JobInfo:
    queue: str
    id: str
    name: str
    state: State
    data: Any
    result: Any
    error: str | None
    """Why its last attempt failed, or why it was not run."""
    traceback: str | None
    """Of the last exception that its handler raised."""
    attempts_made: int
    enqueued_at: datetime | None
    finished_at: datetime | None

    @property
    def ref(self) -> JobRef:
        return JobRef(self.queue, self.id)


class Jobs:
    """Safe to share between threads. Bad input raises `ConfigError`, and changes nothing."""

    def __init__(self, app: AppConfig) -> None:
        settings = Settings.from_environment(required=["REDIS_URL"])
        self._app = app
        self._catalog = app.catalog
        self._redis = sync_client(redis_url_of(settings), SOCKET_TIMEOUT_S)
        self._scripts = Scripts(app, settings.namespace)

    def enqueue(
        self,
        task: TaskRef,
        data: Any = None,
        *,
        id: str | None = None,
        at: datetime | None = None,
        delay: Duration | None = None,
        priority: int | None = None,
        after: Iterable[JobRef] | None = None,
        **options: Unpack[Options],
    ) -> JobRef:
        """Add one job. If a job with that `id` exists, in any state, that one is returned."""
        found = self._catalog.find(task)
        job = template(self._catalog, found, at=at, delay=delay, priority=priority, options=options)
        job.data = encoded(data, self._app.max_payload)
        if id is not None:
            job.id = setting("id", as_id, id)
        one = isinstance(after, JobRef) or not isinstance(after or (), Iterable)
        children: list[Any] = [after] if one else list(after or ())
        if not all(isinstance(child, JobRef) for child in children):
            raise ConfigError("after: give a list of what enqueue returned")
        if children and at is not None:
            raise ConfigError("give at or after, not both")
        return self._add([job], children)[0]

    def enqueue_many(
        self,
        task: TaskRef,
        payloads: Iterable[Any],
        *,
        ids: Iterable[str] | None = None,
        at: datetime | None = None,
        delay: Duration | None = None,
        priority: int | None = None,
        **options: Unpack[Options],
    ) -> list[JobRef]:
        """Add a job for each payload, in order. All are checked before the first is sent."""
        found = self._catalog.find(task)
        job = template(self._catalog, found, at=at, delay=delay, priority=priority, options=options)
        if isinstance(payloads, str | dict):
            raise ConfigError("payloads: give a list, with one payload for each job")
        texts = [encoded(data, self._app.max_payload) for data in payloads]
        names = [new_id() for _ in texts] if ids is None else [setting("id", as_id, i) for i in ids]
        if len(names) != len(texts):
            raise ConfigError(f"ids: {len(names)} were given, for {len(texts)} payloads")
        jobs = [replace(job, id=id, data=text) for id, text in zip(names, texts, strict=True)]
        return [ref for part in _parts(jobs) for ref in self._add(part, [])]

    def get(self, job: JobRef) -> JobInfo | None:
        """None if there is no such job, or if it has expired."""
        found = self._run("get", queue=_ref(job).queue, id=job.id)
        return _info(job.queue, found[0], Stored.read(job.id, found[1])) if found else None

    def find(self, queue: str, state: State, *, limit: int = 100, skip: int = 0) -> list[JobInfo]:
        """The jobs in a state: the next to run first, or the last that finished."""
        self._catalog.lane(queue)
        if state not in STATES:
            raise ConfigError(f"state: cannot use {state!r}: write one of {', '.join(STATES)}")
        limit, skip = setting("limit", as_count, limit), skip and setting("skip", as_count, skip)
        found = self._run("list", queue=queue, state=state, limit=limit, skip=skip)
        return [_info(queue, state, Stored.read(id, flat)) for id, flat in found if flat]

    def cancel(self, job: JobRef) -> bool:
        """False if it has finished or does not exist. A running one is told to stop."""
        if not (found := self._ask_master("get", queue=_ref(job).queue, id=job.id)):
            return False
        # BullMQ asks for no lock from the token "0".
        ending = failure(self._catalog, job.queue, Stored.read(job.id, found[1]), "0", CANCELLED)
        return bool(self._ask_master("cancel", queue=job.queue, ending=ending))

    def retry(self, job: JobRef) -> bool:
        """Enqueue a failed or cancelled job again. False if it is neither, or a child of it is."""
        queue = _ref(job).queue
        return bool(self._ask_master("retry", queue=queue, ids=[job.id], cancelled_too=True)[0])

    def retry_failed(self, queue: str) -> int:
        """Enqueue the queue's failed jobs again, in the order that they failed. Says how many."""
        self._catalog.lane(queue)
        key = f"{self._scripts.queue_key(queue)}failed"
        ids: Any = self._at_master(lambda master: master.zrange(key, 0, -1))
        retried = 0
        while True:  # A job that failed before one of its children must wait for that one's retry.
            replies = [self._ask_master("retry", queue=queue, ids=part) for part in _parts(ids)]
            if not (moved := sum(count for count, _ in replies)):
                return retried
            retried, ids = retried + moved, [id for _, blocked in replies for id in blocked]

    def set_limit(self, queue: str, slots: int | None) -> None:
        """Give a concurrent queue this many slots in each replica. None goes back to the code's."""
        if self._catalog.lane(queue) == "sequential":
            raise ConfigError(f"{queue} is sequential, and runs one job at a time")
        value = None if slots is None else str(setting("limit", as_count, slots))
        self._set(self._scripts.keys.limits, self._scripts.queue_key(queue), value)

    def set_route(self, task: TaskRef, queue: str | None) -> None:
        """Send the task's jobs to this queue from now on. None goes back to the code's."""
        found = self._catalog.find(task)
        if queue is not None and queue not in self._catalog.lanes:
            known = ", ".join(f"{it} ({lane})" for it, lane in self._catalog.lanes.items())
            raise ConfigError(f"the app has no queue {queue!r}; use {known}, or add app.queue(...)")
        field = self._scripts.queue_key(found.queue) + found.name
        self._set(self._scripts.keys.routes, field, queue)

    def limits(self) -> dict[str, int]:
        """The slots that each replica has for each queue, before any back-pressure."""
        stored, key = self._read(self._scripts.keys.limits), self._scripts.queue_key
        queues = self._catalog.lanes
        return {it: self._app.ceiling(it, int(stored.get(key(it), 0))) for it in queues}

    def routes(self) -> dict[str, str]:
        """The queue that each task's jobs go to, by `QUEUE/NAME`."""
        stored, catalog, routes = self._read(self._scripts.keys.routes), self._catalog, {}
        for task in catalog.all_tasks():
            route = stored.get(self._scripts.queue_key(task.queue) + task.name, "")
            queue = route if route in catalog.lanes else catalog.queue_for(task)
            routes[f"{task.queue}/{task.name}"] = queue
        return routes

    def _add(self, jobs: Sequence[NewJob], after: list[JobRef]) -> list[JobRef]:
        queues = self._run("enqueue", jobs=jobs, after=after)
        if isinstance(queues, str):
            raise ConfigError(queues)
        return [JobRef(queue, job.id) for queue, job in zip(queues, jobs, strict=True)]

    def _set(self, key: str, field: str, value: str | None) -> None:
        if value is None:
            self._patiently(lambda: self._redis.hdel(key, field))
        else:
            self._patiently(lambda: self._redis.hset(key, field, value))

    def _read(self, key: str) -> dict[Any, Any]:
        return self._patiently(lambda: self._redis.hgetall(key))

    def _run(self, script: str, **input: Any) -> Any:
        return self._patiently(partial(self._scripts.run, self._redis, script, **input))

    def _ask_master(self, script: str, **input: Any) -> Any:
        return self._at_master(lambda master: self._scripts.run(master, script, **input))

    def _at_master(self, call: Callable[[redis.Redis], T]) -> T:
        """For a change that may find nothing to do: a demoted master's "no" may be stale."""

        def attempt() -> T:
            with self._redis.client() as master:  # type: ignore[no-untyped-call]
                master.delete(self._scripts.keys.nothing)
                return call(master)

        return self._patiently(attempt)

    def _patiently(self, call: Callable[[], T]) -> T:
        """Through a failover. Each of our requests may be sent twice."""
        return Retrying(
            retry=retry_if_exception(_may_pass),
            stop=stop_after_delay(self._app.patience_s),
            wait=wait_fixed(0.2),
            reraise=True,
        )(call)


class AsyncJobs:
    """`Jobs` for async code: the same methods, to be awaited, on any event loop."""

    def __init__(self, jobs: Jobs) -> None:
        self.enqueue = _in_thread(jobs.enqueue)
        self.enqueue_many = _in_thread(jobs.enqueue_many)
        self.get = _in_thread(jobs.get)
        self.find = _in_thread(jobs.find)
        self.cancel = _in_thread(jobs.cancel)
        self.retry = _in_thread(jobs.retry)
        self.retry_failed = _in_thread(jobs.retry_failed)
        self.set_limit = _in_thread(jobs.set_limit)
        self.set_route = _in_thread(jobs.set_route)
        self.limits = _in_thread(jobs.limits)
        self.routes = _in_thread(jobs.routes)


def redis_url_of(settings: Settings) -> str:
    if not settings.redis_url:
        raise ConfigError("REDIS_URL is not set; write it as redis://host:6379")
    return settings.redis_url


def _ref(job: JobRef) -> JobRef:
    if not isinstance(job, JobRef | JobInfo):
        raise ConfigError(f"cannot use {job!r}: give what enqueue returned, or JobRef(queue, id)")
    return job


def _in_thread(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, *args, **kwargs)

    return call


def _may_pass(error: BaseException) -> bool:
    passing = redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError
    return isinstance(error, passing) and not isinstance(error, redis.AuthenticationError)


def _parts(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE)]


def _info(queue: str, state: State, job: Stored) -> JobInfo:
    def moment(field: str) -> datetime | None:
        time_ms = job.number(field)
        return datetime.fromtimestamp(time_ms / 1000, UTC) if 0 < time_ms < 2**47 else None

    traces = job.decoded("stacktrace")
    return JobInfo(
        queue=queue,
        id=job.id,
        name=job.name,
        state=state,
        data=job.decoded("data"),
        result=job.decoded("returnvalue"),
        error=None if state == "completed" else job.fields.get("failedReason"),
        traceback=str(traces[-1]) if traces and isinstance(traces, list) else None,
        attempts_made=job.attempts_made,
        enqueued_at=moment("timestamp"),
        finished_at=moment("finishedOn"),
    )
