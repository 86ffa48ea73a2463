"""Moves every heal one step on, and asks the governor about each replica that waits for one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.contract import GIL_EXIT_CODES, SELF_EXIT_CODE
from stalldog_agent.values import Mode

from ..facts import Observation, ServiceLimits
from ..policy import Policy
from ..verdicts.rules import Diagnosis
from ..verdicts.tracks import Finding, Track, Verdict
from .govern import Refusal, Request, govern
from .heals import Heal, HealContext, Method, Outcome, Stage, advance, place_remains
from .wave import Wave

REQUEST_LIFE_S = 10.0
"""An operator's restart that has not begun by then never does."""


class Admission(Struct, frozen=True, kw_only=True):
    seen: Observation
    limits: ServiceLimits
    policy: Policy
    diagnoses: Mapping[str, Diagnosis]

    def mode(self, key: str) -> Mode:
        replica = self.diagnoses[key].replica
        return self.policy.layers(self.seen.now, replica.service, replica.label_mode)[0].mode

    def context(self, heal: Heal) -> HealContext:
        diagnosis = self.diagnoses.get(heal.key)
        return HealContext(
            seen=self.seen,
            limits=self.limits.of(heal.service),
            diagnosis=diagnosis,
            mode=self.mode(heal.key) if diagnosis else Mode.ALERT_ONLY,
        )

    def counts(self, heal: Heal) -> bool:
        """Is it within the budget's window, and made since the last `policy reset`?"""
        return (
            heal.outcome is not Outcome.CANCELLED
            and heal.asked_by is None
            and self.seen.now - heal.started_at < self.limits.of(heal.service).budget_window_s
            and heal.started_at > self.policy.reset_at(heal.service)
        )

    def advance(self, heals: Sequence[Heal], tracks: Mapping[str, Track]) -> list[Heal]:
        """`tracks` are those from before this round."""
        moved = []
        # Its earlier heals go along, or no replacement would ever have to back off.
        new_keys = {heal.key: self._successor_of(heal) for heal in heals if heal.outcome is None}
        for heal in heals:
            if new_key := new_keys.get(heal.key):
                heal = replace(heal, key=new_key)
            if heal.outcome is None:
                moved.append(advance(heal, self.context(heal)))
            elif self.counts(heal) or self.seen.now - heal.started_at < REQUEST_LIFE_S:
                moved.append(heal)
        healing = {heal.key for heal in heals if heal.outcome is None and _has_acted(heal)}
        for key, track in tracks.items():
            if key not in healing and (lone := self._lone_exit(key, track.before_closing or track)):
                moved.append(lone)
        return moved

    def admit(
        self, heals: Sequence[Heal], given_up: Mapping[str, float], wave: Wave | None
    ) -> tuple[list[Heal], dict[str, Refusal]]:
        """The heals with any new ones, and why each other faulty replica is left alone."""
        heals, refusals = self._with_requested(heals), {}
        healing = {heal.key for heal in heals if heal.outcome is None}
        services: defaultdict[str, dict[str, Diagnosis]] = defaultdict(dict)
        for key, diagnosis in self.diagnoses.items():
            services[diagnosis.replica.service][key] = diagnosis
        members = set(wave.members) if wave else set()
        faulty = {key: diagnosis for key, diagnosis in self.diagnoses.items() if diagnosis.faulty}
        troubled = {faulty[key].replica.service for key in members & faulty.keys()}

        waiting = [faulty[key] for key in faulty.keys() - healing]
        for diagnosis in sorted(waiting, key=_oldest_fault_first):
            key, service = diagnosis.replica.key, diagnosis.replica.service
            own = [heal for heal in heals if heal.service == service]
            in_wave = wave is not None and key in members
            request = Request(
                diagnosis=diagnosis,
                mode=self.mode(key),
                limits=self.limits.of(service),
                store_problem=self.seen.store_problem,
                siblings=services[service],
                under_way=[heal for heal in own if heal.outcome is None],
                counted=[heal for heal in own if self.counts(heal)],
                reset_at=self.policy.reset_at(service),
                given_up=service in given_up,
                wave_services=len(troubled) if in_wave else 0,
                wave_heals=self._of_wave(heals, wave) if wave and in_wave else (),
            )
            if isinstance(answer := govern(request), Heal):
                heals.append(answer)
            else:
                refusals[key] = answer
        return heals, refusals

    def restartable(self) -> frozenset[str]:
        """The replicas whose state and mode would allow a restart."""
        return frozenset(
            replica.key
            for replica in self.seen.replicas
            if not (replica.ignored or replica.cannot_restart or replica.misconfigured)
            and self.mode(replica.key).restarts
        )

    def _with_requested(self, heals: Sequence[Heal]) -> list[Heal]:
        """Add the restarts that operators have just asked for, still one at a time."""
        heals, now = list(heals), self.seen.now
        for change in self.policy.changes:
            if change.verb != "restart" or now - change.at >= REQUEST_LIFE_S:
                continue
            own = [heal for heal in heals if heal.service == change.service]
            if any(
                heal.outcome is None
                or (heal.name == change.replica and heal.started_at >= change.at)
                for heal in own
            ):
                continue
            for key, diagnosis in self.diagnoses.items():
                track = diagnosis.track
                if (diagnosis.replica.service, track.name) == (change.service, change.replica):
                    heal = Heal.begin(key, track, diagnosis.finding, Method.RESTART, now)
                    heals.append(replace(heal, asked_by=change.who or "an operator"))
                    break
        return heals

    def _of_wave(self, heals: Sequence[Heal], wave: Wave) -> list[Heal]:
        return [
            heal
            for heal in heals
            if heal.key in wave.members
            and heal.started_at >= wave.since
            and (heal.outcome is None or self.counts(heal))
        ]

    def _successor_of(self, heal: Heal) -> str | None:
        """Swarm replaces a replica that exits by one that may have another name.

        In a container with several processes, the new one may take another port.
        """
        if heal.key not in self.diagnoses and _has_acted(heal) and place_remains(heal, self.seen):
            for key, diagnosis in self.diagnoses.items():
                is_new = diagnosis.track.first_seen_at > heal.started_at and diagnosis.track.boot_id
                if is_new and diagnosis.replica.service == heal.service:
                    return key
        return None

    def _lone_exit(self, key: str, before: Track) -> Heal | None:
        """A process that could ask nobody has left by itself. It is counted like any other."""
        diagnosis = self.diagnoses.get(key)
        if diagnosis is None or before.boot_id in (None, diagnosis.track.boot_id):
            return None
        now, timings = self.seen.now, diagnosis.case.timings
        gone_at = before.gone_since or now
        # A proxy can close a port too. With only an address, the proof is a new process, soon.
        if before.incarnation is None and (
            diagnosis.track.boot_id is None or now - gone_at > timings.start_grace_s
        ):
            return None
        follows = next((mode for mode in Mode if mode == before.mode), self.mode(key))
        if diagnosis.replica.ignored or diagnosis.replica.check or not follows.exits:
            return None
        # A container's exit code says nothing of which of its processes was the cause.
        own_code = None if diagnosis.replica.one_of_several else diagnosis.replica.exit_code
        just_woke = gone_at - diagnosis.case.awake_since < timings.start_grace_s
        silent = before.silent if before.hung else None
        silent_s = gone_at - silent.since if silent else 0.0
        if own_code is None and silent_s > timings.frozen_after_s + timings.start_grace_s:
            return None  # It would have left by itself long before, so somebody else ended it.
        if silent_s >= timings.frozen_after_s / 2:
            fault, codes = Finding(Verdict.FROZEN, "silent", "it fell silent"), GIL_EXIT_CODES
        elif own_code != SELF_EXIT_CODE and before.hears and not just_woke:
            return (
                None  # While it hears a watchdog it waits for a grant, so somebody else ended it.
            )
        elif before.faulty or before.ailment or own_code == SELF_EXIT_CODE:
            fault = before.ailment or Finding(Verdict.STALLED, "suspect", "it found itself stalled")
            codes = {SELF_EXIT_CODE}
        else:
            return None
        if diagnosis.replica.exit_code not in (None, *codes):
            return None
        heal = Heal.begin(key, before, fault, Method.SELF_EXIT, now)
        return replace(heal, stage=Stage.VERIFYING, alone=True)


def _has_acted(heal: Heal) -> bool:
    return heal.stage is not Stage.CHECKING or heal.after_grant


def _oldest_fault_first(diagnosis: Diagnosis) -> tuple[float, str]:
    return diagnosis.track.ailing_since or diagnosis.case.now, diagnosis.replica.key
