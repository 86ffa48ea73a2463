"""The invariants. They are judged from the simulated truth, never from the core's own memory."""

from collections import defaultdict
from typing import NamedTuple

from .fleet import NEVER

HEAL_BOUND_S = 150
"""Covers every back-off that a budget of four allows, for three replicas in turn."""
RESOLVE_BOUND_S = 30
SILENCE_BOUND_S = 45
"""Of calm weather. It covers four short lives, and the wait for workers after a start."""


class Violation(AssertionError):
    pass


class Act(NamedTuple):
    decided_at: float
    process: object
    boots: int
    isolated: bool
    failing: bool


def require(holds, promise):
    if not holds:
        raise Violation(promise)


class Referee:
    def __init__(self, history):
        self.history = history
        self.acts = defaultdict(list)
        self.open = {}
        self.untold = {}
        """Since when each replica has done no work while work waits, with nothing said or done."""

    def on_tick(self):
        """A replica that does no work while work waits ends in a heal or an alert."""
        history, now = self.history, self.history.now
        unseen_until = max(history.blind_until, history.asleep_until, *history.down_until.values())
        under_way = {heal.service for heal in history.memory.heals if heal.outcome is None}
        for it in history.fleet:
            if self._leaves_work_undone(it) and not self._is_told(it):
                calm = now > unseen_until and it.service not in under_way
                self.untold[it.name] = since = self.untold.get(it.name, now) if calm else now
                require(
                    now - since < SILENCE_BOUND_S, "work that is not done is never met by silence"
                )
            else:
                self.untold.pop(it.name, None)

    def _leaves_work_undone(self, it):
        """With a sibling that keeps up no job waits, but those that hang or fail are lost."""
        if it.set_aside:
            return it.waiting and all(other.set_aside for other in self.history.siblings_of(it))
        seen_to_finish = "q/save" in self.history.memory.paces.get(it.service, ())
        loses_jobs = (it.hung and seen_to_finish) or (
            it.failing and it.takes_jobs(self.history.now)
        )
        return it.waiting or loses_jobs or it.wedged or it.crashes_after_s is not None

    def _is_told(self, it):
        """By an alert that names it. Or else by one about its service, if all of that is idle."""
        return any(
            it.name in (incident.replica or "").replace(":", "@").split("@")
            or incident.kind in ("fleet_stalled", "watchdog_blind", "dependency_down")
            or (incident.service == it.service and (it.waiting or incident.kind == "crash_loop"))
            for incident in self.open.values()
            if incident.kind != "orders_unheard"
        )

    def is_past_its_limit(self, it):
        limit_s = self.history.limits.job_timeouts.get("save", NEVER)
        return it.hung and self.history.now - it.jobs.running[0][1] > limit_s

    def on_action(self, process, heal):
        """A restart call is made, or a grant is first published."""
        history, limits = self.history, self.history.limits
        now, mode = history.now, history.mode_of(process.service)
        require(not process.set_aside, "what an operator paused or stopped is never healed")
        overran = process.drains_until is not None and now > process.drains_until
        silent = now - process.fetched_at > 1 + limits.timings.stall_after_s and not history.down
        require(not history.harmless, "nothing that only looks like a fault is healed")
        failing = heal.fault.verdict == "failing"
        require(not failing or history.siblings_of(process), "a lone replica may have bad jobs")
        require(
            process.faulty
            or overran
            or silent
            or self.is_past_its_limit(process)
            or (failing and process.failing),
            "a replica with no fault of its own is never healed",
        )
        frozen_s = now - process.frozen_at if heal.fault.reason == "silent" else NEVER
        require(frozen_s >= limits.timings.frozen_after_s - 1, "a short freeze is waited out")
        require(process.boot_id == heal.boot_id, "a heal is never passed on to the next process")
        draining = process.drains_until is not None and not (overran or process.frozen)
        require(not draining, "a drain is never cut short")
        require(not history.down, "nothing is healed during an outage")
        require(now - history.seen_down_at >= limits.timings.settle_s, "nor just after one")
        # With no probe, only a round that asks every replica can show that it has been cut off.
        blind = now <= history.blind_until and (history.probes or history.round_was_blind)
        require(not blind, "nothing is healed by a watchdog that is blind")
        waited_s = now - history.woke_at
        require(waited_s >= limits.timings.stall_after_s, "nor by one that has only just woken")
        require(now > history.store_broken_until, "nothing is done that cannot be recorded")
        allowed = mode.exits if heal.method == "self-exit" else mode.restarts
        require(allowed, f"no {heal.method} is made in {mode}")
        leaves_for_good = heal.method == "self-exit" and not process.has_restart_policy
        require(not leaves_for_good, "a replica that would stay down is never told to exit")
        siblings = [it for it in history.fleet if it.service == process.service and it != process]
        written_off = [it for it in siblings if it.frozen and history.reset_at > it.born_at]
        healing = [it for it in siblings if it.being_healed and it not in written_off]
        require(not healing, "one heal at a time in a service")

    def on_effect(self, process, heal):
        """A process is really made to end."""
        history, limits = self.history, self.history.limits
        since = max(heal.started_at - limits.budget_window_s, history.reset_at)
        earlier = [act for act in self.acts[process.service] if act.decided_at > since]
        own = [act for act in earlier if act.process is process]
        require(len(earlier) < limits.budget, "the budget is never passed")
        if own:
            least_s = limits.timings.stall_after_s * 2 ** (len(own) - 1)
            require(heal.started_at - own[-1].decided_at >= least_s, "the back-off grows")
        if earlier and (trial := earlier[-1].process) is not process:
            uncured = trial.born_parked and trial.faulty_since == trial.born_at
            uncured &= trial.boots == earlier[-1].boots + 1 and not history.disturbed[trial.name]
            once = earlier[-1].isolated or earlier[-1].failing
            require(once or not uncured, "others wait while a trial has not cured")
        failing = heal.fault.verdict == "failing"
        require(not (failing and any(act.failing for act in own)), "failing jobs get one heal")
        isolated = heal.fault.reason == "isolated"
        if isolated and own and own[-1].isolated and not history.disturbed[process.name]:
            require(process.faulty_since != process.born_at, "isolation gets one restart")
        if history.hidden_outage_at != NEVER and history.undisturbed_wave:
            since = max(history.hidden_outage_at, since)
            trials = [it for acts in self.acts.values() for it in acts if it.decided_at > since]
            require(not trials, "services that stall together get one trial heal")
        self.acts[process.service].append(
            Act(heal.started_at, process, process.boots, isolated, failing)
        )
        history.disturbed[process.name] = False

    def on_alerts(self, alerts):
        for alert in alerts:
            key, firing = alert.incident.key, alert.event == "firing"
            require((key in self.open) != firing, "an alert fires once and resolves once")
            critical = firing and alert.incident.severity == "critical"
            require(not (critical and self.history.harmless), "nobody is paged for a look-alike")
            if firing:
                self.open[key] = alert.incident
            else:
                del self.open[key]

    def to_resolve(self):
        """The kinds that are open. With no Redis, no orders are heard for as long as it runs."""
        kinds = {it.kind for it in self.open.values()}
        return kinds if self.history.probes else kinds - {"orders_unheard"}

    def resolve_bound_s(self):
        """A crash loop is over only when a process has outlived the last one that crashed."""
        only_crashes = self.to_resolve() == {"crash_loop"}
        return RESOLVE_BOUND_S + only_crashes * 10 * self.history.limits.timings.start_grace_s

    def awaiting_a_heal(self):
        """The stalls that the watchdog can and may cure. Call it only in calm weather."""
        history, waiting = self.history, []
        given_up = {it.service for it in self.open.values() if it.kind == "gave_up"}
        # A heal that cannot work rightly keeps the rest of its service, or its wave, waiting.
        stubborn = {it.service for it in history.fleet if self._stubborn(it)}
        in_a_wave = any(it.kind == "fleet_stalled" for it in self.open.values())
        for it in history.fleet:
            mode = history.mode_of(it.service)
            by_restart = mode.restarts and not it.by_address
            by_exit = mode.exits and it.has_restart_policy and history.probes
            parked = it.parked and not (it.busy or it.app_paused)  # Or else no fetch is due.
            stalled = parked or it.overdue or it.frozen or it.wedged
            stalled = stalled or self.is_past_its_limit(it)
            blocked = it.service in given_up | stubborn or (in_a_wave and history.trial_may_fail)
            if stalled and (by_restart or by_exit) and not blocked:
                waiting.append(it)
        return waiting

    def _stubborn(self, it):
        history = self.history
        restartable = history.mode_of(it.service).restarts and not it.by_address
        # With no probe, a fleet that is all frozen looks like a watchdog that is cut off.
        knowably_frozen = it.boot_id == it.heard_boot_id and history.probes
        unseen = it.garbled or it.firewalled or it.set_aside
        unwilling = not it.takes_grants or it.hangs_in_drain
        incurable = it.born_parked or it.born_isolated or it.isolated
        incurable = incurable or it.born_failing or it.crashes_after_s is not None
        return (
            incurable
            or unseen
            or unwilling
            or (it.frozen and not (restartable and knowably_frozen))
        )
