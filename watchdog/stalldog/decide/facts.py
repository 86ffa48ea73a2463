"""What one round observed. All times are seconds on the store's clock."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from stalldog_agent.clients.locks import Locks
from stalldog_agent.contract import Container, Health, HeldJob, HeldJobs, Task
from stalldog_agent.local_fault import Timings
from stalldog_agent.stacks import Stacks
from stalldog_agent.values import Mode

SERVER_KINDS = ("redis", "postgres")
LONG_AGO = -1e18
"""Minus infinity, in a form that JSON can hold."""


def task_key(of: Task | HeldJob) -> str:
    return f"{of.queue}/{of.name}"


class Endpoint(Struct, frozen=True):
    url: str
    address: str
    """The IP address to connect to. The URL's host may stand for many."""
    port: int


class EngineCheck(Struct, frozen=True):
    """Docker's own verdict, for a container that has opted in to being judged by it."""

    status: Literal["starting", "healthy", "unhealthy"]
    detail: str
    cycle_s: float
    """The longest that Docker takes to check again."""


class Replica(Struct, frozen=True, kw_only=True):
    """What a runtime knows about one replica."""

    key: str
    """Stays the same when the replica restarts."""
    service: str
    name: str
    endpoint: Endpoint | None
    other_addresses: tuple[str, ...] = ()
    incarnation: str | None = None
    """Changes when the process restarts. None where only an address is known."""
    pid: int | None = None
    seen_at: float = 0.0
    ignored: str | None = None
    """A reason code: one_off, paused, stopping or stopped."""
    exited: bool = False
    exit_code: int | None = None
    """Of the last process that ended."""
    restarts: int | None = None
    """How often its restart policy has started it again."""
    told_to_stop: bool = False
    runs: bool = False
    """Of one known only by address: whatever has that address is a container that runs."""
    expected: bool = True
    """False for a container that may be no worker, and whose end is then no news."""
    label_mode: Mode | None = None
    misconfigured: str | None = None
    cannot_exit: str | None = None
    cannot_restart: str | None = None
    stop_grace_s: float | None = None
    """None where nobody has stated one."""
    restart_command: str | None = None
    """What an operator could type, in the runtime's words."""
    restart_by_id: tuple[str, ...] = ()
    """Where only an address is known: that command, but for the name of what to restart."""
    known_as: str | None = None
    """Where only an address is known: the container's name, by the engine's DNS."""
    manager: str | None = None
    """Swarm or Kubernetes, which may replace it by a check of its own."""
    check: EngineCheck | None = None
    depends_on: tuple[str, ...] = ()
    """The declared dependencies that apply to it, by the names of their readings."""
    host_names: tuple[str, ...] = ()
    """What others may call it, by which it is known to be a dependency itself."""
    part_of: str | None = None
    """For a process on a later port: the key by which its runtime knows the whole."""
    one_of_several: bool = False

    # The core fills these in, from its service's settings and its answer.
    servers: dict[str, str] = {}
    orders_via: str | None = "redis"
    """How a mode or a grant reaches it: `url`, the name of a Redis, or not at all."""
    not_hearing: str | None = None
    """Why its answers have long shown that no orders reach it."""
    container: Container | None = None
    shares: bool = False
    """A restart would end other programs or replicas too."""
    in_place: bool = False
    """So would an exit, and it is to replace itself instead."""

    @property
    def whole(self) -> str:
        return self.part_of or self.key

    def server(self, kind: str) -> str:
        return self.servers.get(kind, kind)


class Trouble(StrEnum):
    """Why a sample holds no health document."""

    NOT_CONTRACT = "not_contract"
    NO_ANSWER = "no_answer"
    """It accepted the connection and sent nothing, as a frozen process does."""
    REFUSED = "refused"
    UNREACHABLE = "unreachable"


class Sample(Struct, frozen=True):
    """One request for `/health`."""

    at: float
    """When it was sent."""
    health: Health | None = None
    trouble: Trouble | None = None
    detail: str = ""
    incarnation: str | None = None
    """The replica's, when it was sent."""

    @property
    def silent(self) -> bool:
        return self.trouble not in (None, Trouble.NOT_CONTRACT)


