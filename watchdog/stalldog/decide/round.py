"""One round of the decision core: memory and an observation in, memory and actions out."""

import math
from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import asdict, replace

from .alerts import backlogs, healing, jobs, orders, replicas, services, shared
from .alerts.incidents import Alert, Concern, Incident, Situation, reconcile
from .facts import Observation, ServiceLimits
from .healing.admission import Admission
from .healing.govern import Refusal
from .healing.heals import Heal, Outcome, Stage, offers_grant
from .healing.open_faults import follow_open_faults
from .healing.wave import Wave, follow_wave
from .policy import Policy
from .verdicts import early
from .verdicts.crashes import Crash, Life, follow_crashes, follow_lives
from .verdicts.hearing import Unheard, follow_hearing
from .verdicts.identity import identify
from .verdicts.job_limits import apply_job_limits
from .verdicts.outages import Outage, follow_outages
from .verdicts.paces import Paces
from .verdicts.presence import Presence, follow_presence
from .verdicts.recycled import Failures, follow_failures
from .verdicts.rules import Diagnosis
from .verdicts.servers import name_servers
from .verdicts.sharing import mind_containers
from .verdicts.survey import blindness, lateness, learn_paces, survey
from .verdicts.tracks import Streak, Track
from .verdicts.wait_lists import Stillness, find_waiting, follow_stillness

_TOPICS = (
    shared.own_troubles,
    shared.state_damage,
    shared.dependencies,
    shared.lock_waits,
    shared.side_tasks,
    orders.unheard_orders,
    replicas.waves,
    replicas.replica_faults,
    replicas.early_stalls,
    healing.broken_promises,
    healing.heal_problems,
    healing.services_given_up,
    healing.services_blocked,
    replicas.unobservable_replicas,
    jobs.stuck_jobs,
    jobs.failing_jobs,
    jobs.failing_in_turn,
    services.crash_loops,
    services.missing_replicas,
    backlogs.backlogs,
    backlogs.blind_pauses,
)


class Memory(Struct, frozen=True, kw_only=True):
    """All that one round passes to the next. It is stored, so new fields need defaults."""

    last_round_at: float | None = None
    """None when a watchdog process takes over."""
    awake_since: float = 0.0
    names: dict[str, str] = {}
    tracks: dict[str, Track] = {}
    outages: dict[str, Outage] = {}
    wave: Wave | None = None
    heals: tuple[Heal, ...] = ()
    given_up: dict[str, float] = {}
    incidents: dict[str, Incident] = {}
    pending: dict[str, Streak] = {}
    paces: dict[str, Paces] = {}
    stillness: dict[str, Stillness] = {}
    lives: dict[str, Life] = {}
    crashes: tuple[Crash, ...] = ()
    presence: dict[str, Presence] = {}
    failures: dict[str, Failures] = {}
    unheard: dict[str, Unheard] = {}


class Decision(Admission, frozen=True, kw_only=True):
    """The facts, and what to do. None of that may be carried out until `memory` is stored."""

    memory: Memory
    refusals: Mapping[str, Refusal]
    changed_heals: tuple[Heal, ...]
    grants: tuple[Heal, ...]
    restarts: tuple[Heal, ...]
    """The calls to make now. None is in two decisions."""
    deaths: tuple[str, ...]
    """The boot ids of processes that a runtime saw end."""
    alerts: tuple[Alert, ...]
    wants_stacks: frozenset[str]
    """The keys of replicas that an alert may soon be about."""
    wants_logs: frozenset[str]
    look_again_at: float
    """When the next silence will pass a limit, if it goes on."""


def _changed(before: Collection[Heal], heals: Collection[Heal]) -> tuple[Heal, ...]:
    """A new key alone is no news."""
    old, new = set(before), set(heals)
    gone = {replace(heal, key="") for heal in old - new}
    return tuple(heal for heal in heals if heal not in old and replace(heal, key="") not in gone)


