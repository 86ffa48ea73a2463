"""What a Celery worker says of its tasks, and each fault for which it leaves with no watchdog.

Workers share a test and wait side by side, and each ends in a fault of its own.
"""

import os
import signal

from support.celery_workers import NEWEST, OLDEST, CeleryWorker, pool_of
from support.processes import is_running
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

HANG = "time.sleep(9999)"
RECONNECT = "consumer.hub.call_soon(lambda: exec('raise ConnectionResetError'))"


def stay_well(*workers):
    throughout(LONGER_THAN_A_STALL_S, lambda: all(it.health["local"]["ok"] for it in workers), 1)


def ends_are_counted(worker):
    worker.send("raises", row="alice")
    for name in ("autoretries", "catches", "polls", "ignores", "absent"):
        worker.send(name)
    worker.send(options={"expires": -1})
    with worker.app.producer_or_acquire() as producer:
        garbled = {"headers": {"task": "long", "id": "1"}, "content_type": "application/json"}
        producer.publish("{", routing_key=worker.queue, **garbled)
    eventually(lambda: worker.consumer["failed_in_a_row"] == 5)
    worker.send()
    eventually(lambda: "work" in worker.outcomes)

    outcomes = worker.outcomes
    assert outcomes.pop("long")[2].startswith("DecodeError: ")
    assert outcomes.pop("absent")[2].startswith("NotRegistered: ")
    assert outcomes == {
        "work": (1, 0, None),
        "raises": (0, 1, "ValueError: no row for …"),
        "autoretries": (0, 1, "TimeoutError: no answer"),
        "catches": (0, 1, "OSError: too many open files"),
    }
    eventually(lambda: worker.consumer["in_flight"] == worker.consumer["unstarted"] == 0)
    assert worker.consumer["failed_in_a_row"] == 0


def limit_of(worker, folder, name, **options):
    id = worker.send(name, until=(gate := os.urandom(4).hex()), options=options)
    job = eventually(lambda: worker.running.get(id))
    (folder / gate).touch()
    worker.finish(id)
    return job["timeout_s"]


def test_in_each_pool(stack):
    limited = {"task_time_limit": 600}
    forks = CeleryWorker(stack, "forks").start(OLDEST, "-c1")
    threads = CeleryWorker(stack, "threads", **limited).start(NEWEST, "-Pthreads", "-c2")
    green = CeleryWorker(stack, "green", worker_prefetch_multiplier=1)
    green.start(OLDEST, "--pool=gevent", "-c2")
    solo = CeleryWorker(stack, "solo", **limited).start(NEWEST, "-Psolo")
    for worker in forks, threads, green, solo:
        ends_are_counted(worker.fetches())
        for_all_s = 600 if worker in (threads, solo) else None
        assert worker.consumer["limits_every_job"] is bool(for_all_s)
        assert limit_of(worker, stack.folder, "work") == for_all_s
        assert limit_of(worker, stack.folder, "patient") == for_all_s
        assert limit_of(worker, stack.folder, "timed") == 700
        assert limit_of(worker, stack.folder, "timed", time_limit=800) == 800

    # Celery lists a task that has called `sys.exit` on a thread as active for ever.
    for worker, error in (forks, "WorkerLostError: "), (threads, "SystemExit: 3"):
        worker.send("exits", at_once=worker is forks)
        assert eventually(lambda it=worker: it.outcomes.get("exits"))[2].startswith(error)
        eventually(lambda it=worker: not it.running)

    # This pool enforces no limit.
    threads.send(until="never", options={"time_limit": 0.5})

    # This one never acknowledges a task that it has timed out, with these settings.
    green.on_loop("app.tasks['late'].acks_on_failure_or_timeout = False")
    for _ in range(3):
        green.send("late", until="never", options={"time_limit": 0.2})

    due = solo.send(options={"countdown": 3})
    eventually(lambda: due in str(solo.health["local"]["jobs"]))
    solo.on_loop("consumer.timer.clear()")

    running, fetched = forks.send(until="go"), forks.send()
    eventually(lambda: running in forks.running and forks.consumer["unstarted"])
    forks.on_loop(HANG)
    eventually(lambda: "(loop_hung)" in forks.process.log)
    throughout(LONGER_THAN_A_STALL_S, lambda: running in forks.running, every_s=1)
    (stack.folder / "go").touch()
    forks.exits_for("loop_hung")
    assert running in forks.noted("done")
    assert [fetched in it for it in stack.redis.lrange("forks", 0, -1)].count(True) == 1

    threads.exits_for("job_overdue")
    green.exits_for("fetch_parked")
    solo.exits_for("job_not_started")
    assert due in str(stack.redis.lrange("solo", 0, -1))


