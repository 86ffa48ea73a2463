"""The decision core at its default numbers, with plain numbers for time."""

import dataclasses
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

import stalldog.decide
from simulation.fleet import Process
from simulation.watch import LIMITS, Watch
from stalldog.config import load
from stalldog.decide.facts import Observation, Reading, Recheck, Sample, Trouble
from stalldog.decide.healing.heals import Heal, Method, Outcome, Stage
from stalldog.decide.policy import Change, Policy
from stalldog.decide.round import decide
from stalldog_agent.clients.locks import Locks, Wait
from stalldog_agent.contract import Dependency, WaitList
from stalldog_agent.values import Mode

CORE = Path(stalldog.decide.__file__).parent


@pytest.fixture
def replica():
    return Process("worker", "worker-1", by_address=False)


def test_a_stall_counts_after_eleven_seconds_and_three_checks(replica):
    watch = Watch(replica)
    replica.parked = True
    assert watch.run(10) == [("idle", "no_jobs")]
    assert watch.decision.diagnoses["worker-1"].crosses_at == watch.now + 1
    assert watch.run(4) == [("idle", "suspect")]
    assert watch.run(2) == [("stalled", "fetch_parked")]
    assert watch.decision.alerts[0].text == (
        "worker-1 of worker is stalled: no reply from queue q for 16.0s with 2 of 2 slots free "
        "(normal is 1s; no job taken yet). It is left alone: the mode is alert-only. "
        "To restart it: restart worker-1"
    )


def test_an_open_stall_is_not_resolved_by_an_outage_that_resets_its_clock(replica):
    watch = Watch(replica)
    replica.parked = True
    watch.run(20)
    watch.down = {"redis"}
    assert watch.run(10) == [("held", "dependency_down")]
    watch.down = set()
    assert watch.run(16) == [("held", "dependency_settling")]
    assert watch.run(10) == [("idle", "no_jobs")]
    assert watch.run(8) == [("stalled", "fetch_parked")]
    assert [it for it in watch.alerts if "stalled" in it] == ["firing replica_stalled"]


def test_a_start_or_a_drain_past_its_deadline_is_a_stall(replica):
    replica.boot(0, start_s=1e6)
    watch = Watch(replica)
    assert watch.run(24) == [("starting", "starting")]
    assert watch.run(6) == [("stalled", "start_overrun")]
    replica.ready_at, replica.drains_until = 0, watch.now + 150
    assert watch.run(150) == [("draining", "draining")]
    assert watch.run(10) == [("stalled", "drain_overrun")]


def test_with_no_fetch_signal_a_replica_is_only_named_as_a_backlogs_suspect(replica):
    def without_signal(sample):
        health = sample.health
        consumer = dataclasses.replace(
            health.local.consumers[0], fetch_silence_s=None, last_job_taken_age_s=99
        )
        shared = dataclasses.replace(
            health.shared, wait_lists=(WaitList(queue="q", waiting=7, oldest_age_s=99),)
        )
        local = dataclasses.replace(health.local, consumers=(consumer,))
        return replace(sample, health=dataclasses.replace(health, local=local, shared=shared))

    watch = Watch(replica, mode=Mode.AUTO)
    watch.edit = without_signal
    assert watch.run(200) == [("idle", "jobs_wait")]
    assert (watch.alerts, watch.memory.heals) == (["firing backlog"], ())
    assert watch.memory.incidents["backlog:worker/q"].replica == "worker-1"


def test_an_address_whose_port_closes_is_a_stranger_and_not_a_frozen_replica():
    watch = Watch(Process("worker", "worker-1", by_address=True))
    watch.edit = lambda sample: Sample(sample.at, None, Trouble.REFUSED, "closed")
    assert watch.run(40) == [("starting", "no_answer_yet")]
    assert watch.run(20) == [("unobservable", "never_answered")]


def test_two_processes_with_one_id_are_still_two_replicas():
    def same_id(sample):
        identity = dataclasses.replace(sample.health.replica, id="host")
        return replace(sample, health=dataclasses.replace(sample.health, replica=identity))

    fleet = [Process("worker", name, by_address=True) for name in ("a", "b")]
    watch = Watch(*fleet)
    watch.edit = same_id
    fleet[0].parked = True
    assert watch.run(20) == [("stalled", "fetch_parked"), ("idle", "no_jobs")]