def decide(memory: Memory, seen: Observation, policy: Policy, limits: ServiceLimits) -> Decision:
    now, timings = seen.now, limits.default.timings
    seen, names = identify(seen, memory.names, limits)
    seen = name_servers(seen, memory.tracks, limits)
    seen = mind_containers(seen, memory.tracks, limits)
    seen = apply_job_limits(seen, limits)
    late = lateness(memory.last_round_at, now, timings.interval_s)
    blind = late or blindness(seen)
    awake_since = now if blind or memory.last_round_at is None else memory.awake_since
    outages = follow_outages(memory.outages, seen, memory.tracks, timings.settle_s)
    seen, unheard = follow_hearing(memory.unheard, seen, outages, policy, limits, awake_since)
    paces = learn_paces(memory.paces, seen, outages)
    diagnoses = survey(seen, memory.tracks, outages, limits, awake_since, blind, paces)

    admission = Admission(seen=seen, limits=limits, policy=policy, diagnoses=diagnoses)
    wave = follow_wave(memory.wave, diagnoses, memory.tracks, now, join_s=timings.frozen_after_s)
    given_up = {name: at for name, at in memory.given_up.items() if at > policy.reset_at(name)}
    heals, refusals = admission.admit(
        admission.advance(memory.heals, memory.tracks), given_up, wave
    )
    tracks = follow_open_faults(admission, memory.tracks, heals)
    given_up = _follow_given_up(given_up, refusals, tracks, now)

    waiting = find_waiting(diagnoses.values())
    stillness = follow_stillness(memory.stillness, waiting, now)
    presence = follow_presence(memory.presence, diagnoses, seen, policy, limits)
    failures = follow_failures(memory.failures, diagnoses.values(), now)
    lives, ends = follow_lives(memory.lives if awake_since < now else {}, diagnoses, seen)
    crashes = follow_crashes(
        memory.crashes,
        ends,
        seen=seen,
        diagnoses=diagnoses,
        outages=outages,
        healed={heal.boot_id for heal in heals if heal.outcome is not Outcome.CANCELLED},
        limits=limits,
    )

    situation = Situation(
        **asdict(admission),
        open=memory.incidents,
        tracks=tracks,
        outages=outages,
        heals=heals,
        refusals=refusals,
        given_up=given_up,
        wave=wave,
        blind=blind,
        awake_since=awake_since,
        waiting=waiting,
        stillness=stillness,
        crashes=crashes,
        presence=presence,
        failures=failures,
        unheard=unheard,
    )
    concerns = [concern for topic in _TOPICS for concern in topic(situation)]
    incidents, pending, alerts = reconcile(situation, concerns, memory.pending)
    soon = [it for it in concerns if isinstance(it, Concern) and it.incident.key in pending]
    near = {key for key, it in diagnoses.items() if it.near_a_fault and not tracks[key].ailment}
    near |= {key for key, it in diagnoses.items() if early.may_be_named(it)}
    due = (at for it in diagnoses.values() for at in (it.crosses_at, early.due_at(it)))
    changed = _changed(memory.heals, heals)
    begun = (heal for heal in changed if heal.outcome is None and heal.stage_at == now)
    return Decision(
        **asdict(admission),
        memory=Memory(
            last_round_at=now,
            awake_since=awake_since,
            names=names,
            tracks=tracks,
            outages=outages,
            wave=wave,
            heals=tuple(heals),
            given_up=given_up,
            incidents=incidents,
            pending=pending,
            paces=paces,
            stillness=stillness,
            lives=lives,
            crashes=crashes,
            presence=presence,
            failures=failures,
            unheard=unheard,
        ),
        refusals=refusals,
        changed_heals=changed,
        grants=tuple(heal for heal in heals if offers_grant(heal, admission.context(heal))),
        restarts=tuple(heal for heal in begun if heal.stage is Stage.RESTARTING),
        deaths=_deaths(memory.tracks, diagnoses),
        alerts=tuple(alerts),
        wants_stacks=frozenset({*near, *(it.stacks_of for it in soon if it.stacks_of)}),
        wants_logs=frozenset(it.logs_of for it in soon if it.logs_of),
        look_again_at=min(due, default=math.inf),
    )


def _follow_given_up(
    given_up: Mapping[str, float],
    refusals: Mapping[str, Refusal],
    tracks: Mapping[str, Track],
    now: float,
) -> dict[str, float]:
    """Once the watchdog gives up on a service, only a reset or a recovery arms it again."""
    spent = {tracks[key].service: now for key in refusals if refusals[key].reason == "budget_spent"}
    ailing = {track.service for track in tracks.values() if track.ailment}
    return {service: at for service, at in {**spent, **given_up}.items() if service in ailing}


def _deaths(before: Mapping[str, Track], diagnoses: Mapping[str, Diagnosis]) -> tuple[str, ...]:
    living = {diagnosis.track.boot_id for diagnosis in diagnoses.values()}
    return tuple(
        track.boot_id
        for key, track in before.items()
        if track.boot_id and track.boot_id not in living and track.incarnation and key in diagnoses
        if diagnoses[key].replica.exited or diagnoses[key].replica.incarnation != track.incarnation
    )
