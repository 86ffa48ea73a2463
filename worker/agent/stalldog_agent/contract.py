"""The health contract, version 1: what `/health` answers. Readers ignore unknown fields."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

DEFAULT_PORT = 4002
PORTS_TRIED = 64
"""From the first port up, and so the most processes of one container that are watched."""
SELF_EXIT_CODE = 75
"""EX_TEMPFAIL. Not zero, so that `restart: on-failure` brings the replica back too."""
GIL_EXIT_CODES = {1, 64}
"""Of a process that held the GIL: the number of SIGHUP, or of SIGRTMAX if the app keeps SIGHUP."""

_MOST_SECONDS = 1e10
_MOST_COUNTED = 2**53
_LONGEST_NAME = 256
_COUNTS = {"concurrency", "in_flight", "overdue", "jobs_taken", "waiting", "unlisted", "unstarted"}
_COUNTS |= {"finished", "failed", "finished_in_a_row", "failed_in_a_row", "late"}

Phase = Literal["starting", "running", "draining"]


@dataclass(frozen=True)
class OverdueJob:
    id: str
    name: str = ""
    running_s: float | None = None
    timeout_s: float | None = None


@dataclass(frozen=True)
class HeldJob:
    queue: str
    id: str
    name: str = ""
    started: bool = True
    """False for one that was fetched ahead, and waits for a slot."""
    running_s: float | None = None
    timeout_s: float | None = None
    own_timeout: bool = False
    """The app has stated that limit, so `job_timeout` does not replace it."""
    soft_timeout_s: float | None = None
    """A limit of the app's that ends no job. `job_timeout` does not go below it."""


@dataclass(frozen=True)
class HeldJobs:
    listed: tuple[HeldJob, ...] = ()
    unlisted: int = 0

    def names(self, most: int) -> str:
        names = [
            f"job {job.id}"
            + (f" ({job.name})" if job.name else "")
            + f" of {job.queue}"
            + ("" if job.started else ", not yet begun")
            for job in self.listed[:most]
        ]
        more = len(self.listed) + self.unlisted - len(names)
        rest = f"{more} more" if names else f"{more}, which the replica did not name"
        return "; ".join([*names, rest] if more else names)


@dataclass(frozen=True)
class Task:
    """How the jobs of one name have ended in this process."""

    queue: str
    name: str
    finished: int = 0
    failed: int = 0
    finished_in_a_row: int = 0
    failed_in_a_row: int = 0
    finished_age_s: float | None = None
    """Since the last one finished."""
    failed_age_s: float | None = None
    failing_s: float | None = None
    """Since the first of the failures in a row."""
    error: str | None = None
    """Of the last job, if it failed."""
    longest_s: float | None = None
    """Of those that have finished in the last five to ten minutes."""


@dataclass(frozen=True)
class Problem:
    """A side task that fails. A restart would not help, so it is no fault."""

    task: str
    error: str
    lasted_s: float


@dataclass(frozen=True)
class Lock:
    """A wait in Postgres for a lock that somebody else holds."""

    text: str
    holder_pid: int
    table: bool
    certain: bool
    """False where Postgres cannot say whose connection it is that waits."""
    age_s: float = 0.0


@dataclass(frozen=True)
class Consumer:
    """One fetch loop of one process."""

    queue: str
    running: bool
    paused: bool
    concurrency: int
    in_flight: int
    overdue: int
    fetch_silence_s: float | None
    fetch_every_s: float | None
    paused_reason: str | None = None
    overdue_jobs: tuple[OverdueJob, ...] = ()
    jobs_taken: int = 0
    last_job_taken_at: str | None = None
    last_job_taken_age_s: float | None = None
    needs: tuple[str, ...] | None = None
    unstarted: int = 0
    """The jobs that it has fetched, that are due, and that have not begun."""
    unstarted_s: float | None = None
    """The longest that one of those has waited with a slot free for it, and no excuse."""
    loop_silence_s: float | None = None
    """By how much the library's own loop is late, of one that also turns while full or paused."""
    failed_in_a_row: int = 0
    """Whatever their names."""
    failing_s: float | None = None
    """Since the first of those."""
    no_signal: str | None = None
    """Why it gives no fetch signal, with the version or the setting that would."""
    limits_every_job: bool = False
    """The app or its library is known to give each job a time limit."""

    @property
    def full(self) -> bool:
        return self.in_flight >= self.concurrency

    def depends_on(self, dependency: str) -> bool:
        return self.needs is None or dependency in self.needs


