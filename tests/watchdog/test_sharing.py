"""Which processes an address has, and what a heal of one may end. Plain values throughout."""

import dataclasses

import pytest
from msgspec.structs import replace

from stalldog.config import load
from stalldog.decide.facts import Endpoint, Observation, Recheck, Replica, Sample, Trouble
from stalldog.decide.healing.govern import choose_method
from stalldog.decide.healing.heals import Method
from stalldog.decide.policy import Policy
from stalldog.decide.round import Memory, decide
from stalldog.observe.processes import Processes
from stalldog_agent.contract import Consumer, Container, Health, Identity, Local, Shared
from stalldog_agent.values import Mode

LIMITS = load({}, {}).limits
FIRST = Endpoint("http://app:4002/health", "10.0.0.2", 4002)
WHOLE = Replica(key="c", service="app", name="app-1", endpoint=FIRST, incarnation="1")
REFUSED = Trouble.REFUSED, ""


def health(consumers=(), **facts):
    identity = Identity("id", "boot", 100, "running", orders_via="url", **facts)
    return Health(1, "healthy", identity, Local(True, consumers), Shared(True))


def rounds(replica, *answers, limits=LIMITS):
    """The last diagnosis, of rounds two seconds apart."""
    memory = Memory()
    for number, answer in enumerate(answers):
        parts = [answer] if isinstance(answer, Health) else [None, *answer]
        sample = Sample(2 * number, *parts, incarnation="1")
        seen = Observation(now=sample.at, replicas=(replica,), samples={"c": sample})
        decision = decide(memory, seen, Policy(), limits)
        memory = decision.memory
    return decision.diagnoses["c"]


@pytest.mark.parametrize(
    ("parents", "beside", "replaceable", "way_out", "restarts"),
    [
        ([], [], True, "exit", True),
        (["bash", "tini"], ["tee", "sleep"], True, "exit", True),
        (["sh", "npm run worker", "docker-init"], ["esbuild"], False, "exit", True),
        (["s6-supervise", "s6-svscan"], ["s6-supervise"], True, "exit, with no policy", True),
        (["s6-supervise", "s6-svscan"], ["granian"], True, "exit, with no policy", False),
        (["supervisord"], ["nginx"], True, "exit, with no policy", False),
        (["node"], ["node"], False, "exit", False),
        (["entrypoint.sh"], ["gunicorn"], True, "in place, with no policy", False),
        (["bash"], ["node"], False, "none", False),
        (["uvicorn"], [], True, "in place, with no policy", False),
        (["rc.init", "s6-svscan"], ["s6-supervise"], True, "exit", True),
    ],
)
def test_the_smallest_heal(parents, beside, replaceable, way_out, restarts):
    answer = health(container=Container(tuple(parents), tuple(beside), replaceable=replaceable))
    replica = rounds(WHOLE, answer).replica
    found = "none" if replica.cannot_exit else "in place" if replica.in_place else "exit"
    if not rounds(replace(WHOLE, cannot_exit="no restart policy"), answer).replica.cannot_exit:
        found += ", with no policy"
    assert found == way_out
    assert (replica.cannot_restart is None) == restarts

    allowed = load({}, {"WATCHDOG_SERVICES": "app.restart_shared=yes"}).limits
    replica = rounds(WHOLE, answer, limits=allowed).replica
    assert (replica.cannot_exit, replica.cannot_restart) == (None, None)


def test_a_frozen_process_still_shares_its_container():
    answer = health(container=Container(("supervisord",), ("nginx",)))
    diagnosis = rounds(WHOLE, answer, *[(Trouble.NO_ANSWER, "")] * 15)
    assert diagnosis.finding.verdict == "frozen"
    assert "would end nginx" in choose_method(diagnosis, Mode.AUTO).text


def test_one_that_its_supervisor_is_slow_to_start_again_is_not_frozen():
    answer = health(container=Container(("supervisord",), ("nginx",)))
    assert rounds(WHOLE, answer, *[REFUSED] * 15).finding.verdict == "starting"


def test_a_restart_of_an_attached_worker_waits_for_its_job_unless_a_grace_is_stated():
    parked = Consumer("q", True, False, 2, 1, 0, fetch_silence_s=99, fetch_every_s=1)

    def method(replica, consumer):
        diagnosis = rounds(replica, *[health((consumer,), attached=True)] * 12)
        return choose_method(diagnosis, Mode.RESTART)

    assert method(WHOLE, parked).reason == "job_running"
    assert method(replace(WHOLE, stop_grace_s=30), parked) is Method.RESTART
    assert method(WHOLE, dataclasses.replace(parked, in_flight=0)) is Method.RESTART


def names(processes, now, found=(WHOLE,)):
    return [replica.name for replica in processes.of_all(list(found), now)]


