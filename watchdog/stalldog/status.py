"""The last round as people and scripts see it: `watchdog status`, and the watchdog's own routes."""

from collections import defaultdict
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.text import clean
from stalldog_agent.values import Mode

from .decide.alerts.incidents import Incident
from .decide.healing.govern import mode_in_force
from .decide.healing.heals import Heal
from .decide.round import Decision
from .decide.verdicts.doubts import absent_services, doubt_about
from .decide.verdicts.outages import still_holding
from .decide.verdicts.rules import Diagnosis
from .decide.verdicts.tracks import Verdict
from .text import natural, span


class ReplicaStatus(Struct, frozen=True, kw_only=True):
    service: str
    replica: str
    verdict: str
    reason: str
    text: str
    action: str | None
    """What is being done about a fault, or why nothing is."""
    mode: Mode
    mode_source: str
    label_mode: Mode | None
    replica_mode: str | None
    """The mode that the replica itself reports."""
    boot_id: str | None
    pid: int | None
    address: str | None
    in_flight: int | None
    concurrency: int | None
    last_job_taken_age_s: float | None
    fetch_silence_s: float | None
    cannot_exit: str | None
    cannot_restart: str | None
    seen_well_age_s: float | None = None
    """If its last answer showed it fetching, with its dependencies up: how old that answer is."""
    orders_via: str | None = "redis"
    replica_id: str | None = None
    """What it calls itself."""
    doubt: str | None = None
    """Why it is not known to be well, though it has no confirmed fault now."""
    mode_in_force: Mode | None = None
    mode_obstacle: str | None = None
    """Why that is not `mode`."""
    not_hearing: str | None = None
    waiting: int | None = None
    """In the queues that it serves."""
    oldest_job: str | None = None
    oldest_job_s: float | None = None

    @property
    def condition(self) -> str:
        """The one word to show for it."""
        return self.doubt or self.verdict


class DependencyStatus(Struct, frozen=True):
    name: str
    state: str
    """up, down, settling, misconfigured, or unchecked until its first probe has ended."""
    detail: str | None


class OpenAlert(Struct, frozen=True):
    kind: str
    severity: str
    service: str | None
    replica: str | None
    text: str
    open_s: float
    command: str | None = None
    id: str | None = None
    text_age_s: float = 0.0
    """Since its text was last known to be true."""
    line: str | None = None

    @property
    def as_of(self) -> str:
        return f" (as of {span(self.text_age_s)} ago)" if self.text_age_s else ""


class ModeStatus(Struct, frozen=True, kw_only=True):
    """A mode that was chosen, for all the replicas on which it has the same effect."""

    mode: Mode
    source: str
    who: str | None
    why: str | None
    set_age_s: float | None
    left_s: float | None
    then: Mode | None
    in_force: Mode
    obstacle: str | None
    services: tuple[str, ...] = ()
    replicas: tuple[str, ...] = ()


class ReceiverStatus(Struct, frozen=True):
    name: str
    label: str
    waiting: int
    problem: str | None
    """Why it, or one of its targets, did not take the last alert."""

    @property
    def complaint(self) -> str:
        return f"{self.label} did not take the last alert ({self.problem}); {self.waiting} wait"


class Status(Struct, frozen=True, kw_only=True):
    """It is stored, so new fields need defaults."""

    at: float
    interval_s: float
    configured_mode: Mode
    can_grant: bool
    """Whether it has a Redis, or some replica that asks it for orders."""
    can_restart: bool
    replicas: list[ReplicaStatus]
    dependencies: list[DependencyStatus]
    alerts: list[OpenAlert]
    service_modes: dict[str, Mode] = {}
    receivers: list[ReceiverStatus] = []
    modes: list[ModeStatus] = []
    absent: dict[str, str] = {}
    """`missing` or `crashing`, for each service that lacks a replica and has no row to show it."""
    cli: str = "watchdog"
    watchdog_id: str | None = None

    def of(self, service: str | None) -> list[ReplicaStatus]:
        return [replica for replica in self.replicas if service in (None, replica.service)]


def summarise(decision: Decision, receivers: list[ReceiverStatus], *, can_restart: bool) -> Status:
    seen, policy, memory = decision.seen, decision.policy, decision.memory
    timings, has_redis = decision.limits.default.timings, "redis" in decision.limits.default.servers
    under_way = {heal.key: heal for heal in memory.heals if heal.outcome is None}
    replicas = [
        _replica(diagnosis, under_way.get(key), decision)
        for key, diagnosis in decision.diagnoses.items()
    ]
    replicas.sort(key=lambda replica: (natural(replica.service), natural(replica.replica)))
    dependencies = {}
    for name, reading in seen.readings.items():
        state = "misconfigured" if reading.misconfigured else "up" if reading.at else "unchecked"
        dependencies[name] = DependencyStatus(name, state, reading.error)
    answering = (diagnosis for diagnosis in decision.diagnoses.values() if diagnosis.case.health)
    for name in sorted({name for diagnosis in answering for name in diagnosis.track.reports}):
        dependencies.setdefault(name, DependencyStatus(name, "up", None))
    for name, outage in still_holding(memory.outages, seen.now, timings.settle_s).items():
        state = "down" if outage.down else "settling"
        dependencies[name] = DependencyStatus(name, state, clean(outage.error))
    return Status(
        at=seen.now,
        interval_s=timings.interval_s,
        configured_mode=policy.configured,
        service_modes=policy.configured_for,
        can_grant=has_redis or any(replica.orders_via for replica in replicas),
        can_restart=can_restart,
        receivers=receivers,
        cli=seen.contact.cli,
        watchdog_id=seen.contact.watchdog_id,
        replicas=replicas,
        absent=absent_services(seen, memory.presence, memory.crashes, policy, decision.limits),
        modes=_modes(replicas, decision),
        dependencies=list(dependencies.values()),
        alerts=[_open_alert(incident, seen.now) for incident in memory.incidents.values()],
    )