def test_drill_38_children_that_start_no_job(stack):
    grace = {"WATCHDOG_START_GRACE": "8s"}
    stopped = CeleryWorker(stack, "stopped").start(NEWEST, "-c2")
    deaf = CeleryWorker(stack, "deaf").start(OLDEST, "-c1")
    hangs, dies = (CeleryWorker(stack, it, worker_proc_alive_timeout=3) for it in ("hangs", "dies"))
    hangs.start(NEWEST, "-c1", "--max-tasks-per-child=1", **grace)
    dies.start(OLDEST, "--autoscale=1,0", AUTOSCALE_KEEPALIVE=1, **grace)

    # This one is well. Its children take as long to start as the app has allowed.
    slow = CeleryWorker(stack, "slow", worker_proc_alive_timeout=60)
    for moment in "init", "shutdown":
        slow.at(moment, f"time.sleep({LONGER_THAN_A_STALL_S})")
    slow.start(NEWEST, "-c2", "--max-tasks-per-child=1", WATCHDOG_START_GRACE="0.5s")
    first = slow.send()

    hangs.fetches().finish(hangs.send())
    hangs.at("init", HANG)
    dies.at("init", "time.sleep(3); os._exit(1)")
    for worker in hangs, hangs, dies.fetches():
        worker.send()

    stopped.fetches().finish(stopped.send())
    children = pool_of(stopped.process.pid)
    os.kill(children[0], signal.SIGSTOP)
    ids = {stopped.send(seconds=0.2) for _ in range(6)}

    deaf.fetches().finish(deaf.send())
    deaf.on_loop("consumer.hub.remove(consumer.pool._pool._pool[0].outqR_fd)")
    finished, fetched = deaf.send(), deaf.send()

    slow.finish(first)
    slow.finish(slow.send())  # It may wait in the pipe of the child that is leaving.
    assert "unhealthy" not in slow.process.log

    for worker in stopped, deaf, hangs, dies:
        worker.exits_for("job_not_started")
    eventually(lambda: not any(map(is_running, children)))
    (left,) = ids - set(stopped.noted("done"))
    assert [left in it for it in stack.redis.lrange("stopped", 0, -1)] == [True]
    assert finished in deaf.noted("done")
    assert [fetched in it for it in stack.redis.lrange("deaf", 0, -1)] == [True]


def test_a_queue_that_is_cancelled_and_one_that_is_lost(stack):
    worker = CeleryWorker(stack, "jobs").start(OLDEST, "-c2").fetches()
    control = worker.app.control

    # This release forgets a running task as it reconnects, and so lists it as active for ever.
    forgotten = worker.send(until="go", options={"time_limit": 600})
    eventually(lambda: forgotten in worker.running)
    control.cancel_consumer("jobs")
    eventually(lambda: worker.consumer["paused_reason"] == "no_queues")
    worker.on_loop(RECONNECT)
    eventually(lambda: "Connection to broker lost" in worker.process.log)
    waiting = worker.send(until="go" * 100_000)
    eventually(lambda: worker.wait_list["waiting"] == 1)
    stay_well(worker)
    assert worker.consumer["paused_reason"] == "no_queues"
    assert forgotten in worker.running
    (stack.folder / "go").touch()
    eventually(lambda: not worker.running)

    age_s = eventually(lambda: (age_s := worker.wait_list["oldest_age_s"]) > 4 and age_s)
    worker.send(until="go" * 100_000)
    assert waiting in stack.redis.rpop("jobs")
    eventually(lambda: worker.wait_list["oldest_age_s"] < age_s)
    sent = stack.redis.info("stats")["total_net_output_bytes"]
    eventually(lambda: worker.wait_list["oldest_age_s"] > 1)
    assert stack.redis.info("stats")["total_net_output_bytes"] - sent < 100_000
    stack.redis.delete("jobs")

    # It also forgets that the queue was added again.
    control.add_consumer("jobs")
    worker.finish(worker.send())
    worker.on_loop(RECONNECT)
    worker.exits_for("consumer_stopped")