def test_auto_turns_to_a_restart_when_the_grant_is_not_taken_up(replica):
    watch = Watch(replica, mode=Mode.AUTO)
    replica.parked = True
    watch.run(16)
    granted = watch.memory.heals[0].enter(Stage.GRANTED, watch.now)
    watch.memory = replace(watch.memory, heals=(granted,))
    watch.run(2)
    assert watch.decision.grants
    watch.run(4)
    assert not watch.decision.grants
    watch.run(2)
    (heal,) = watch.memory.heals
    assert (heal.method, heal.stage, heal.after_grant) == ("restart", "checking", True)


@pytest.mark.parametrize("mode", [Mode.RESTART, Mode.SELF_EXIT])
@pytest.mark.parametrize(
    ("begun_s", "inspected_s", "now_s", "allowed"),
    [
        pytest.param(0.1, 0.6, 0.7, {"restart", "self-exit"}, id="inspected last"),
        pytest.param(0.1, -0.1, 0.7, set(), id="inspected before the decision"),
        pytest.param(0.1, 0.3, 0.7, set(), id="inspected during the recheck"),
        pytest.param(0.1, 0.6, 2.7, {"self-exit"}, id="inspected a round ago"),
        pytest.param(-0.1, 0.6, 0.7, set(), id="an earlier heal's recheck"),
    ],
)
def test_a_heal_waits_for_an_inspection_that_follows_the_recheck(
    replica, mode, begun_s, inspected_s, now_s, allowed
):
    watch = Watch(replica, mode=mode)
    replica.parked = True
    watch.run(16)
    decided_at = watch.memory.heals[0].stage_at
    seen = Observation(
        now=decided_at + now_s,
        replicas=(replica.describe(decided_at + inspected_s),),
        samples={replica.key: replica.answer(decided_at + 0.4, None)},
        readings={"redis": Reading(decided_at + 0.4)},
        rechecked={replica.key: Recheck(decided_at + begun_s, decided_at + 0.5)},
    )
    (heal,) = decide(watch.memory, seen, watch.policy, LIMITS).memory.heals
    assert (heal.stage is not Stage.CHECKING, heal.outcome) == (mode in allowed, None)


def test_the_mode_comes_from_the_strongest_source_that_has_not_expired():
    changes = (
        Change(verb="set", service="mail", mode=Mode.AUTO, at=0, until=20),
        Change(verb="set", service=None, mode=Mode.RESTART, at=1, until=30),
    )
    policy = Policy(changes=changes)
    modes = [policy.layers(now, "mail", Mode.SELF_EXIT)[0].mode for now in (10, 20, 30)]
    assert modes == ["auto", "restart", "self-exit"]
    assert policy.layers(30, "mail")[0].source == "configuration"


def test_every_reason_code_is_in_the_docs():
    source = "".join(path.read_text() for path in CORE.glob("verdicts/*.py"))
    reasons = set(re.findall(r'(?:Finding\(\s*[\w.()]+,|because\()\s*"(\w+)"', source))
    page = (CORE.parents[2] / "docs/reference/faults.md").read_text()
    assert len(reasons) > 15
    assert {reason for reason in reasons if f"`{reason}`" not in page} == set()


def test_a_replica_that_left_before_its_fault_was_confirmed_is_counted_by_its_exit_code(replica):
    watch = Watch(replica, mode=Mode.SELF_EXIT)
    describe = replica.describe
    replica.boot(watch.now, start_s=0)
    replica.describe = lambda now: replace(describe(now), exit_code=75)
    watch.run(14)
    assert [(heal.alone, heal.outcome) for heal in watch.memory.heals] == [(True, "cured")]
    assert watch.alerts == ["firing replica_stalled", "resolved replica_stalled"]