def _modes(replicas: list[ReplicaStatus], decision: Decision) -> list[ModeStatus]:
    now, policy = decision.seen.now, decision.policy

    @cache
    def describe(
        service: str | None, label: Mode | None, in_force: Mode | None, obstacle: str | None
    ) -> ModeStatus:
        layer, *later = policy.layers(now, service, label)
        change = layer.change
        return ModeStatus(
            mode=layer.mode,
            source=layer.source,
            who=change.who if change else None,
            why=change.why or None if change else None,
            set_age_s=now - change.at if change else None,
            left_s=layer.until and layer.until - now,
            then=later[0].mode if later else None,
            in_force=in_force or layer.mode,
            obstacle=obstacle,
        )

    groups: defaultdict[ModeStatus, list[ReplicaStatus]] = defaultdict(list)
    for it in replicas:
        if it.verdict != Verdict.IGNORED:
            groups[describe(it.service, it.label_mode, it.mode_in_force, it.mode_obstacle)].append(
                it
            )
    return [
        replace(
            mode,
            services=tuple(dict.fromkeys(it.service for it in own)),
            replicas=tuple(clean(it.replica) for it in own),
        )
        for mode, own in groups.items()
    ] or [describe(None, None, None, None)]


def _open_alert(incident: Incident, now: float) -> OpenAlert:
    return OpenAlert(
        kind=incident.kind,
        severity=incident.severity,
        service=incident.service,
        replica=incident.replica,
        text=incident.text,
        open_s=now - incident.opened_at,
        command=incident.command,
        id=incident.id,
        text_age_s=now - (incident.worded_at or incident.opened_at),
        line=incident.evidence.get("line"),
    )


def _replica(diagnosis: Diagnosis, heal: Heal | None, decision: Decision) -> ReplicaStatus:
    replica, finding, health = diagnosis.replica, diagnosis.finding, diagnosis.case.health
    layer = decision.policy.layers(diagnosis.case.now, replica.service, replica.label_mode)[0]
    consumers, refusal = diagnosis.case.consumers, decision.refusals.get(replica.key)
    left_alone = clean(f"left alone: {refusal.text}") if refusal else None
    endpoint, well = replica.endpoint, diagnosis.track.well
    ages_s = [c.last_job_taken_age_s for c in consumers if c.last_job_taken_age_s is not None]
    silences_s = [c.fetch_silence_s for c in consumers if c.fetch_silence_s is not None]
    doubt = doubt_about(diagnosis, decision.memory.tracks[replica.key], decision.memory.crashes)
    in_force, obstacle = mode_in_force(diagnosis, layer.mode)
    wait_lists = health.shared.wait_lists if health else ()
    jobs = health.local.jobs.listed if health and health.local.jobs else ()
    oldest = max(
        (job for job in jobs if job.running_s), key=lambda job: job.running_s or 0, default=None
    )
    return ReplicaStatus(
        service=replica.service,
        replica=replica.name,
        verdict=finding.verdict,
        reason=finding.reason,
        text=clean(("it has just crashed; " if doubt == "crashing" else "") + finding.text),
        action=f"{heal.method}: {heal.stage}" if heal else left_alone,
        mode=layer.mode,
        mode_source=layer.source,
        label_mode=replica.label_mode,
        replica_mode=health.replica.mode if health else None,
        boot_id=diagnosis.track.boot_id,
        pid=replica.pid,
        address=f"{endpoint.address}:{endpoint.port}" if endpoint else None,
        in_flight=sum(c.in_flight for c in consumers) if health else None,
        concurrency=sum(c.concurrency for c in consumers) if health else None,
        last_job_taken_age_s=min(ages_s, default=None),
        fetch_silence_s=max(silences_s, default=None),
        cannot_exit=replica.cannot_exit,
        cannot_restart=replica.cannot_restart,
        seen_well_age_s=diagnosis.case.now - well.last_at if well else None,
        orders_via=replica.orders_via,
        replica_id=diagnosis.track.replica_id,
        doubt=doubt,
        mode_in_force=in_force,
        mode_obstacle=clean(obstacle) if obstacle and in_force is not layer.mode else None,
        not_hearing=replica.not_hearing and clean(replica.not_hearing),
        waiting=sum(wait_list.waiting for wait_list in wait_lists) if wait_lists else None,
        oldest_job=clean(oldest.name or oldest.id, 100) if oldest else None,
        oldest_job_s=oldest.running_s if oldest else None,
    )
