"""What a worker process does with jobs."""

import json
import signal
import time
from itertools import pairwise

import pytest

from support.waiting import eventually, throughout


def reaches(stack, job_id, state, queue="store"):
    eventually(lambda: stack.state(job_id, queue) == state)
    return stack.job(job_id, queue)


def test_async_and_plain_handlers_on_several_queues_return_their_results(stack):
    stack.worker()
    for name, queue in (("wait", "store"), ("block", "store"), ("wait", "other")):
        job_id = stack.enqueue(name, {"result": {"from": name}}, queue)
        job = reaches(stack, job_id, "completed", queue)
        assert json.loads(job["returnvalue"]) == {"from": name}


def test_no_more_jobs_run_than_there_are_slots(stack):
    worker = stack.worker(CONCURRENCY=3)
    jobs = [stack.enqueue("block", {"until": "go"}) for _ in range(5)]
    eventually(lambda: len(stack.journal("start")) == 3)
    throughout(1, lambda: worker.consumer()["in_flight"] == 3)
    assert stack.redis.llen("bull:store:wait") == 2
    (stack.folder / "go").touch()
    eventually(lambda: {stack.state(job) for job in jobs} == {"completed"})


def test_attempts_back_off_exponentially(stack):
    stack.worker()
    job = reaches(stack, stack.enqueue("flaky", {"failures": 3}), "completed")

    starts = stack.journal("start")
    assert [entry["attempt"] for entry in starts] == [1, 2, 3, 4]
    gaps_s = [after["at"] - before["at"] for before, after in pairwise(starts)]
    assert all(gap_s >= least_s for gap_s, least_s in zip(gaps_s, (0.19, 0.39, 0.79), strict=True))
    assert len(json.loads(job["stacktrace"])) == 3


def test_a_jobs_own_attempts_win_and_the_last_failure_is_kept_without_its_password(stack):
    worker = stack.worker()
    data = {"failures": 9, "message": "cannot reach postgres://app:hunter2@db/app"}
    job = reaches(stack, stack.enqueue("flaky", data, attempts=2, backoff=10), "failed")

    assert (job["atm"], job["failedReason"]) == ("2", "cannot reach postgres://app:***@db/app")
    assert "hunter2" not in worker.log + job["stacktrace"]


def test_a_timeout_cancels_the_handler_and_uses_an_attempt(stack):
    stack.worker()
    job = reaches(stack, stack.enqueue("wait_briefly", {"s": 60}), "failed")
    assert job["failedReason"] == "timed out after 0.3s"
    assert [entry["event"] for entry in stack.journal()] == ["start", "cancelled"] * 2


def test_a_bad_job_fails_with_its_reason_and_the_worker_goes_on(stack):
    unreadable = stack.enqueue("wait")
    stack.redis.hset(f"bull:store:{unreadable}", "data", "{not JSON")
    reasons = {
        unreadable: "the job is unreadable",
        stack.enqueue("no_such_task", attempts=5): "no task is named 'no_such_task'",
        stack.enqueue("misbehave", {"how": "result"}): "the handler's result is not JSON",
        stack.enqueue("misbehave", {"how": "exit"}): "SystemExit: 3",
        stack.enqueue("misbehave", {}): "KeyError: 'how'",
    }
    workers = stack.workers(2)
    for job_id, reason in reasons.items():
        assert reaches(stack, job_id, "failed")["failedReason"].startswith(reason)
    reaches(stack, stack.enqueue("wait"), "completed")
    assert [worker.health["status"] for worker in workers] == ["healthy"] * 2


def test_data_that_strict_json_refuses_reaches_the_handler(stack):
    as_node_cuts_an_emoji, as_python_writes_nan = r'{"result":"\ud83d"}', '{"result":1,"n":NaN}'
    results = {}
    for data, result in ((as_node_cuts_an_emoji, r'"\ud83d"'), (as_python_writes_nan, "1")):
        job_id = stack.enqueue("wait")
        stack.redis.hset(f"bull:store:{job_id}", "data", data)
        results[job_id] = result
    stack.worker()
    for job_id, result in results.items():
        assert reaches(stack, job_id, "completed")["returnvalue"] == result


