"""The alerts that blame no replica: dependencies, side tasks, and the watchdog's own troubles."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from ...text import span
from ..facts import Scope
from ..verdicts.hearing import ORDER_TASKS
from ..verdicts.lock_waits import LockWait
from ..verdicts.outages import still_holding
from ..verdicts.rules import Diagnosis
from .incidents import Concern, Incident, Situation
from .orders import matters

_DAMAGE_OPEN_S = 3600.0


def dependencies(situation: Situation) -> Iterator[Incident]:
    seen, timings = situation.seen, situation.limits.default.timings
    holding = still_holding(situation.outages, seen.now, timings.settle_s)
    declared = any(outage.scope is not Scope.HINTED for outage in holding.values())
    for name, outage in holding.items():
        lasted_s = seen.now - outage.since
        # A hinted container is often the very Redis or Postgres that has its own alert.
        repeats = outage.scope is Scope.HINTED and (
            declared or not outage.down or lasted_s < timings.frozen_after_s
        )
        # What failed only while the watchdog was blind may never have been down.
        unseen = outage.checked_at <= situation.awake_since + timings.interval_s
        if unseen or repeats or not timings.confirms(outage.failed_checks, lasted_s):
            yield from situation.keep(f"dependency:{name}")
            continue
        yield Incident(
            key=f"dependency:{name}",
            kind="dependency_down",
            severity="critical",
            text=f"{name} is down ({outage.error}). No replica that needs it is "
            f"healed until it has been back for {span(timings.settle_s)}.",
            evidence={"dependency": name, "error": outage.error},
            all_clear=f"{name} is back",
        )
    for name, reading in seen.readings.items():
        if reading.misconfigured:
            yield Incident(
                key=f"probe:{name}",
                kind="probe_misconfigured",
                text=f"The watchdog's probe of {name} cannot work as configured "
                f"({reading.error}). Until that is fixed it goes by the replicas' word.",
                evidence={"dependency": name, "error": reading.error},
                all_clear=f"The watchdog's probe of {name} works again",
            )
        elif reading.error:
            yield from situation.keep(f"probe:{name}")


def lock_waits(situation: Situation) -> Iterator[Incident | Concern]:
    waits: defaultdict[str, list[tuple[Diagnosis, LockWait]]] = defaultdict(list)
    for diagnosis in situation.diagnoses.values():
        if wait := diagnosis.track.lock_wait:
            waits[diagnosis.replica.server("postgres")].append((diagnosis, wait))
    for postgres, known in waits.items():
        key = "lock" + postgres.removeprefix("postgres")
        stuck = [(diagnosis, wait) for diagnosis, wait in known if _stops_jobs(wait, diagnosis)]
        if not stuck:
            if any(wait.lock.table for _, wait in known):
                yield from situation.keep(key)  # Between two tries of a job that times out.
            continue
        names, lock = sorted(diagnosis.replica.name for diagnosis, _ in stuck), stuck[0][1].lock
        incident = Incident(
            key=key,
            kind="lock_wait",
            severity="critical",
            text=f"Work {'waits' if lock.certain else 'may be waiting'} for {lock.text}. "
            "No replica is healed while it waits for a lock that somebody else holds.",
            evidence={"dependency": postgres, "lock": msgspec.to_builtins(lock), "replicas": names},
            all_clear="No replica is held up by a lock in Postgres any more",
        )
        yield Concern(incident, checks=situation.limits.default.timings.failures)


def _stops_jobs(wait: LockWait, diagnosis: Diagnosis) -> bool:
    """A replica whose jobs all wait for a table has no fault, and does no work either."""
    case = diagnosis.case
    has_jobs = any(consumer.in_flight for consumer in case.consumers)
    long = wait.lock.table and wait.last_at - wait.since >= case.timings.stall_after_s
    stopped = long and (wait.lock.certain or has_jobs) and not case.replica.ignored
    return stopped or diagnosis.finding.reason == "lock_wait"


def side_tasks(situation: Situation) -> Iterator[Incident]:
    """One alert for a service's replicas, which usually all have the same problem."""
    for diagnosis in situation.diagnoses.values():
        case, replica = diagnosis.case, diagnosis.replica
        key, limit_s = f"problem:{replica.service}", case.timings.stall_after_s
        if replica.ignored:
            continue
        # In an outage they all fail, and a new process has yet to find out.
        if not case.health or min(case.clock_s, case.health.replica.uptime_s) < 2 * limit_s:
            yield from situation.keep(key)
            continue
        told = ORDER_TASKS if matters(situation, replica.key) else ()
        problems = [problem for problem in case.health.local.problems if problem.task not in told]
        if problem := next((problem for problem in problems if problem.lasted_s >= limit_s), None):
            yield Incident(
                key=key,
                kind="side_task_failing",
                service=replica.service,
                replica=replica.name,
                text=f"In {replica.name} of {replica.service}, {problem.task} has failed for "
                f"{span(problem.lasted_s)}: {problem.error}. No replica is healed for that.",
                evidence={"problems": msgspec.to_builtins(problems)},
                all_clear=f"No side task of {replica.service} fails any more",
            )


def own_troubles(situation: Situation) -> Iterator[Concern]:
    seen, timings = situation.seen, situation.limits.default.timings
    if blind := situation.blind:
        incident = Incident(
            key="blind",
            kind="watchdog_blind",
            severity="warning" if blind.reason == "watchdog_late" else "critical",
            reason=blind.reason,
            text=f"{blind.text.capitalize()}. It heals nothing on what it could not see.",
            all_clear="The watchdog can see again",
        )
        yield Concern(incident, checks=1 if blind.reason == "watchdog_late" else timings.failures)
    unknown = seen.unresolved.keys() - situation.presence.keys()
    for runtime, problem in seen.runtime_problems.items():
        if not unknown and any(text in problem for text in seen.unresolved.values()):
            continue  # Its workers have gone, and `replicas_missing` is the alert for that.
        incident = Incident(
            key=f"runtime:{runtime}",
            kind="runtime_unavailable",
            text=f"The watchdog has trouble with {runtime}: {problem}.",
            all_clear=f"The watchdog's trouble with {runtime} is over",
        )
        yield Concern(incident, checks=timings.failures, wait_s=timings.stall_after_s)
    if seen.store_problem:
        incident = Incident(
            key="store",
            kind="state_unwritable",
            severity="critical",
            text=f"The watchdog cannot write its state: {seen.store_problem}. "
            "It goes on alerting, and heals nothing that it cannot record.",
            all_clear="The watchdog can write its state again",
        )
        yield Concern(incident, checks=timings.failures)


def state_damage(situation: Situation) -> Iterator[Incident]:
    """What was mended at once stays open for a while, so that somebody may see it."""
    for key, text in situation.seen.damage.items():
        yield Incident(
            key=f"damage:{key}",
            kind="state_damaged",
            reason=key.partition(":")[0],
            text=text,
            all_clear="The watchdog has found no more damage in its state",
        )
    for incident in situation.open.values():
        young = situation.seen.now - incident.opened_at < _DAMAGE_OPEN_S
        if incident.kind == "state_damaged" and incident.reason != "policy_unknown" and young:
            yield incident
