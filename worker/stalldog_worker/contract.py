"""The health contract, version 1: what `/health` answers. Readers ignore unknown fields."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

DEFAULT_PORT = 4002
SELF_EXIT_CODE = 75
"""EX_TEMPFAIL. Not zero, so that `restart: on-failure` brings the replica back too."""
GIL_EXIT_CODES = {1, 64}
"""Of a process that held the GIL: the number of SIGHUP, or of SIGRTMAX if the app keeps SIGHUP."""

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]
Phase = Literal["starting", "running", "draining"]


class OverdueJob(Struct, frozen=True):
    id: str
    name: str = ""
    running_s: Seconds | None = None
    timeout_s: Seconds | None = None


class HeldJob(Struct, frozen=True, omit_defaults=True):
    queue: str
    id: str
    name: str = ""
    started: bool = True
    """False for one that was fetched ahead, and waits for a slot."""


class HeldJobs(Struct, frozen=True):
    listed: tuple[HeldJob, ...] = ()
    unlisted: Count = 0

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


class Problem(Struct, frozen=True):
    """A side task that fails. A restart would not help, so it is no fault."""

    task: Name
    error: str
    lasted_s: Seconds


class Lock(Struct, frozen=True, kw_only=True):
    """A wait in Postgres for a lock that somebody else holds."""

    text: str
    holder_pid: int
    table: bool
    certain: bool
    """False where Postgres cannot say whose connection it is that waits."""
    age_s: Seconds = 0.0


class Consumer(Struct, frozen=True, kw_only=True):
    """One fetch loop of one process."""

    queue: Name
    running: bool
    paused: bool
    paused_reason: str | None = None
    concurrency: Count
    in_flight: Count
    overdue: Count
    overdue_jobs: tuple[OverdueJob, ...] = ()
    jobs_taken: Count = 0
    last_job_taken_at: str | None = None
    last_job_taken_age_s: Seconds | None = None
    fetch_silence_s: Seconds | None
    fetch_every_s: Seconds | None
    needs: tuple[str, ...] | None = None

    @property
    def full(self) -> bool:
        return self.in_flight >= self.concurrency

    def depends_on(self, dependency: str) -> bool:
        return self.needs is None or dependency in self.needs


class Identity(Struct, frozen=True, kw_only=True):
    id: Name
    service: Name = "worker"
    boot_id: Name
    uptime_s: Seconds
    phase: Phase
    mode: str | None = None
    drain_left_s: Seconds | None = None


class Local(Struct, frozen=True, kw_only=True):
    ok: bool
    reason: str | None = None
    consumers: tuple[Consumer, ...]
    jobs: HeldJobs | None = None
    problems: tuple[Problem, ...] = ()
    ports: tuple[int, ...] = ()
    """The local ports of its TCP connections, while it has a fault or is near one."""


class Dependency(Struct, frozen=True, kw_only=True):
    ok: bool
    latency_ms: float | None = None
    error: str | None = None
    last_down_age_s: Seconds | None = None
    refusing: bool = False
    """The server answers, and turns new connections away. So the replica is not cut off."""
    sees_locks: bool = False
    lock: Lock | None = None


class WaitList(Struct, frozen=True, kw_only=True):
    queue: Name
    waiting: Count
    oldest_age_s: Seconds | None = None
    paused: bool = False


class Shared(Struct, frozen=True, kw_only=True):
    ok: bool
    dependencies: dict[Name, Dependency] = {}
    wait_lists: tuple[WaitList, ...] = ()


class Health(Struct, frozen=True, kw_only=True):
    contract: Literal[1]
    status: Literal["healthy", "unhealthy"]
    replica: Identity
    local: Local
    shared: Shared