class Scope(StrEnum):
    SHARED = "shared"
    """Redis and Postgres: any replica whose server it is may need it, unasked."""
    REPORTED = "reported"
    """Any other that replicas name in their answers. It bears on those that do."""
    DECLARED = "declared"
    HINTED = "hinted"
    """By Compose's `depends_on`."""


class Reading(Struct, frozen=True):
    """One probe of a dependency by the watchdog itself."""

    at: float
    """When it began."""
    error: str | None = None
    misconfigured: bool = False
    scope: Scope = Scope.SHARED
    host: str | None = None
    by_engine: bool = False
    """It is Docker's word on a container, and so no sign that the network works."""


class RestartReport(Struct, frozen=True):
    error: str | None = None
    """The runtime's own words."""
    restarted: bool = True
    note: str | None = None
    """Something that the operator must put right, though the restart was made."""


class Recheck(Struct, frozen=True):
    """The evidence was saved, and the replica and its dependencies were asked again."""

    begun_at: float
    ended_at: float


class Cut(Struct, frozen=True):
    """The jobs that a process held when a heal ended it."""

    jobs: HeldJobs
    certain: bool
    """By its last word. Otherwise by its last answer, since which some may have ended."""


class Stop(StrEnum):
    """How an operator has stopped a service's last replica to end."""

    ALONE = "alone"
    WITH_ITS_PROJECT = "with_its_project"


class Contact(Struct, frozen=True, kw_only=True):
    """How people and replicas know this watchdog."""

    cli: str = "watchdog"
    """What an operator types before a command's own words."""
    page_url: str | None = None
    watchdog_id: str | None = None


class Observation(Struct, frozen=True, kw_only=True):
    now: float
    contact: Contact = Contact()
    replicas: tuple[Replica, ...] = ()
    samples: dict[str, Sample] = {}
    """The latest for each replica, by key. A slow replica's may be from an earlier round."""
    readings: dict[str, Reading] = {}
    heartbeats: frozenset[str] = frozenset()
    """The boot ids whose heartbeat is fresh."""
    locks: dict[str, Locks] = {}
    """By the name of the Postgres."""
    runtime_problems: dict[str, str] = {}
    store_problem: str | None = None
    damage: dict[str, str] = {}
    """What is wrong with the stored state, or was and has been mended, by a key for each."""
    rechecked: dict[str, Recheck] = {}
    restarting: frozenset[str] = frozenset()
    """The keys for which this process has a restart call under way."""
    reports: dict[str, RestartReport] = {}
    cuts: dict[str, Cut] = {}
    """By boot id."""
    goodbyes: frozenset[str] = frozenset()
    """The boot ids of processes that have said that they end on purpose."""
    stacks: dict[str, Stacks | None] = {}
    """Of the replicas that the last round asked about. None for one that gave none."""
    logs: dict[str, str] = {}
    named_services: frozenset[str] = frozenset()
    """Those that the settings name. An engine finds the others."""
    engine_ok: bool | None = None
    """None with no engine."""
    unresolved: dict[str, str] = {}
    """For a service whose name has no address: why."""
    stops: dict[str, Stop] = {}


class Limits(Struct, frozen=True, kw_only=True):
    """The numbers that one service is judged and governed by."""

    timings: Timings
    backlog_after_s: float
    budget: int | None
    """Heals for each window. None: by the number of its replicas."""
    budget_window_s: float
    restart_shared: bool = False
    stuck_after_s: float = 60.0
    job_timeouts: dict[str, float] = {}
    min_replicas: int | None = None
    """None: one, once the service has been seen."""
    depends_on: tuple[str, ...] = ()
    servers: dict[str, str] = {}
    """For `redis` and `postgres`, where the watchdog has a URL: the name of that dependency."""
    redis_place: str | None = None
    """Where its orders are put, as `HOST:PORT/DATABASE`."""
    namespace: str = ""
    restart_command: str | None = None


class ServiceLimits(Struct, frozen=True, kw_only=True):
    default: Limits
    services: dict[str, Limits] = {}

    def of(self, service: str) -> Limits:
        return self.services.get(service, self.default)