@pytest.mark.parametrize(
    ("silence", "closed_s", "then", "counted"),
    [
        (Trouble.NO_ANSWER, 4, "a new process", True),
        (Trouble.NO_ANSWER, 0, "a new process", True),
        (Trouble.NO_ANSWER, 60, "a new process", False),
        (Trouble.NO_ANSWER, 4, "the same process", False),
        (Trouble.NO_ANSWER, 4, "another replica", False),
        (Trouble.UNREACHABLE, 4, "a new process", False),
    ],
)
def test_an_address_exited_by_itself_only_if_it_hung_and_came_back_new(
    silence, closed_s, then, counted
):
    replica = Process("worker", "worker-1", by_address=True)
    watch = Watch(replica, mode=Mode.SELF_EXIT)
    for seconds, trouble in (14, silence), (closed_s, Trouble.REFUSED):
        watch.edit = lambda sample, trouble=trouble: Sample(sample.at, None, trouble, "silent")
        watch.run(seconds)
    watch.edit = lambda sample: sample
    if then == "a new process":
        replica.boot(watch.now, start_s=0)
    elif then == "another replica":
        watch.fleet = [Process("worker", "worker-2", by_address=True)]
    watch.run(20)
    assert [(it.alone, it.outcome) for it in watch.memory.heals] == [(True, "cured")] * counted
    assert watch.alerts.count("firing replica_frozen") == counted


@pytest.mark.parametrize("really_down", [False, True])
def test_a_probe_that_failed_while_the_watchdog_was_blind_is_no_outage_yet(replica, really_down):
    watch = Watch(replica)
    watch.down, watch.edit = {"redis"}, lambda it: Sample(it.at, None, Trouble.UNREACHABLE, "cut")
    watch.run(20)
    watch.edit = lambda sample: sample
    watch.run(2)
    watch.down = {"redis"} if really_down else set()
    watch.run(20)
    outage = ["firing dependency_down"] * really_down
    assert watch.alerts == ["firing watchdog_blind", "resolved watchdog_blind", *outage]


def services(count, prefix="s"):
    return [Process(f"{prefix}{n}", f"{prefix}{n}", by_address=False) for n in range(count)]


def test_what_is_left_of_a_wave_gets_its_own_alert_and_a_new_wave_is_seen():
    first, second = services(3), services(4, "t")
    watch = Watch(*first, *second)
    for it in first:
        it.parked = True
    watch.run(20)
    first[0].parked = first[1].parked = False
    watch.run(60)
    assert watch.alerts == [
        "firing fleet_stalled",
        "resolved fleet_stalled",
        "firing replica_stalled",
    ]
    for it in second:
        it.parked = True
    watch.run(20)
    assert watch.alerts[3:] == ["firing fleet_stalled"]


def test_one_stall_and_two_missed_checks_are_no_wave():
    fleet = services(3)
    watch = Watch(*fleet)
    fleet[0].parked = True
    watch.run(14)
    fleet[1].firewalled = fleet[2].firewalled = True
    watch.run(2)
    fleet[1].firewalled = fleet[2].firewalled = False
    watch.run(4)
    assert watch.alerts == ["firing replica_stalled"]


def test_a_dependency_that_one_service_reports_holds_no_other():
    def stripe_is_down(sample):
        down = {"stripe": Dependency(ok=False)}
        return saying(sample, down) if sample.health.replica.id == "s0" else sample

    fleet = services(2)
    watch = Watch(*fleet)
    watch.edit, fleet[1].parked = stripe_is_down, True
    assert watch.run(20) == [("held", "dependency_down"), ("stalled", "fetch_parked")]


def with_failed_heals(watch, name, count):
    track = watch.memory.tracks[name]
    begun = Heal.begin(name, track, track.ailment, Method.RESTART, watch.now - 1)
    failed = begun.end(Outcome.FAILED, watch.now, "")
    watch.memory, watch.policy = (
        replace(watch.memory, heals=(failed,) * count),
        Policy(configured=Mode.SELF_EXIT),
    )


def test_a_large_fleet_gives_up_on_one_replica_as_soon_as_a_small_one_does():
    fleet = [Process("worker", f"w{n}", by_address=False) for n in range(20)]
    watch = Watch(*fleet)
    fleet[0].parked = True
    watch.run(20)
    with_failed_heals(watch, "w0", 5)
    watch.run(2)
    assert watch.alerts[-1] == "firing gave_up"


