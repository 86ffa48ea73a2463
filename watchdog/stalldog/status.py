"""The last round as people and scripts see it: `watchdog status`, and the watchdog's own routes."""

from msgspec import Struct, convert
from msgspec.structs import asdict

from stalldog_agent.text import clean
from stalldog_agent.values import Mode

from .decide.alerts.incidents import Incident
from .decide.healing.heals import Heal
from .decide.round import Decision
from .decide.verdicts.outages import still_holding
from .decide.verdicts.rules import Diagnosis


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


class DependencyStatus(Struct, frozen=True):
    name: str
    state: str
    """up, down, settling or misconfigured."""
    detail: str | None


class OpenAlert(Struct, frozen=True):
    kind: str
    severity: str
    service: str | None
    replica: str | None
    text: str
    open_s: float
    command: str | None = None


class ReceiverStatus(Struct, frozen=True):
    name: str
    label: str
    waiting: int
    problem: str | None
    """Why it did not take the last alert."""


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
    dependencies = {}
    for name, reading in seen.readings.items():
        state = "misconfigured" if reading.misconfigured else "up"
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
        replicas=sorted(replicas, key=lambda replica: (replica.service, replica.replica)),
        dependencies=list(dependencies.values()),
        alerts=[_open_alert(incident, seen.now) for incident in memory.incidents.values()],
    )


def _open_alert(incident: Incident, now: float) -> OpenAlert:
    return convert(asdict(incident) | {"open_s": now - incident.opened_at}, OpenAlert)


def _replica(diagnosis: Diagnosis, heal: Heal | None, decision: Decision) -> ReplicaStatus:
    replica, finding, health = diagnosis.replica, diagnosis.finding, diagnosis.case.health
    layer = decision.policy.layers(diagnosis.case.now, replica.service, replica.label_mode)[0]
    consumers, refusal = diagnosis.case.consumers, decision.refusals.get(replica.key)
    left_alone = clean(f"left alone: {refusal.text}") if refusal else None
    endpoint, well = replica.endpoint, diagnosis.track.well
    ages_s = [c.last_job_taken_age_s for c in consumers if c.last_job_taken_age_s is not None]
    silences_s = [c.fetch_silence_s for c in consumers if c.fetch_silence_s is not None]
    return ReplicaStatus(
        service=replica.service,
        replica=replica.name,
        verdict=finding.verdict,
        reason=finding.reason,
        text=clean(finding.text),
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
    )