def test_a_scheduler_made_with_bullmq_keeps_going(stack):
    stack.worker()
    stack.with_queue(lambda queue: queue.upsertJobScheduler("tick", {"every": 200}, "wait", {}))
    eventually(lambda: len(stack.journal("end")) >= 3)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_jobs_finish_and_takes_no_new_one(stack, number):
    worker = stack.worker(WATCHDOG_STOP_GRACE="60s")
    running = [stack.enqueue(name, {"until": "go"}) for name in ("wait", "block")]
    eventually(lambda: len(stack.journal("start")) == 2)
    worker.signal(number)
    eventually(lambda: worker.health["replica"]["phase"] == "draining")
    assert 0 < worker.health["replica"]["drain_left_s"] <= 58
    assert (worker.ready, worker.health["status"]) == (False, "healthy")

    late = stack.enqueue("wait")
    (stack.folder / "go").touch()
    assert worker.wait() == 0
    assert [stack.state(job) for job in (*running, late)] == ["completed", "completed", "wait"]
    assert stack.redis.zcard("stalldog:v1:leases") == 0
    assert "Traceback" not in worker.log


@pytest.mark.parametrize("name", ["wait", "block"])
def test_what_the_drain_cannot_finish_goes_back_to_the_head_at_no_cost(stack, name):
    worker = stack.worker(WATCHDOG_STOP_GRACE="3s", CONCURRENCY=1)
    unfinished, behind = stack.enqueue(name, {"until": "never"}), stack.enqueue("wait")
    eventually(lambda: stack.journal("start"))

    assert worker.stop() == 0
    assert stack.redis.lrange("bull:store:wait", 0, -1) == [behind, unfinished]
    assert stack.job(unfinished).keys().isdisjoint({"atm", "stc"})


def test_a_drain_that_is_starved_past_its_deadline_costs_nothing_either(stack):
    worker = stack.worker(WATCHDOG_STOP_GRACE="6s")
    job_id = stack.enqueue("block", {"until": "never"})
    eventually(lambda: stack.journal("start"))
    worker.signal(signal.SIGTERM)
    eventually(lambda: "draining" in worker.log)
    worker.signal(signal.SIGSTOP)
    time.sleep(5.2)  # The length of the fault, not a wait for an outcome.
    worker.signal(signal.SIGCONT)

    assert worker.wait() == 0
    assert (stack.state(job_id), stack.job(job_id).get("stc")) == ("wait", None)


def test_no_job_is_taken_while_postgres_is_down_even_from_the_start(stack):
    url = stack.database_url
    stack.postgres_server.stop()
    jobs = stack.enqueue_edits(3)
    worker = stack.worker(DATABASE_URL=url, wait=False)
    eventually(lambda: worker.consumer().get("paused_reason") == "dependency_down")

    throughout(1, lambda: worker.consumer()["jobs_taken"] == 0 and not worker.ready)
    stack.postgres_server.start()
    stack.all_edits_arrive()
    eventually(lambda: [stack.job(job).get("atm") for job in jobs] == ["1"] * 3)


def test_the_example_stores_an_edit_once_however_often_it_is_delivered(stack):
    stack.worker(app="stalldog_example.app:app", DATABASE_URL=stack.database_url)
    edit = {"document": "d", "revision": 1, "text": "t"}
    for _ in range(2):
        reaches(stack, stack.enqueue("save", edit), "completed")
    assert stack.stored() == 1


def test_a_jobs_own_jitter_shortens_its_backoff_by_up_to_that_share(stack):
    stack.worker()
    backoff = {"type": "fixed", "delay": 1_000_000, "jitter": 0.5}
    jobs = [stack.enqueue("flaky", {"failures": 1}, backoff=backoff) for _ in range(5)]
    delays_ms = {int(reaches(stack, job, "delayed")["delay"]) for job in jobs}
    assert len(delays_ms) > 1
    assert all(500_000 <= delay_ms <= 1_000_000 for delay_ms in delays_ms)