@dataclass(frozen=True)
class Container:
    """The other processes of the replica's container, each by the kernel's short name for it."""

    parents: tuple[str, ...] = ()
    """From its own parent up to process 1. Empty if it is process 1."""
    beside: tuple[str, ...] = ()
    """Those that are neither above nor below it."""
    detached: bool = False
    """Nobody waits for it, so it replaces itself where another would exit."""
    replaceable: bool = False
    """It can do that on orders too."""


@dataclass(frozen=True)
class Listens:
    """Where a replica looks for orders. None of it holds a login."""

    namespace: str
    url: str | None = None
    redis: str | None = None
    """As `HOST:PORT/DATABASE`."""


@dataclass(frozen=True)
class Identity:
    id: str
    boot_id: str
    uptime_s: float
    phase: Phase
    service: str = "worker"
    mode: str | None = None
    drain_left_s: float | None = None
    orders_via: str | None = None
    """`url` or `redis`, while it hears a watchdog."""
    attached: bool = False
    """The app has not asked for the agent, so only a stated limit may cut a job."""
    first_port: int | None = None
    """Where its search for a free port began."""
    neighbours: tuple[int, ...] = ()
    """The ports of the other processes whose search began there."""
    container: Container | None = None
    listens: Listens | None = None
    watchdog_id: str | None = None
    """From the orders in force, while it hears the watchdog that gave them."""


@dataclass(frozen=True)
class Local:
    ok: bool
    consumers: tuple[Consumer, ...]
    reason: str | None = None
    jobs: HeldJobs | None = None
    problems: tuple[Problem, ...] = ()
    ports: tuple[int, ...] = ()
    """The local ports of its TCP connections, while it has a fault or is near one."""
    tasks: tuple[Task, ...] = ()


@dataclass(frozen=True)
class Dependency:
    ok: bool
    latency_ms: float | None = None
    error: str | None = None
    last_down_age_s: float | None = None
    refusing: bool = False
    """The server answers, and turns new connections away. So the replica is not cut off."""
    sees_locks: bool = False
    lock: Lock | None = None
    foreign: bool = False
    """Of Redis: it holds no orders of the watchdog that the replica hears, so may be another."""


@dataclass(frozen=True)
class WaitList:
    queue: str
    waiting: int
    oldest_age_s: float | None = None
    paused: bool = False
    late: int = 0
    """Scheduled jobs whose time has come, and that nothing has put on the list."""
    late_s: float | None = None
    """Since the first of those fell due."""


@dataclass(frozen=True)
class Shared:
    ok: bool
    dependencies: dict[str, Dependency] = field(default_factory=dict)
    wait_lists: tuple[WaitList, ...] = ()


@dataclass(frozen=True)
class Health:
    contract: Literal[1]
    status: Literal["healthy", "unhealthy"]
    replica: Identity
    local: Local
    shared: Shared


def check_bounds(health: Health) -> Health:
    """Raises `ValueError` for an answer of the right types whose values no replica could have."""
    for part in _parts(health):
        for key, value in vars(part).items():
            if value is None:
                continue
            if key.endswith("_s") and not 0 <= value <= _MOST_SECONDS:
                raise ValueError(f"{key} is not from 0 to {_MOST_SECONDS:g}")
            if key in _COUNTS and not 0 <= value <= _MOST_COUNTED:
                raise ValueError(f"{key} is not from 0 to {_MOST_COUNTED}")
    replica, local, shared = health.replica, health.local, health.shared
    names = [replica.id, replica.service, replica.boot_id, *shared.dependencies]
    names += [consumer.queue for consumer in local.consumers]
    names += [wait_list.queue for wait_list in shared.wait_lists]
    names += [problem.task for problem in local.problems]
    if not all(0 < len(name) <= _LONGEST_NAME for name in names):
        raise ValueError(f"a name does not have 1 to {_LONGEST_NAME} characters")
    return health


def _parts(health: Health) -> Iterator[object]:
    local, shared = health.local, health.shared
    yield from (health.replica, *local.consumers, *local.problems, *shared.wait_lists)
    yield from local.tasks
    for consumer in local.consumers:
        yield from consumer.overdue_jobs
    for dependency in shared.dependencies.values():
        yield from filter(None, (dependency, dependency.lock))
    if local.jobs:
        yield from (local.jobs, *local.jobs.listed)
