"""Writes a past into a state folder: the real core and the real store, on simulated replicas."""

import time

from msgspec.structs import replace

from simulation.fleet import Process
from simulation.watch import Watch, limits_with
from stalldog.decide.facts import Cut, Recheck, RestartReport
from stalldog.decide.healing.heals import Stage
from stalldog.status import summarise
from stalldog.store.database import Database
from stalldog.store.lease import Lease
from stalldog.store.recorder import Recorder
from stalldog_agent.contract import HeldJob, HeldJobs
from stalldog_agent.stacks import Frame, Stack, Stacks
from stalldog_agent.values import Mode

HOUR_S = 3600
STUCK = Stack(
    "MainThread",
    (Frame("/app/tasks.py", 42, "charge", own=True),),
    role="loop",
    waits_on="a socket to 10.0.0.5:443",
)
CUT = Cut(HeldJobs((HeldJob("q", "1042", "charge"),)), certain=True)


class Night(Watch):
    """It restarts what stalls."""

    def __init__(self, folder, *names, ago_s=0, retention_s=1e9, **flags):
        self.database = Database(folder, patience_s=5)
        self.lease = Lease(self.database)
        assert self.lease.try_to_take()
        self.recorder = Recorder(self.database, self.lease, retention_s)
        self.began_at = time.time() - ago_s
        fleet = [Process("worker", name, by_address=False) for name in names]
        limits = limits_with(postgres="postgres://unused", **flags)
        super().__init__(*fleet, mode=Mode.RESTART, limits=limits, now=self.began_at)

    def after_round(self):
        decision, now = self.decision, self.now
        self.record(decision)
        for heal in decision.restarts:
            process = next(it for it in self.fleet if it.key == heal.key)
            process.exit(now)
            process.boot(now, start_s=1)
        heals = [heal for heal in decision.memory.heals if heal.outcome is None]
        self.more |= {
            "rechecked": {it.key: Recheck(now, now) for it in heals if it.stage is Stage.CHECKING},
            "reports": {it.key: RestartReport() for it in decision.restarts},
            "cuts": {it.boot_id: CUT for it in heals},
            "stacks": {it.key: Stacks(it.boot_id, (STUCK,)) for it in self.fleet},
        }

    def record(self, decision):
        self.recorder.record(decision, summarise(decision, [], can_restart=True), lambda _: None)

    def quiet_until(self, hours):
        """As if rounds had gone on, and found nothing new."""
        self.now = self.began_at + hours * HOUR_S
        self.memory = replace(self.memory, last_round_at=self.now)
        with self.database.write() as connection:
            connection.execute("UPDATE snapshots SET at = ?", [self.now])
        self.recorder._history._written_at = self.now
        for it in self.fleet:
            it.live(self.now, set())

    def unwatched_until(self, hours):
        self.now = self.began_at + hours * HOUR_S
        self.memory = replace(self.memory, last_round_at=None)

    def close(self):
        self.lease.release()
        self.database.close()


def a_bad_night(folder):
    """A day with a heal that fails, the next that cures, a short outage and two hours unwatched."""
    night = Night(folder, "shop-worker-1", "shop-worker-2", ago_s=23 * HOUR_S)
    patient = night.fleet[1]
    night.quiet_until(14)
    patient.parked = patient.born_parked = True
    night.run(36)
    patient.born_parked = False
    night.run(120)
    night.quiet_until(17)
    night.down = {"postgres"}
    night.run(300)
    night.down = set()
    night.run(30)
    night.quiet_until(19)
    night.unwatched_until(21)
    night.run(4)
    night.quiet_until(23)
    night.close()
