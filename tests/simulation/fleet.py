"""The simulated world: what is really so, and what a watchdog would see of it."""

from dataclasses import dataclass, field

from stalldog.decide.facts import Endpoint, Replica, Sample, Trouble
from stalldog_agent import contract

from .jobs import SLOTS, Jobs

DEPENDENCIES = ("redis", "postgres")
NEVER = float("inf")


@dataclass
class Process:
    """One replica, over all of its restarts."""

    service: str
    name: str
    by_address: bool
    """Found by --target: no incarnation is known, and it cannot be restarted."""
    takes_grants: bool = True
    has_restart_policy: bool = True
    boots: int = 0
    born_at: float = -100.0
    ready_at: float = -100.0
    fetched_at: float = 0.0
    fetches_from: float = 0.0
    """A healthy client may take a while to reconnect after an outage."""

    # Faults that a restart cures.
    parked: bool = False
    overdue: bool = False
    frozen_at: float = NEVER
    isolated: bool = False
    failing: bool = False
    # Faults that it does not.
    born_failing: bool = False
    crashes_after_s: float | None = None
    """Zero for one that crashes before it opens its port."""
    born_parked: bool = False
    born_isolated: bool = False
    # States that are no fault at all.
    app_paused: bool = False
    slow_child_until: float = -NEVER
    recycles_after_s: float | None = None
    garbled: bool = False
    firewalled: bool = False
    set_aside: str | None = None
    drains_until: float | None = None
    back_at: float | None = None
    hangs_in_drain: bool = False

    was_frozen_at: float = NEVER
    thawed_at: float = -NEVER
    heard_boot_id: str | None = None
    being_healed: bool = False
    faulty_since: float = NEVER
    down_at: dict = field(default_factory=dict)
    jobs: Jobs = field(default_factory=Jobs)
    waiting: int = 0
    """In its service's wait list."""
    restarts: int = 0
    exit_code: int | None = None

    @property
    def key(self):
        return f"{self.service}@{self.name}" if self.by_address else self.name

    @property
    def boot_id(self):
        return f"{self.name}#{self.boots}"

    @property
    def frozen(self):
        return self.frozen_at != NEVER

    @property
    def busy(self):
        return len(self.jobs.running) == SLOTS

    @property
    def hung(self):
        """On jobs of a task that is always short. Those of `export` are long by nature."""
        return self.jobs.holds("save")

    @property
    def wedged(self):
        """It takes no job, though its fetches are answered or it has no slot to fetch for."""
        never_starts = self.jobs.unstarted_since is not None and self.slow_child_until == NEVER
        return never_starts or self.jobs.loop_hung_since is not None

    @property
    def faulty(self):
        return self.parked or self.overdue or self.frozen or self.isolated or self.wedged

    def takes_jobs(self, now):
        unfit = self.parked or self.frozen or self.wedged or self.crashes_after_s is not None
        resting = self.busy or self.app_paused or self.set_aside or self.drains_until is not None
        return self.alive and now >= self.ready_at and not (unfit or resting)

    @property
    def alive(self):
        return self.back_at is None and self.set_aside != "stopped"

    def exit(self, back_at, code=None):
        """With a `code`, it is its restart policy that starts it again."""
        self.back_at, self.drains_until, self.exit_code = back_at, None, code
        self.restarts += code is not None
        self.parked = self.overdue = self.isolated = self.failing = self.app_paused = False
        self.jobs = Jobs(self.jobs.now)
        self.frozen_at = self.faulty_since = NEVER

    def boot(self, now, start_s):
        self.boots += 1
        self.born_at, self.ready_at, self.fetched_at = now, now + start_s, now + start_s
        self.back_at, self.being_healed, self.down_at = None, False, {}
        self.parked, self.isolated = self.born_parked, self.born_isolated
        self.failing = self.born_failing
        if self.crashes_after_s == 0:
            self.exit(now + 1.5, code=1)

    def cure(self):
        self.parked = self.overdue = self.isolated = self.garbled = self.firewalled = False
        self.born_parked = self.born_isolated = self.hangs_in_drain = False
        self.failing = self.born_failing = self.app_paused = False
        self.crashes_after_s = self.recycles_after_s = None
        self.jobs.running, self.jobs.unstarted_since, self.jobs.loop_hung_since = [], None, None
        self.frozen_at = NEVER

    def live(self, now, down):
        """Time passes. `down` holds the dependencies that are really down."""
        for name in down | ({"postgres"} if self.isolated else set()):
            self.down_at[name] = now
        self.jobs.now = now
        if now > self.slow_child_until:
            self.jobs.unstarted_since = None
        stuck = self.parked or self.frozen or self.set_aside or "redis" in down
        if self.busy or self.app_paused or not (stuck or now < self.fetches_from):
            self.fetched_at = max(now, self.fetched_at)
        self.faulty_since = min(self.faulty_since, now) if self.faulty else NEVER

    def describe(self, now):
        return Replica(
            key=self.key,
            service=self.service,
            name=self.key,
            endpoint=Endpoint("http://simulated/health", self.name, 4002),
            incarnation=None if self.by_address else str(self.boots),
            seen_at=now,
            ignored=None if self.by_address else self.set_aside,
            exited=not self.by_address and not self.alive,
            restarts=None if self.by_address else self.restarts,
            exit_code=None if self.by_address else self.exit_code,
            told_to_stop=not self.by_address and self.set_aside == "stopped",
            cannot_restart="no socket" if self.by_address else None,
            cannot_exit=None if self.has_restart_policy else "no restart policy",
            restart_command=None if self.by_address else f"restart {self.name}",
            stop_grace_s=None if self.by_address else 4.0,
        )

    def answer(self, now, cut):
        incarnation = None if self.by_address else str(self.boots)
        if cut:
            trouble = cut
        elif not self.alive:
            trouble = Trouble.REFUSED
        elif self.frozen or self.firewalled or self.set_aside:
            trouble = Trouble.NO_ANSWER
        elif self.garbled:
            trouble = Trouble.NOT_CONTRACT
        else:
            return Sample(now, self._health(now), incarnation=incarnation)
        return Sample(now, None, trouble, "simulated", incarnation)

    def _health(self, now):
        draining = self.drains_until is not None
        consumer = contract.Consumer(
            queue="q",
            running=True,
            paused=self.app_paused,
            concurrency=SLOTS,
            in_flight=max(len(self.jobs.running), int(self.overdue)),
            overdue=int(self.overdue),
            fetch_silence_s=max(0.0, now - self.fetched_at),
            fetch_every_s=1.0,
            **self.jobs.facts(),
        )
        dependencies = {
            name: _DOWN if self.down_at.get(name) == now else _UP for name in DEPENDENCIES
        }
        return contract.Health(
            contract=1,
            status="healthy",  # The watchdog must go by the facts, whatever this says.
            replica=contract.Identity(
                id=self.name,
                boot_id=self.boot_id,
                uptime_s=now - self.born_at,
                phase="draining" if draining else "running" if now >= self.ready_at else "starting",
                drain_left_s=max(0.0, self.drains_until - now) if draining else None,
            ),
            local=contract.Local(
                ok=True, consumers=(consumer,), jobs=self.jobs.listed(), tasks=self.jobs.tasks()
            ),
            shared=contract.Shared(True, dependencies, (contract.WaitList("q", self.waiting),)),
        )


_UP, _DOWN = contract.Dependency(ok=True, latency_ms=1), contract.Dependency(ok=False)
