"""Sequential and concurrent lanes, across replicas and through kills."""

import json
import random
import signal
from itertools import groupby, pairwise

from support.lanes import LANES_APP, command, events, owner, producer, reach
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout


def test_a_thousand_jobs_stay_in_order_under_random_kills_and_failures(stack):
    jobs, dice = producer(stack.redis_server.url).jobs, random.Random(5)
    fatal = sorted(dice.sample(range(20, 1000, 20), 5))
    payloads = [{"n": n, "failures": dice.choices((0, 1, 2), (92, 6, 2))[0]} for n in range(1000)]
    for n in fatal:  # The lane cannot run out before the kills, and they fall at random before it.
        payloads[n + 10]["until"] = f"killed-{n}"
    workers = stack.workers(2, app=LANES_APP)
    refs = jobs.enqueue_many("post", payloads)

    for n in fatal:
        eventually(lambda n=n: stack.redis.zcard("bull:ledger:completed") >= n, every_s=0.002)
        pid = stack.journal()[-1]["pid"]
        victim = next((it for it in workers if it.pid == pid), workers[0])
        victim.kill()
        (stack.folder / f"killed-{n}").touch()
        workers[workers.index(victim)] = stack.worker(victim.name, LANES_APP)
    reach(jobs, "completed", refs[-1])

    journal = stack.journal()
    assert [n for n, _ in groupby(entry["data"]["n"] for entry in journal)] == list(range(1000))
    assert {entry["data"]["n"] for entry in stack.journal("end")} == set(range(1000))
    assert len(stack.journal("raise")) >= sum(it["failures"] for it in payloads) > 50
    assert len({entry["pid"] for entry in journal}) > 2
    assert stack.redis.zcard("bull:ledger:completed") == 1000


def test_a_back_off_holds_the_lane_through_a_kill_and_is_no_stall(stack):
    jobs = producer(stack.redis_server.url).jobs
    workers = stack.workers(2, app=LANES_APP)
    child = jobs.enqueue("save", {"until": "go"})
    parent = jobs.enqueue("post", after=[child])
    head = jobs.enqueue("post", {"failures": 1}, backoff="1h")
    due, behind = jobs.enqueue("post", delay="3s"), jobs.enqueue("post")
    eventually(lambda: jobs.get(head).attempts_made == 1)
    (stack.folder / "go").touch()
    reach(jobs, "waiting", parent, due)

    victim = owner(stack, workers, head)
    victim.kill()
    workers[workers.index(victim)] = stack.worker(victim.name, LANES_APP)
    watchdog = stack.watchdog(watching=workers)
    eventually(lambda: len(watchdog.verdicts) == 2)
    eventually(
        lambda: {it.consumer("ledger")["paused_reason"] for it in workers} == {"lane_backs_off"}
    )
    throughout(LONGER_THAN_A_STALL_S, lambda: "stalled" not in watchdog.verdicts.values())
    assert all(worker.health["status"] == "healthy" for worker in workers)
    assert not any(events(stack, ref) for ref in (parent, due, behind))

    assert jobs.cancel(head)
    brief = jobs.enqueue("post", {"failures": 2}, backoff="0.3s")
    last = jobs.enqueue("post")
    reach(jobs, "completed", last)
    eventually(lambda: not any(it.consumer("ledger")["paused"] for it in workers))
    starts = [entry for entry in stack.journal("start") if entry["queue"] == "ledger"]
    order = (head, parent, behind, due, brief, brief, brief, last)
    assert [entry["job"] for entry in starts] == [ref.id for ref in order]
    first_s, second_s = (after["at"] - before["at"] for before, after in pairwise(starts[4:7]))
    assert (first_s >= 0.29, second_s >= 0.59) == (True, True)


