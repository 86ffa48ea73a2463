"""What the watchdog remembers of one replica from round to round."""

import math
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.contract import Container, Health
from stalldog_agent.settings import DOCKER_STOP_GRACE_S

from ..facts import LONG_AGO, Replica, Sample, Trouble
from .failures import Turns
from .lock_waits import LockWait


class Verdict(StrEnum):
    IGNORED = "ignored"
    STARTING = "starting"
    DRAINING = "draining"
    UNOBSERVABLE = "unobservable"
    HELD = "held"
    FROZEN = "frozen"
    ISOLATED = "isolated"
    STALLED = "stalled"
    FAILING = "failing"
    PAUSED = "paused"
    BUSY = "busy"
    WORKING = "working"
    IDLE = "idle"


FAULTS = frozenset({Verdict.FROZEN, Verdict.ISOLATED, Verdict.STALLED, Verdict.FAILING})
WELL = frozenset({Verdict.BUSY, Verdict.WORKING, Verdict.IDLE})


class Finding(Struct, frozen=True):
    verdict: Verdict
    reason: str
    """A stable code."""
    text: str
    """The evidence, as a clause."""


class Streak(Struct, frozen=True):
    """Checks in a row that came out the same way."""

    since: float
    last_at: float
    checks: int = 1

    @property
    def lasted_s(self) -> float:
        return self.last_at - self.since


def extend(streak: Streak | None, at: float) -> Streak:
    """Count the check made `at`, unless it is counted already."""
    if streak is None:
        return Streak(at, at)
    return Streak(streak.since, at, streak.checks + 1) if at > streak.last_at else streak


class Track(Struct, frozen=True, kw_only=True, omit_defaults=True):
    service: str
    name: str
    first_seen_at: float
    unheard_since: float
    """Where `start_grace` counts from. A crash loop does not move it; an answer must come first."""
    replica_id: str | None = None
    """The id in its last answer."""
    ailment: Finding | None = None
    """The confirmed fault. It stays, across restarts, until the replica is seen to be well."""
    ailing_since: float | None = None
    isolation_restart_at: float | None = None
    failing_heal_at: float | None = None
    heard_in: str | None = None
    """The incarnation in which it last answered."""
    gone_since: float | None = None
    before_closing: "Track | None" = None
    """Of an address whose port has closed, until it answers again: the process last heard there."""

    # The rest is about the current process.
    incarnation: str | None = None
    boot_id: str | None = None
    mode: str | None = None
    """The one that it says it follows."""
    hears: bool = False
    container: Container | None = None
    needs: tuple[str, ...] | None = None
    reports: tuple[str, ...] = ()
    """The dependencies that its answers name."""
    drain_deadline: float | None = None
    down_since: dict[str, float] = {}
    """The dependencies that it says are down."""
    down_at: dict[str, float] = {}
    """When it last said so."""
    lock_wait: LockWait | None = None
    turns: dict[str, Turns] = {}
    excused_at: float = LONG_AGO
    last_normal: Verdict = Verdict.STARTING
    silent: Streak | None = None
    hung: bool = False
    """In this silence it has accepted a connection, so it was there and not gone."""
    unobservable: Streak | None = None
    faulty: Streak | None = None
    well: Streak | None = None


def remember(track: Track | None, replica: Replica, sample: Sample | None, now: float) -> Track:
    """Take in the replica's state and its latest sample."""
    if track is None:
        track = Track(
            service=replica.service, name=replica.name, first_seen_at=now, unheard_since=now
        )
    health = sample.health if sample else None
    if _is_another_process(track, replica, sample):
        heard_before = track.boot_id is not None or replica.ignored
        closed = replica.incarnation is None and health is None
        track = Track(
            before_closing=replace(track, gone_since=now) if closed else None,
            service=replica.service,
            name=replica.name,
            first_seen_at=track.first_seen_at,
            unheard_since=now if heard_before else track.unheard_since,
            replica_id=track.replica_id,
            ailment=track.ailment,
            ailing_since=track.ailing_since,
            isolation_restart_at=track.isolation_restart_at,
            failing_heal_at=track.failing_heal_at,
            heard_in=track.heard_in,
        )
    track = replace(track, name=replica.name, incarnation=replica.incarnation, gone_since=None)
    if replica.ignored:
        return replace(track, unheard_since=now, silent=None, hung=False, drain_deadline=None)
    if sample is None:
        return track
    if health is None:
        silent = extend(track.silent, sample.at) if sample.silent else None
        hung = sample.trouble is Trouble.NO_ANSWER or (track.hung and sample.silent)
        return replace(track, silent=silent, hung=hung)
    return _heard(track, replica, health, sample.at)


def _is_another_process(track: Track, replica: Replica, sample: Sample | None) -> bool:
    if replica.exited or replica.incarnation != track.incarnation:
        return True
    if sample and sample.health:
        return track.boot_id not in (None, sample.health.replica.boot_id)
    # A frozen process keeps its port open. With only an address to go by, or in a container that
    # outlives it, a closed port means that it has gone, and that the next one there is a stranger.
    closed = sample is not None and sample.trouble is Trouble.REFUSED
    outlived = replica.shares or bool(replica.container and replica.container.detached)
    return closed and (replica.incarnation is None or outlived) and track.boot_id is not None


def holds_gil(health: Health) -> bool:
    """A job within its limit keeps the process from running, and from probing its dependencies."""
    return any(c.paused and c.paused_reason == "job_holds_gil" for c in health.local.consumers)


def _heard(track: Track, replica: Replica, health: Health, at: float) -> Track:
    reports, down_since, down_at = tuple(health.shared.dependencies), {}, dict(track.down_at)
    if not reports and holds_gil(health):  # Its last word stands, but counts towards no fault.
        reports, down_since = track.reports, dict.fromkeys(track.down_since, at)
    for name, dependency in health.shared.dependencies.items():
        if not dependency.ok:
            down_since[name], down_at[name] = track.down_since.get(name, at), at
        elif dependency.last_down_age_s is not None:
            down_at[name] = at - dependency.last_down_age_s

    consumers = health.local.consumers
    needs_all = not consumers or any(consumer.needs is None for consumer in consumers)
    return replace(
        track,
        before_closing=None,
        heard_in=replica.incarnation,
        replica_id=health.replica.id,
        boot_id=health.replica.boot_id,
        mode=health.replica.mode,
        hears=health.replica.orders_via is not None,
        container=replica.container,
        needs=None if needs_all else tuple(sorted({n for c in consumers for n in c.needs or ()})),
        reports=reports,
        drain_deadline=_drain_deadline(track, replica, health, at),
        down_since=down_since,
        down_at=down_at,
        silent=None,
        hung=False,
    )


def _drain_deadline(track: Track, replica: Replica, health: Health, at: float) -> float | None:
    if health.replica.phase != "draining":
        return None
    left_s = health.replica.drain_left_s
    if left_s:
        return at + left_s
    if left_s == 0:
        return min(at, track.drain_deadline or math.inf)
    return track.drain_deadline or at + (replica.stop_grace_s or DOCKER_STOP_GRACE_S)
