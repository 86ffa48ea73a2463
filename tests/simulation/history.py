"""One seeded history: a stormy spell, a calm one, and then an operator who mends everything.

In a harmless history the storm has only what looks like a fault, and is none.
"""

import random
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from stalldog.decide.facts import (
    Limits,
    Observation,
    Reading,
    Recheck,
    RestartReport,
    ServiceLimits,
    Trouble,
)
from stalldog.decide.healing.heals import Stage
from stalldog.decide.policy import Change, Policy
from stalldog.decide.round import Memory, decide
from stalldog_agent.local_fault import Timings
from stalldog_agent.values import Mode

from .fleet import DEPENDENCIES, NEVER, Process
from .referee import HEAL_BOUND_S, Referee, require

TICK_S = 0.5
STORM_S = 45
HEARTBEAT_LEASE_S = 2.5
TIMINGS = Timings(
    interval_s=1, failures=3, stall_after_s=3, frozen_after_s=5, settle_s=3, start_grace_s=6
)
MODES = [Mode.ALERT_ONLY, Mode.SELF_EXIT, Mode.RESTART, Mode.RESTART, Mode.AUTO, Mode.AUTO]


class History:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        budget = chance.randint(1, 4)
        self.probes = chance.random() < 0.85
        """Without them there is no Redis either: no grant, no heartbeat and no outage."""
        servers = {name: name for name in DEPENDENCIES if self.probes}
        self.limits = Limits(
            timings=TIMINGS,
            backlog_after_s=8,
            stuck_after_s=6,
            job_timeouts={"save": 6} if chance.random() < 0.3 else {},
            budget=budget,
            budget_window_s=1000,
            servers=servers,
        )
        self.rules = ServiceLimits(default=self.limits)
        self.policy = Policy(configured=chance.choice(MODES))
        shape = chance.choice([[1], [1], [2], [2], [2], [2], [2], [3], [2, 1], [1, 1, 1]])
        by_address = chance.random() < 0.25
        self.fleet = [
            Process(
                f"s{service}",
                f"s{service}-{n}",
                by_address,
                takes_grants=chance.random() < 0.9,
                has_restart_policy=by_address or chance.random() < 0.9,
            )
            for service, replicas in enumerate(shape)
            for n in range(replicas)
        ]
        self.harmless = chance.random() < 0.2
        self.bad_jobs_until = defaultdict(float)
        self.goodbyes = frozenset()
        self.referee = Referee(self)
        self.now = 0.0
        self.rounds = 0

        self.down_until = dict.fromkeys(DEPENDENCIES, -1.0)
        self.down = set()
        self.seen_down_at = self.reset_at = self.woke_at = -100.0
        self.blind_until = self.store_broken_until = self.asleep_until = -1.0
        self.hidden_outage_at = NEVER
        self.undisturbed_wave = self.trial_may_fail = self.round_was_blind = False
        self.disturbed = defaultdict(bool)

        self.memory = self.stored = Memory()
        self.stored_alerts = {}
        self.samples, self.readings, self.reports, self.rechecked = {}, {}, {}, {}
        self.restarting, self.rechecking, self.granted = {}, set(), set()

    def play(self):
        """Raises `Violation`, or returns how many processes were healed."""
        storminess = self.random.choice([0.03, 0.06, 0.12])
        if len(self.fleet) == 3 == len({it.service for it in self.fleet}) and not self.harmless:
            self._maybe_a_wave()
        while self.now < STORM_S:
            if self.harmless and self.random.random() < 2 * storminess:
                self._looks_like_a_fault(self.random.choice(self.fleet))
            elif not (self.harmless or self.undisturbed_wave) and self.random.random() < storminess:
                self._something_happens()
            self._tick()

        calm_at = max(self.blind_until, self.store_broken_until, self.asleep_until)
        calm_at = max(self.now, calm_at, *self.down_until.values())
        while self.now <= calm_at or self.referee.awaiting_a_heal() or self.referee.untold:
            require(self.now < calm_at + HEAL_BOUND_S, "every curable stall is healed in time")
            self._tick()

        mended_at, self.hidden_outage_at = self.now, NEVER
        for process in self.fleet:
            process.cure()
            alone = all(it.set_aside for it in self.siblings_of(process))
            if f"heal:{process.name}" in self.referee.open or alone or self.random.random() < 0.5:
                self._operator_resumes(process)
        while self.referee.to_resolve() or self.now < mended_at + 2:
            due_at = mended_at + self.referee.resolve_bound_s()
            require(self.now < due_at, "every alert resolves with its cause")
            self._tick()
        return sum(map(len, self.referee.acts.values()))

    def mode_of(self, service):
        """The rule of precedence, written a second time."""
        for scope in (service, None):
            for change in reversed(self.policy.changes):
                if change.mode and change.service == scope and self.now < (change.until or NEVER):
                    return change.mode
        return self.policy.configured

    def siblings_of(self, process):
        return [it for it in self.fleet if it.service == process.service and it is not process]

    def _maybe_a_wave(self):
        if self.random.random() < 0.5:
            self.hidden_outage_at, self.undisturbed_wave, self.trial_may_fail = 0.0, True, True
            for process in self.fleet:
                process.parked = process.born_parked = process.takes_grants = True

    def _something_happens(self):
        chance, now = self.random, self.now
        it, lasts_s = chance.choice(self.fleet), chance.choice([0.5, 2, 5, 12])
        event = chance.choice(_EVENTS)
        if event in ("outage", "firewalled") and not self.probes:
            return
        if event == "outage":
            self.down_until[chance.choice(DEPENDENCIES)] = now + lasts_s
            for process in self.fleet:
                process.fetches_from = now + lasts_s + chance.uniform(0, TIMINGS.settle_s)
                process.parked |= process.alive and chance.random() < 0.2
        elif event == "policy":
            service, until = chance.choice([None, it.service]), chance.choice([None, now + lasts_s])
            self._command("set", service, mode=chance.choice(MODES), until=until)
        elif event == "reset":
            self.reset_at = now
            self._command("reset", None)
        elif event == "blind":
            self.blind_until = now + lasts_s
        elif event == "store fails":
            self.store_broken_until = now + lasts_s
        elif event == "suspended":
            self.asleep_until = max(self.asleep_until, now + lasts_s)
        elif event == "crash":
            self._crash(now + lasts_s)
        elif event == "look-alike":
            self._looks_like_a_fault(it)
        elif it.alive or event == "resume":
            self._befalls(it, event, lasts_s)
        self.trial_may_fail |= event not in ("park", "policy")

    def _befalls(self, it, event, lasts_s):
        self.disturbed[it.name] = True
        if event in ("park", "park for good"):
            it.parked, it.app_paused, it.jobs.running = True, False, []
            it.born_parked |= event == "park for good"
        elif event in ("isolate", "isolate for good"):
            it.isolated = True
            it.born_isolated |= event == "isolate for good"
        elif event == "freeze":
            unseen_thaw = self.now - it.thawed_at <= TIMINGS.interval_s
            it.frozen_at = min(it.frozen_at, it.was_frozen_at if unseen_thaw else self.now)
        elif event == "recover":
            if it.frozen:
                it.was_frozen_at, it.thawed_at = it.frozen_at, self.now
            it.cure()
        elif event == "resume":
            self._operator_resumes(it)
        elif event in ("paused", "stopped") and not it.by_address and self.memory.presence:
            it.set_aside, it.being_healed = event, False
        elif event == "deploy" and it.drains_until is None and not it.frozen:
            it.drains_until = self.now + lasts_s
        elif event == "die":
            it.exit(self.now + min(lasts_s, 2), code=139)
        elif event == "hang" and it.takes_jobs(self.now):
            it.jobs.fill(self.random.choice(["save", "save", "new"]), self.random.choice([1, 2]))
        elif event == "never starts" and it.takes_jobs(self.now):
            it.jobs.unstarted_since, it.slow_child_until = self.now, NEVER
        elif event == "loop hangs" and it.takes_jobs(self.now):
            it.jobs.fill("export")
            it.jobs.loop_hung_since = self.now
        elif event in ("fail", "fail for good"):
            it.failing = True
            it.born_failing |= event == "fail for good"
        elif event == "crash loop":
            it.crashes_after_s = self.random.choice([0, 2, 5])
        elif event in ("overdue", "garbled", "firewalled", "hangs_in_drain"):
            setattr(it, event, True)

    def _looks_like_a_fault(self, it):
        chance, now = self.random, self.now
        event, working = chance.choice(_LOOK_ALIKES), it.takes_jobs(now) and not it.jobs.running
        self.disturbed[it.name] = self.trial_may_fail = True
        if event == "bad jobs":
            self.bad_jobs_until[it.service] = now + chance.choice([2, 8, 15])
        elif event == "long jobs" and working:
            it.jobs.fill("export")
        elif event == "pause" and (working or it.app_paused):
            it.app_paused = not it.app_paused
        elif event == "slow child" and working and it.jobs.unstarted_since is None:
            it.jobs.unstarted_since, it.slow_child_until = now, now + TIMINGS.stall_after_s - 0.5
        elif event == "recycle":
            it.recycles_after_s = chance.choice([5, 8])
        elif event == "deploy" and working:
            it.drains_until = now + chance.choice([0.5, 2])

    def _work(self):
        """Each service gets a job in each tick."""
        now = self.now
        for it in self.fleet:
            lived_s = now - it.born_at
            if not it.alive or it.set_aside or it.frozen:
                continue
            if it.jobs.holds("export") and now - it.jobs.taken_at > 15 and not it.wedged:
                it.jobs.finish()
            if it.crashes_after_s is not None and lived_s >= it.crashes_after_s:
                it.exit(now + 1, code=139)
            elif it.takes_jobs(now) and "redis" not in self.down:
                bad = now < self.bad_jobs_until[it.service] or self.down or it.isolated
                it.jobs.run_one("simulated" if it.failing or bad else None)
                if lived_s >= (it.recycles_after_s or NEVER) and not (it.faulty or it.hung):
                    self._leaves(it, code=0)
        for it in self.fleet:
            served = any(one.takes_jobs(now) for one in (it, *self.siblings_of(it)))
            it.waiting = 0 if served else it.waiting + 1

    def _leaves(self, it, code):
        self.goodbyes |= {it.boot_id}
        it.exit(self.now + 1, code)

    def _operator_resumes(self, it):
        if it.set_aside == "stopped":
            it.exit(self.now)
        it.set_aside = None

    def _command(self, verb, service, **fields):
        change = Change(verb=verb, service=service, at=self.now, **fields)
        self.policy = replace(self.policy, changes=(*self.policy.changes, change))

    def _crash(self, back_at):
        """Only what was stored survives, and it goes through JSON as it does in SQLite."""
        stored = msgspec.json.decode(msgspec.json.encode(self.stored), type=Memory)
        self.memory, self.referee.open = replace(stored, last_round_at=None), {**self.stored_alerts}
        self.samples, self.readings, self.reports, self.rechecked = {}, {}, {}, {}
        self.restarting, self.rechecking = {}, set()
        self.asleep_until = max(self.asleep_until, back_at)

    def _tick(self):
        self.now = now = self.now + TICK_S
        self.down = {name for name, until in self.down_until.items() if now <= until}
        for it in self.fleet:
            if it.drains_until is not None and now >= it.drains_until and not it.set_aside:
                if not (it.hangs_in_drain or it.frozen):
                    self._leaves(it, code=75 if it.being_healed else None)
            elif it.back_at is not None and now >= it.back_at and not it.set_aside:
                it.boot(now, self.random.choice([0, 1, 3]))
            if it.alive:
                it.live(now, self.down)
        self._work()
        self.referee.on_tick()
        if now <= self.asleep_until:
            return
        last_at = self.memory.last_round_at
        if last_at is None or now - last_at > 5:
            self.woke_at = now
        if now % TIMINGS.interval_s == 0 or last_at is None:
            self._look(self.fleet)
            self.round_was_blind = now <= self.blind_until
        elif not (self.rechecking or self.restarting):
            return
        self._finish_tasks()
        self._round()

    def _look(self, processes):
        blind = self.now <= self.blind_until
        # A proxy may swallow every request. For one replica and no probe, that is a freeze.
        alone = not self.probes and sum(not it.set_aside for it in self.fleet) == 1
        cut = Trouble.UNREACHABLE if alone else Trouble.NO_ANSWER
        for it in processes:
            self.samples[it.key] = it.answer(self.now, cut if blind else None)
        for name in DEPENDENCIES if self.probes else ():
            failed = blind or name in self.down
            self.readings[name] = Reading(self.now, "simulated" if failed else None)
            self.seen_down_at = self.now if failed else self.seen_down_at

    def _process(self, heal):
        return next(it for it in self.fleet if heal.key in (it.name, f"{it.service}/{it.name}"))

    def _finish_tasks(self):
        if self.random.random() < 0.7:  # Otherwise a round comes while the recheck is under way.
            for heal in sorted(self.rechecking, key=lambda heal: heal.key):
                self._look([self._process(heal)])
                self.rechecked[heal.key] = Recheck(self.now, self.now)
            self.rechecking = set()
        for key, (it, report) in list(self.restarting.items()):
            if it.back_at is None or it.set_aside:
                self.reports[key] = report
                del self.restarting[key]

    def _round(self):
        now = self.now
        beating = (it for it in self.fleet if self.probes and it.alive and not it.set_aside)
        seen = Observation(
            now=now,
            replicas=tuple(it.describe(now) for it in self.fleet),
            samples=self.samples,
            readings=self.readings,
            heartbeats=frozenset(
                it.boot_id for it in beating if now < it.frozen_at + HEARTBEAT_LEASE_S
            ),
            store_problem="simulated" if now <= self.store_broken_until else None,
            rechecked=self.rechecked,
            restarting=frozenset(self.restarting),
            reports=self.reports,
            goodbyes=self.goodbyes,
            named_services=frozenset(it.service for it in self.fleet),
        )
        decision = decide(self.memory, seen, self.policy, self.rules)
        self.rounds += 1
        self.memory, self.reports, self.rechecked = decision.memory, {}, {}
        self.referee.on_alerts(decision.alerts)
        if seen.store_problem is None:
            self.stored, self.stored_alerts = self.memory, {**self.referee.open}
            for it in self.fleet:
                if (sample := self.samples.get(it.key)) and sample.health:
                    it.heard_boot_id = sample.health.replica.boot_id
        under_way = (heal for heal in self.memory.heals if heal.outcome is None)
        self.rechecking = {heal for heal in under_way if heal.stage is Stage.CHECKING}
        granted = (heal for heal in decision.changed_heals if heal.stage is Stage.GRANTED)
        for heal in (heal for heal in granted if heal.outcome is None and heal.stage_at == now):
            self.referee.on_action(self._process(heal), heal)
        for heal in decision.restarts:
            self._restart(self._process(heal), heal)
        for heal in decision.grants:
            self._offer(self._process(heal), heal)

    def _restart(self, it, heal):
        self.referee.on_action(it, heal)
        if self.random.random() < 0.1 and not self.undisturbed_wave:
            self.trial_may_fail = self.disturbed[it.name] = True
            self.restarting[heal.key] = it, RestartReport("denied", restarted=False)
            return
        if (heal.key, heal.started_at) not in self.granted:  # Else it is counted already.
            self.referee.on_effect(it, heal)
        it.being_healed = True
        it.exit(self.now + self.random.choice([0.5, 1, 3]))
        self.restarting[heal.key] = it, RestartReport()

    def _offer(self, it, heal):
        stalled = it.parked or it.overdue or it.wedged or self.referee.is_past_its_limit(it)
        failing = heal.fault.verdict == "failing" and it.jobs.outcomes.failed_in_a_row
        finds_itself_stalled = (stalled or failing) and not (it.frozen or it.isolated)
        can_hear = it.takes_grants and not self.down and not it.set_aside
        if it.boot_id == heal.boot_id and finds_itself_stalled and can_hear and not it.drains_until:
            self.referee.on_effect(it, heal)
            self.granted.add((heal.key, heal.started_at))
            it.being_healed = not it.hangs_in_drain
            it.drains_until = self.now + self.random.choice([0.5, 3])


_EVENTS = [
    *["park"] * 6,
    *["park for good", "freeze", "outage", "policy", "recover"] * 2,
    *["isolate", "isolate for good", "overdue", "garbled", "firewalled", "hangs_in_drain"],
    *["paused", "stopped", "resume", "deploy", "die"],
    *["hang", "fail", "look-alike"] * 2,
    *["never starts", "loop hangs", "fail for good", "crash loop"],
    *["reset", "blind", "store fails", "suspended", "crash", "crash"],
]
_LOOK_ALIKES = ["bad jobs", "long jobs", "pause", "slow child", "recycle", "deploy"]