def test_a_trial_that_cannot_be_tried_again_is_reported_and_one_that_was_replaced_is_forgotten():
    trial, waiting = (Process("worker", name, by_address=False) for name in ("a", "b"))
    watch = Watch(trial, waiting)
    trial.frozen_at, waiting.parked = watch.now, True
    watch.run(30)
    with_failed_heals(watch, "a", 1)
    watch.run(50)
    assert watch.alerts[-1] == "firing heals_blocked"
    watch.fleet = (waiting,)
    watch.run(2)
    assert watch.memory.heals[-1].name == "b"


def test_a_pause_while_a_grant_is_out_ends_the_heal(replica):
    watch = Watch(replica, mode=Mode.AUTO)
    replica.parked = True
    watch.run(16)
    watch.memory = replace(
        watch.memory, heals=(watch.memory.heals[0].enter(Stage.GRANTED, watch.now),)
    )
    replica.set_aside = "paused"
    watch.run(2)
    assert (watch.memory.heals[0].outcome, watch.memory.incidents) == ("overtaken", {})


@pytest.mark.parametrize(("by_operator", "outcome"), [(True, "overtaken"), (False, "lost")])
def test_a_replica_that_stays_down_after_its_exit_is_lost_unless_it_was_stopped(
    replica, by_operator, outcome, monkeypatch
):
    watch = Watch(replica, mode=Mode.AUTO)
    replica.parked = True
    watch.run(16)
    watch.memory = replace(
        watch.memory, heals=(watch.memory.heals[0].enter(Stage.VERIFYING, watch.now),)
    )
    replica.set_aside, replica.exit_code = "stopped", 75
    described = replace(replica.describe(watch.now), told_to_stop=by_operator)
    monkeypatch.setattr(replica, "describe", lambda _: described)
    watch.run(50)
    assert watch.memory.heals[0].outcome == outcome
    assert ("firing heal_failed" in watch.alerts) != by_operator


def saying(sample, dependencies, **consumer):
    """The sample, with another word on its dependencies and other fields in its consumer."""
    health = sample.health
    consumers = (dataclasses.replace(health.local.consumers[0], **consumer),)
    local = dataclasses.replace(health.local, consumers=consumers)
    shared = dataclasses.replace(health.shared, dependencies=dependencies)
    return replace(sample, health=dataclasses.replace(health, local=local, shared=shared))


def own_servers(kind):
    url = {"redis": "redis://{}", "postgres": "postgresql://{}/app"}[kind]
    flags = {kind: url.format("general"), "services": [f"s1.{kind}={url.format('own')}"]}
    return load(flags, {}).limits


@pytest.mark.parametrize("needs", [None, ("redis", "postgres")])
@pytest.mark.parametrize(
    ("down", "held", "healed"),
    [
        ("redis", "s0", "s1"),
        ("redis:s1", "s1", "s0"),
        ("postgres", "s0", "s1"),
        ("postgres:s1", "s1", "s0"),
    ],
)
def test_an_outage_holds_its_services_and_a_look_alike_on_another_server_is_healed(
    down, held, healed, needs
):
    fleet = services(2)
    watch = Watch(*fleet, mode=Mode.RESTART, limits=own_servers(down.partition(":")[0]))
    watch.edit = lambda sample: saying(sample, sample.health.shared.dependencies, needs=needs)
    watch.down, fleet[0].parked, fleet[1].parked = {down}, True, True
    watch.run(20)
    assert watch.decision.diagnoses[held].finding.text == f"{down} is down"
    assert [heal.name for heal in watch.memory.heals] == [healed]
    assert list(watch.memory.incidents) == [f"dependency:{down}", f"fault:{healed}"]


def test_a_replica_is_isolated_by_the_probe_of_its_own_server():
    fleet = services(2)
    watch = Watch(*fleet, limits=own_servers("postgres"))
    watch.down, fleet[1].isolated = {"postgres"}, True
    assert watch.run(20) == [("held", "dependency_down"), ("isolated", "isolated")]


