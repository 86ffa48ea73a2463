"""One queue on our worker and one on stock BullMQ for Node, to be given the same operations."""

import json
import re
import subprocess
from collections import defaultdict

from stalldog_agent.clients.connect import run_script
from stalldog_agent.wire import Keys
from support.javascript import APP, program
from support.lanes import producer

STOCK = APP.with_name("differential.mjs")
LISTS = ("wait", "paused", "active")
SETS = ("prioritized", "delayed", "waiting-children", "completed", "failed")
PENDING = ("wait", "paused", "prioritized", "delayed")

# Each of these is a difference that docs/reference/job-library.md lists.
SAME_REASON = {
    r"interrupted 3 times: .*|job stalled more than allowable limit": "interrupted",
    r"child \S+ failed": "a child failed",
    r"it has children that have not finished|Job \S+ has pending dependencies.*": "too soon",
}


class Operator:
    """Calls the methods of stock BullMQ's `Queue`, at one version."""

    def __init__(self, stack, version):
        self._process = subprocess.Popen(
            [program("node"), STOCK, "operator"],
            env=stack.environment(BULLMQ=version, REDIS_URL=stack.redis_server.url),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def __call__(self, prefix, method, *values):
        print(json.dumps([prefix, method, *values]), file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "done\n"


class Side:
    """One queue and its one worker, which is started again whenever it has died."""

    def __init__(self, stack, version):
        self.stack, self.redis, self.version = stack, stack.redis, version
        self.queue = f"{self.prefix}:jobs:"
        self.worker = self.start()

    def revive(self):
        if not self.worker.alive:
            self.forget_dead()
            self.worker = self.start()

    def ids(self):
        """By state, at one moment."""
        pipeline = self.redis.pipeline()
        for name in LISTS:
            pipeline.lrange(self.queue + name, 0, -1)
        for name in SETS:
            pipeline.zrange(self.queue + name, 0, -1)
        return dict(zip(LISTS + SETS, pipeline.execute(), strict=True))

    def runs(self):
        return [json.loads(it) for it in self.redis.lrange(f"{self.prefix}-runs", 0, -1)]

    def story(self):
        """For each key in a job's data: its runs, and how each of its jobs stands."""
        story = defaultdict(lambda: {"runs": [], "jobs": []})
        for run in self.runs():
            story[run["data"].get("key")]["runs"].append(run)
        for state, ids in self.ids().items():
            for id in ids:
                job = self.redis.hgetall(self.queue + id)
                story[json.loads(job["data"]).get("key")]["jobs"].append(_standing(state, job))
        for it in story.values():
            it["jobs"].sort()
        return dict(story)


def _standing(state, job):
    reason = job.get("failedReason", "") if state == "failed" else ""
    for pattern, meaning in SAME_REASON.items():
        reason = re.sub(pattern, meaning, reason)
    state = "pending" if state in PENDING else state
    return state, int(job.get("atm", 0)), reason, job.get("returnvalue", "")


class Stock(Side):
    prefix = "stock"

    def start(self):
        variables = {"BULLMQ": self.version, "REDIS_URL": self.stack.redis_server.url}
        return self.stack.start("stock", [program("node"), STOCK, "worker"], **variables)

    def forget_dead(self):
        for id in self.ids()["active"]:
            self.redis.delete(f"{self.queue}{id}:lock")


class Ours(Side):
    prefix = "ours"

    def __init__(self, stack, version):
        super().__init__(stack, version)
        self.jobs = producer(stack.redis_server.url, "differential_app.py").jobs

    def start(self):
        return self.stack.worker("ours", "differential_app:app", wait=False)

    def forget_dead(self):
        keys = Keys("stalldog")
        run_script(self.redis, "seen_dead", keys.heartbeats, *self.redis.hkeys(keys.claims))
