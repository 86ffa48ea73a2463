"""The jobs of one simulated process: what it holds, and how they have ended."""

from dataclasses import dataclass, field

from stalldog_agent import contract
from stalldog_agent.monitor.outcomes import Outcomes, latest_tasks

SLOTS = 2


@dataclass
class Jobs:
    now: float = 0.0
    taken: int = 0
    taken_at: float | None = None
    running: list = field(default_factory=list)
    """The name of each, and when it began."""
    unstarted_since: float | None = None
    loop_hung_since: float | None = None

    def __post_init__(self):
        self.outcomes = Outcomes(lambda: self.now)

    def run_one(self, error=None, name="save"):
        self.taken_at, self.taken = self.now, self.taken + 1
        if error:
            self.outcomes.failed(name, str(self.taken), error)
        else:
            self.outcomes.finished(name, 0.1)

    def fill(self, name, slots=SLOTS):
        self.running, self.taken_at = [(name, self.now)] * slots, self.now

    def finish(self):
        for name, began_at in self.running:
            self.outcomes.finished(name, self.now - began_at)
        self.running = []

    def holds(self, name):
        return any(name == its for its, _ in self.running)

    def facts(self):
        def age_s(at):
            return None if at is None else self.now - at

        return {
            "last_job_taken_age_s": age_s(self.taken_at),
            "unstarted": int(self.unstarted_since is not None),
            "unstarted_s": age_s(self.unstarted_since),
            "loop_silence_s": age_s(self.loop_hung_since) or 0.0,
            "failed_in_a_row": self.outcomes.failed_in_a_row,
            "failing_s": self.outcomes.failing_s,
        }

    def listed(self):
        return contract.HeldJobs(
            tuple(
                contract.HeldJob("q", str(n), name, running_s=self.now - began_at)
                for n, (name, began_at) in enumerate(self.running)
            )
        )

    def tasks(self):
        return latest_tasks([("q", self.outcomes)], 50)
