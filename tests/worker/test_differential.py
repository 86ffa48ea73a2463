"""The same random operations go to our worker and producer and to stock BullMQ for Node.

After each one both queues come to rest, and every job must stand the same in both. What our
producer cannot say, stock BullMQ says to both. STALLDOG_TEST_SEEDS=N runs N seeds for each version.
"""

import os
import random
from collections import Counter

import pytest

from stalldog_worker import JobRef
from support.stock import PENDING, Operator, Ours, Stock
from support.waiting import eventually, throughout

STEPS = 70
DEDUPLICATED = {"id": "same", "keepLastIfActive": True}
ON_CHILD_FAILURE = (
    *("failParentOnFailure", "ignoreDependencyOnFailure"),
    *("removeDependencyOnFailure", "continueParentOnFailure", "neither"),
)


class Trial:
    def __init__(self, stack, version, seed):
        self.chance, self.version, self.redis = random.Random(seed), version, stack.redis
        self.stock, self.ours = Stock(stack, version), Ours(stack, version)
        self.operator = Operator(stack, version)
        self.paused, self.held = False, None
        self.keys = 0
        self.in_order = set()
        """The keys of the jobs whose first run has a place in line that no timing can change."""
        self.parents = set()
        self.log = []

    def step(self):
        idle = not (self.paused or self.held)
        possible = [self.add, self.add, self.delay, self.same_id, self.deduplicate, self.repeat]
        possible += [self.stock_add, self.stock_flow, self.our_flow]
        possible += [self.resume if self.paused else self.pause]
        possible += [self.hold, self.kill, self.rate_limit] if idle else []
        possible += [self.let_go] if self.held else []
        possible += [self.retry] if self.failed() else []
        # The rarer it has been, the likelier it is, so that a short trial has every operation.
        done = Counter(name for name, *_ in self.log)
        weights = [1 / (1 + done[it.__name__]) ** 2 for it in possible]
        self.do(self.chance.choices(possible, weights)[0])

    def do(self, operation):
        self.log.append([operation.__name__])
        operation()
        print(*self.log[-1])  # pytest shows these when the test has failed.
        for side in (self.stock, self.ours):
            eventually(lambda side=side: self.at_rest(side), every_s=0.02)
        self.compare()

    def at_rest(self, side):
        side.revive()
        ids = side.ids()
        if self.held:
            return side.runs()[-1:] and side.runs()[-1]["data"]["key"] == self.held
        if self.paused:  # Ours goes on moving the jobs that fall due, which is the risky step.
            return not ids["active"] and (side is self.stock or not ids["delayed"])
        return not any(ids[state] for state in ("active", *PENDING))

    def compare(self):
        assert self.ours.story() == self.stock.story()
        assert self.first_runs(self.ours) == self.first_runs(self.stock)

    def first_runs(self, side):
        keys = dict.fromkeys(run["data"].get("key") for run in side.runs())
        return [key for key in keys if key in self.in_order]

    def failed(self):
        failed = self.stock.ids()["failed"]
        return sorted(id for id in failed if id.startswith("job-") and id not in self.parents)

    def both(self, *command):
        self.log[-1].append(command)
        for side in (self.stock, self.ours):
            self.operator(side.prefix, *command)

    def data(self, **more):
        self.keys += 1
        fails, fatal = self.chance.choice([0, 0, 0, 1, 2, 9]), self.chance.random() < 0.1
        return {"key": f"job-{self.keys}", "fails": fails, "fatal": fatal, **more}

    def options(self):
        options = {"attempts": self.chance.choice([1, 2, 3])}
        if self.chance.random() < 0.5:
            options["backoff"] = {"type": "exponential", "delay": self.chance.choice([10, 40])}
        if self.chance.random() < 0.3:
            options["priority"] = self.chance.choice([1, 2, 1000])
        return options

    def enqueue_ours(self, data, options, **more):
        backoff = {"backoff": options["backoff"]["delay"] / 1000} if "backoff" in options else {}
        return self.ours.jobs.enqueue(
            "work",
            data,
            id=options["jobId"],
            attempts=options["attempts"],
            priority=options.get("priority"),
            delay=options["delay"] / 1000 if "delay" in options else None,
            **backoff | more,
        )

    def add(self, data=None, **more):
        """Through each side's own producer."""
        data = data or self.data()
        options = {"jobId": data["key"], **self.options(), **more}
        self.log[-1].append((data, options))
        if "delay" not in options:
            self.in_order.add(data["key"])
        self.operator("stock", "add", "work", data, options)
        self.enqueue_ours(data, options)

    def delay(self):
        self.add(delay=self.chance.choice([1, 30, 150]))

    def same_id(self):
        data = self.data()
        self.add(data)
        self.add(self.data(), jobId=data["key"])

    def stock_add(self):
        data, options = self.data(), self.options()
        options |= self.chance.choice(
            [
                {"lifo": True},
                {"removeOnComplete": True},
                {"removeOnFail": True},
                {"backoff": {"type": "fixed", "delay": 20, "jitter": 0.5}},
            ]
        )
        if not (self.paused and self.version == 6 and "lifo" in options):  # A listed difference.
            self.in_order.add(data["key"])
        self.both("add", "work", data, {"jobId": data["key"], **options})

    def deduplicate(self):
        """Whether it is added depends on our worker having let go of the last one's key."""
        self.both("add", "work", self.data(), self.options() | {"deduplication": DEDUPLICATED})

    def repeat(self):
        data = self.data(fails=0)
        when = self.chance.choice(
            [{"every": 60, "limit": 3}, {"pattern": "* * * * * *", "limit": 2}]
        )
        if self.version == 5 and len([it for it in self.log if it[0] == "repeat"]) % 2:
            self.both("add", "work", data, {"repeat": {**when, "key": data["key"]}})
        else:
            self.both("upsertJobScheduler", data["key"], when, {"name": "work", "data": data})

    def flow(self, on_failure):
        def node(**more):
            data = self.data()
            options = {"jobId": data["key"], **self.options(), **more}
            return {"name": "work", "queueName": "jobs", "data": data, "opts": options}

        parent = node()
        self.parents.add(parent["data"]["key"])
        return parent | {"children": [node(**{on_failure: True}) for _ in range(2)]}

    def stock_flow(self):
        flow = self.flow(self.chance.choice(ON_CHILD_FAILURE))
        for job in (flow, *flow["children"]):  # Or a child's retry would race its parent.
            job["opts"].pop("backoff", None)
        self.both("flow", flow)

    def our_flow(self):
        flow = self.flow("failParentOnFailure")
        self.log[-1].append(flow)
        self.operator("stock", "flow", flow)
        children = [self.enqueue_ours(it["data"], it["opts"]) for it in flow["children"]]
        self.enqueue_ours(flow["data"], flow["opts"], after=children)

    def pause(self):
        self.both("pause")
        self.paused = True

    def resume(self):
        self.both("resume")
        self.paused = False

    def hold(self, **more):
        """A job that runs until `let_go`, so that others pile up, and it can end in a pause."""
        data = self.data(hold=True, **more)
        if self.chance.random() < 0.5:
            self.add(data)
        else:  # Its end then has to add the last job that was held back for it.
            options = self.options() | {"jobId": data["key"], "deduplication": DEDUPLICATED}
            self.both("add", "work", data, options)
        self.held = data["key"]

    def kill(self):
        self.hold(dies=self.chance.choice([1, 1, 2, 3]))

    def let_go(self):
        self.redis.set(f"go-{self.held}", 1)
        self.held = None

    def retry(self):
        id = self.chance.choice(self.failed())
        self.log[-1].append(id)
        self.operator("stock", "retry", id)
        assert self.ours.jobs.retry(JobRef("jobs", id))

    def rate_limit(self):
        self.both("setGlobalRateLimit", 2, 3_600_000)
        runs = len(self.stock.runs()) + 2
        for _ in range(4):
            self.add(self.data(fails=0), priority=1)
        for side in (self.stock, self.ours):
            eventually(lambda side=side: len(side.runs()) >= runs and not side.ids()["active"])
        throughout(0.3, lambda: len(self.ours.runs()) == runs)
        self.compare()
        self.both("removeGlobalRateLimit")
        self.both("removeRateLimitKey")


@pytest.mark.parametrize("version", [5, 6])
@pytest.mark.parametrize("seed", range(int(os.environ.get("STALLDOG_TEST_SEEDS", 1))))
def test_every_job_ends_as_it_does_on_stock_bullmq(stack, version, seed):
    trial = Trial(stack, version, seed)
    for _ in range(STEPS):
        trial.step()
    if trial.held:
        trial.do(trial.let_go)
    if trial.paused:
        trial.do(trial.resume)

    done = {name for name, *_ in trial.log}
    assert done >= {"add", "delay", "deduplicate", "stock_flow", "our_flow", "repeat"}
    assert done >= {"rate_limit", "pause", "resume", "retry", "kill"}