def test_a_replica_that_is_late_to_see_an_outage_end_is_not_isolated(replica):
    watch = Watch(replica, mode=Mode.RESTART, limits=own_servers("postgres"))
    watch.down, replica.isolated = set(watch.limits.of("worker").servers.values()), True
    watch.run(60)
    watch.down = set()
    watch.run(24)
    assert watch.memory.heals == ()
    assert {it.kind for it in watch.fired} == {"dependency_down"}
    assert watch.run(8) == [("isolated", "isolated")]


def test_a_lock_holds_only_the_services_of_its_postgres():
    fleet = services(2)
    watch = Watch(*fleet, limits=own_servers("postgres"))
    watch.locks = {"postgres:s1": Locks(waits=(Wait(1, "relation", (2,), "edits"),))}
    fleet[0].parked = fleet[1].parked = True
    assert watch.run(20) == [("stalled", "fetch_parked"), ("held", "lock_wait")]
    assert watch.memory.incidents["lock:s1"].evidence["dependency"] == "postgres:s1"


@pytest.mark.parametrize(
    ("foreign", "own", "verdict", "incident"),
    [
        (False, [], "isolated", "fault:a"),
        (True, [], "held", "dependency:redis:mail"),
        (True, ["mail.redis=redis://own"], "held", "dependency:redis:mail:other"),
    ],
)
def test_no_replica_is_isolated_from_a_redis_that_may_not_be_the_watchdogs(
    foreign, own, verdict, incident
):
    def cut_off(sample):
        ok = sample.health.replica.id != "a"
        return saying(sample, {"redis": Dependency(ok=ok, foreign=foreign)})

    fleet = [Process("mail", name, by_address=False) for name in "ab"] + services(1)
    limits = load({"redis": "redis://general", "services": own}, {}).limits
    watch = Watch(*fleet, mode=Mode.RESTART, limits=limits)
    watch.edit = cut_off
    found = watch.run(20)
    assert (found[0][0], found[2][0]) == (verdict, "idle")
    assert list(watch.memory.incidents) == [incident]
    assert bool(watch.memory.heals) is not foreign


def test_a_frozen_replica_with_a_foreign_redis_is_not_held_for_the_watchdogs():
    frozen, other = services(2)
    watch = Watch(frozen, other, limits=own_servers("redis"))
    foreign = {"redis": Dependency(ok=True, foreign=True)}
    watch.edit = lambda sample: saying(sample, foreign)
    watch.run(2)
    watch.edit, watch.down, frozen.frozen_at = lambda sample: sample, {"redis"}, watch.now
    assert watch.run(30)[0] == ("frozen", "silent")


def holding_the_gil(sample):
    return saying(sample, {}, paused=True, paused_reason="job_holds_gil", in_flight=1)


def test_a_job_that_holds_the_gil_makes_its_replica_busy_and_well(replica):
    watch = Watch(replica, mode=Mode.AUTO)
    watch.edit, replica.parked = holding_the_gil, True
    assert watch.run(600) == [("busy", "job_holds_gil")]
    assert watch.memory.tracks["worker-1"].well
    assert (watch.alerts, watch.memory.heals) == ([], ())


def test_a_job_that_holds_the_gil_ends_no_outage(replica):
    watch = Watch(replica)
    replica.isolated = True  # From Postgres, of which the watchdog has only its word.
    watch.run(10)
    watch.edit = holding_the_gil
    assert watch.run(60) == [("held", "dependency_down")]
    assert watch.alerts == ["firing dependency_down"]
    watch.edit, replica.isolated = lambda sample: sample, False
    watch.run(20)
    assert watch.alerts[1:] == ["resolved dependency_down"]


def test_a_last_word_before_a_job_held_the_gil_is_no_isolation(replica):
    watch = Watch(replica, mode=Mode.RESTART, limits=own_servers("postgres"))
    replica.isolated = True
    watch.run(8)
    watch.edit = holding_the_gil
    assert watch.run(60) == [("busy", "job_holds_gil")]
    watch.edit = lambda sample: sample
    assert watch.run(8) == [("idle", "no_jobs")]
    assert (watch.alerts, watch.memory.heals) == ([], ())
    assert watch.run(8) == [("isolated", "isolated")]