def test_a_frozen_owner_loses_its_place_and_records_nothing_when_it_thaws(stack):
    jobs = producer(stack.redis_server.url).jobs
    workers = stack.workers(2, app=LANES_APP)
    head, behind = jobs.enqueue("post", {"until": "go"}), jobs.enqueue("post")
    frozen = owner(stack, workers, head)
    frozen.signal(signal.SIGSTOP)
    eventually(lambda: events(stack, head) == ["start", "start"])
    assert events(stack, behind) == []
    (stack.folder / "go").touch()
    reach(jobs, "completed", behind)
    recorded = jobs.get(head)

    frozen.signal(signal.SIGCONT)
    eventually(lambda: "no longer ours" in frozen.log or "taken over" in frozen.log)
    assert (jobs.get(head), recorded.state) == (recorded, "completed")
    assert events(stack, behind) == ["start", "end"]


def test_limits_and_routes_change_while_running_and_outlive_a_replica(stack):
    jobs = producer(stack.redis_server.url).jobs
    workers = stack.workers(2, app=LANES_APP)

    def each(field):
        return [worker.consumer()[field] for worker in workers]

    first = jobs.enqueue_many("save", [{"until": "go"}] * 8, ids=[f"old-{n}" for n in range(8)])
    eventually(lambda: each("in_flight") == [2, 2])
    assert command(stack, "limit", "store", 3).stdout == "store has 3 slot(s) in each replica\n"
    eventually(lambda: each("in_flight") == each("concurrency") == [3, 3])
    jobs.set_limit("store", 1)
    eventually(lambda: each("concurrency") == [1, 1])
    assert (each("in_flight"), stack.journal("cancelled")) == ([3, 3], [])

    routed = command(stack, "route", "save", "ledger").stdout
    assert routed == "new jobs of save go to ledger, which is sequential\n"
    assert jobs.enqueue("save", id="old-7") == first[7]
    in_order = jobs.enqueue_many("save", [{"s": 0.02}] * 10)
    reach(jobs, "completed", *in_order)
    steps = [(it["event"], it["job"]) for it in stack.journal() if it["queue"] == "ledger"]
    assert steps == [(event, ref.id) for ref in in_order for event in ("start", "end")]
    assert [job.ref for job in jobs.find("store", "waiting")] == first[6:]
    assert json.loads(command(stack, "lanes", "--json").stdout)["queues"][1] == {
        "queue": "ledger",
        "lane": "sequential",
        "slots": 1,
        "tasks": ["store/save", "ledger/post"],
    }

    (stack.folder / "go").touch()
    reach(jobs, "completed", *first)
    jobs.set_route("save", None)
    workers[0].kill()
    later = jobs.enqueue_many("save", [{"until": "go-on"}] * 5)
    workers[0] = stack.worker("worker-1", LANES_APP)
    eventually(lambda: each("in_flight") == [1, 1])
    throughout(0.5, lambda: each("in_flight") == each("concurrency") == [1, 1])
    assert {ref.queue for ref in later} == {"store"}
    jobs.set_limit("store", None)
    eventually(lambda: each("in_flight") == [2, 2])

    unnamed = [jobs.enqueue("anywhere"), jobs.enqueue("anywhere", delay="0.1s")]
    assert [ref.queue for ref in unnamed] == ["default", "sequential"]
    reach(jobs, "completed", *unnamed)


def test_a_job_that_is_handed_back_runs_before_a_parent_that_has_become_ready(stack):
    jobs = producer(stack.redis_server.url).jobs
    worker = stack.worker(app=LANES_APP, WATCHDOG_STOP_GRACE="1s")
    first = jobs.enqueue("post", {"until": "go"})
    eventually(lambda: events(stack, first))
    worker.stop()
    parent = jobs.enqueue("post")
    stack.redis.lmove("bull:ledger:wait", "bull:ledger:wait", "LEFT", "RIGHT")  # As a flow does.

    (stack.folder / "go").touch()
    stack.worker(app=LANES_APP)
    reach(jobs, "completed", first, parent)
    assert [entry["job"] for entry in stack.journal("start")] == [first.id, first.id, parent.id]