def test_processes_are_found_by_their_neighbours_and_kept_for_a_start_grace():
    processes = Processes(LIMITS)
    assert processes.note(WHOLE, FIRST, health(first_port=4002, neighbours=(4004, 80, 6379)), 0)
    first, second = processes.of_all([WHOLE], 0)
    assert (first.name, second.name) == ("app-1", "app-1:4004")
    assert second.endpoint.url == "http://app:4004/health"
    assert "other workers" in rounds(first, health()).replica.cannot_restart

    processes.note(WHOLE, FIRST, REFUSED, 40)
    processes.note(WHOLE, second.endpoint, (Trouble.NO_ANSWER, ""), 40)
    assert names(processes, 44) == ["app-1", "app-1:4004"]
    assert names(processes, 46) == ["app-1:4004"]
    assert names(processes, 86) == ["app-1"], "with none left, the first port stands for them all"


def taking(queue):
    return (Consumer(queue, True, False, 1, 0, 0, fetch_silence_s=0, fetch_every_s=1),)


@pytest.mark.parametrize(
    ("survivors_queues", "survivor_began_at", "missed"),
    [("mail", -9, True), ("mail,video", -9, False), ("mail", 20, False)],
)
def test_a_dead_process_is_missed_if_no_other_has_its_queue(
    survivors_queues, survivor_began_at, missed
):
    processes, later = Processes(LIMITS), replace(FIRST, port=4003)
    processes.note(WHOLE, later, health(taking("video"), first_port=4002), 0)
    survivor = health(taking(survivors_queues), first_port=4002)
    processes.note(WHOLE, FIRST, survivor, survivor_began_at + survivor.replica.uptime_s)
    assert names(processes, 100) == ["app-1", *["app-1:4003"] * missed]


def test_a_replica_that_its_runtime_moves_to_another_port_is_still_one():
    processes = Processes(LIMITS)
    processes.note(WHOLE, FIRST, health(first_port=4002), 0)
    assert names(processes, 1, [replace(WHOLE, endpoint=replace(FIRST, port=5000))]) == ["app-1"]


class Pair:
    """Two processes of one container in self-exit, of which the second has been granted an exit."""

    def __init__(self):
        self.memory, self.now, self.alerts = Memory(), 0, []
        first = replace(WHOLE, one_of_several=True)
        self.replicas = [first, replace(first, key="c:4003", name="app-1:4003", part_of="c")]
        parked = dataclasses.replace(taking("q")[0], fetch_silence_s=99)
        self.answers = [health(taking("q")), health((parked,))]
        while not any(heal.stage == "granted" for heal in self.memory.heals):
            self.run(2)
        self.answers[1] = None

    def run(self, seconds):
        for _ in range(seconds // 2):
            self.now = now = self.now + 2
            samples = {
                it.key: Sample(now, answer, None if answer else Trouble.REFUSED, "", it.incarnation)
                for it, answer in zip(self.replicas, self.answers, strict=False)
            }
            seen = Observation(
                now=now,
                replicas=tuple(replace(it, seen_at=now) for it in self.replicas),
                samples=samples,
                rechecked={"c:4003": Recheck(now - 1, now - 1)},
            )
            decision = decide(self.memory, seen, Policy(configured=Mode.SELF_EXIT), LIMITS)
            self.memory = decision.memory
            self.alerts += [f"{it.event} {it.incident.kind}" for it in decision.alerts]


def test_a_process_that_a_heal_has_lost_stays_an_open_alert():
    pair = Pair()
    pair.run(40)
    del pair.replicas[1]
    pair.run(200)
    assert "firing heal_failed" in pair.alerts
    assert not [it for it in pair.alerts if it.startswith("resolved")]


def test_processes_that_end_together_are_one_heal_however_long_the_last_one_takes():
    pair = Pair()
    pair.answers[0] = health(taking("q"), drain_left_s=8)
    draining = dataclasses.replace(pair.answers[0].replica, phase="draining")
    pair.answers[0] = dataclasses.replace(pair.answers[0], replica=draining)
    pair.run(40)
    del pair.replicas[1]
    pair.run(200)
    pair.replicas[0] = replace(pair.replicas[0], incarnation="2", exit_code=75)
    pair.run(2)
    assert "firing heal_failed" not in pair.alerts
    assert len(pair.memory.heals) == 1


def test_a_port_that_is_mapped_or_is_a_target_itself_is_not_followed():
    processes = Processes(LIMITS)
    processes.note(WHOLE, FIRST, health(first_port=4000, neighbours=(4003,)), 0)
    assert names(processes, 0) == ["app-1"]
    processes.note(WHOLE, FIRST, health(first_port=4002, neighbours=(4003,)), 0)
    other = replace(WHOLE, key="d", name="other", endpoint=replace(FIRST, port=4003))
    assert names(processes, 0, [WHOLE, other]) == ["app-1", "other"]


def test_later_ports_are_tried_only_where_the_first_gives_no_agent():
    def searched(trouble, now):
        return [it.port for it in processes.to_search(WHOLE, trouble, now)]

    processes = Processes(LIMITS)
    assert searched(Trouble.NO_ANSWER, 0) == searched(Trouble.REFUSED, 0) == []
    assert searched(Trouble.REFUSED, 15) == [4003, 4004, 4005]
    assert searched(Trouble.REFUSED, 17) == []
