"""The simulated world: what is really so, and what a watchdog would see of it."""

from dataclasses import dataclass, field

from stalldog.decide.facts import Endpoint, Replica, Sample, Trouble
from stalldog_agent import contract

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
    # Faults that it does not.
    born_parked: bool = False
    born_isolated: bool = False
    # States that are no fault at all.
    busy: bool = False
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
    def faulty(self):
        return self.parked or self.overdue or self.frozen or self.isolated

    @property
    def alive(self):
        return self.back_at is None and self.set_aside != "stopped"

    def exit(self, back_at):
        self.back_at, self.drains_until = back_at, None
        self.parked = self.overdue = self.isolated = self.busy = False
        self.frozen_at = self.faulty_since = NEVER

    def boot(self, now, start_s):
        self.boots += 1
        self.born_at, self.ready_at, self.fetched_at = now, now + start_s, now + start_s
        self.back_at, self.being_healed, self.down_at = None, False, {}
        self.parked, self.isolated = self.born_parked, self.born_isolated

    def cure(self):
        self.parked = self.overdue = self.isolated = self.garbled = self.firewalled = False
        self.born_parked = self.born_isolated = self.hangs_in_drain = False
        self.frozen_at = NEVER

    def live(self, now, down):
        """Time passes. `down` holds the dependencies that are really down."""
        for name in down | ({"postgres"} if self.isolated else set()):
            self.down_at[name] = now
        stuck = self.parked or self.frozen or self.set_aside or "redis" in down
        if self.busy or not (stuck or now < self.fetches_from):
            self.fetched_at = max(now, self.fetched_at)
        self.faulty_since = min(self.faulty_since, now) if self.faulty else NEVER

    def describe(self, now):
        return Replica(
            key=self.key,
            service=self.service,
            name=self.key,
            endpoint=_ENDPOINT,
            incarnation=None if self.by_address else str(self.boots),
            seen_at=now,
            ignored=None if self.by_address else self.set_aside,
            exited=not self.by_address and not self.alive,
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
            paused=False,
            concurrency=2,
            in_flight=2 if self.busy else int(self.overdue),
            overdue=int(self.overdue),
            fetch_silence_s=max(0.0, now - self.fetched_at),
            fetch_every_s=1.0,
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
            local=contract.Local(ok=True, consumers=(consumer,)),
            shared=contract.Shared(ok=True, dependencies=dependencies),
        )


_ENDPOINT = Endpoint("http://simulated/health", "simulated", 4002)
_UP, _DOWN = contract.Dependency(ok=True), contract.Dependency(ok=False)
