"""The decision core at its default numbers, on replicas that a test steers by hand."""

import dataclasses

from msgspec.structs import replace

from stalldog.config import load
from stalldog.decide.facts import Observation, Reading
from stalldog.decide.policy import Policy
from stalldog.decide.round import Memory, decide
from stalldog_agent.values import Mode


def limits_with(**flags):
    return load({"redis": "redis://unused", **flags}, {}).limits


LIMITS = limits_with()
REFUSED = "Error 111. Connection refused."


def reporting(part, **facts):
    """An `edit` that puts these facts in that part of each answer."""

    def edit(sample):
        changed = dataclasses.replace(getattr(sample.health, part), **facts)
        return replace(sample, health=dataclasses.replace(sample.health, **{part: changed}))

    return edit


class Watch:
    """Runs rounds two seconds apart on the simulation's replicas."""

    def __init__(self, *fleet, mode=Mode.ALERT_ONLY, limits=LIMITS, now=0):
        self.limits, self.locks = limits, {}
        self.fleet, self.policy, self.memory = fleet, Policy(configured=mode), Memory()
        self.now = now
        self.down, self.alerts, self.edit = set(), [], lambda sample: sample
        self.fired, self.more = [], {"named_services": frozenset(it.service for it in fleet)}
        self.run(20)

    def run(self, seconds, each_round=lambda: None):
        for _ in range(seconds // 2):
            self.now += 2
            probed = set(self.limits.default.servers.values())
            for it in self.fleet:
                servers = {"redis": "redis", **self.limits.of(it.service).servers}
                probed |= set(self.limits.of(it.service).servers.values())
                it.live(self.now, {kind for kind, name in servers.items() if name in self.down})
            each_round()
            seen = Observation(
                now=self.now,
                replicas=tuple(it.describe(self.now) for it in self.fleet),
                samples={it.key: self.edit(it.answer(self.now, None)) for it in self.fleet},
                readings={
                    name: Reading(self.now, REFUSED if name in self.down else None)
                    for name in probed
                },
                locks=self.locks,
                **self.more,
            )
            self.decision = decide(self.memory, seen, self.policy, self.limits)
            self.memory = self.decision.memory
            self.alerts += [f"{it.event} {it.incident.kind}" for it in self.decision.alerts]
            self.fired += [it.incident for it in self.decision.alerts if it.event == "firing"]
            self.after_round()
        return [(it.finding.verdict, it.finding.reason) for it in self.decision.diagnoses.values()]

    def after_round(self):
        pass
