"""Healthy Celery workers that look as much as they can like stalled ones, all at the same time."""

import signal

from support.celery_workers import NEWEST, OLDEST, ON_RABBITMQ, CeleryWorker, broker_url
from support.net import reserve_port
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

SLOW = f"time.sleep({LONGER_THAN_A_STALL_S})"
UNFAIR = "from celery.concurrency import asynpool; asynpool.SCHED_STRATEGIES['default'] = 1"
"""As `optimization="fast"` does, which the command line lacks. A job may go to a busy child."""


def test_nothing_is_healed_and_nobody_is_paged(stack):
    url = broker_url(stack)
    listen, port = f"127.0.0.1:{reserve_port()}", reserve_port()

    def start(queue, programs, *flags, settings=None, at=(), **variables):
        worker = CeleryWorker(stack, queue, url, **settings or {})
        for moment, code in dict(at).items():
            worker.at(moment, code)
        hears = {"WATCHDOG_URL": f"http://{listen}", "WATCHDOG_SERVICE": queue}
        return worker.start(programs, *flags, WATCHDOG_MODE=None, **hears | variables)

    # The window has room for no task beyond those that run.
    late = {"task_acks_late": True, "worker_prefetch_multiplier": 1}
    old = start("shop", OLDEST, "-c2", settings=late, at={"signal": SLOW})
    fast = start("fast", OLDEST, "-c2", at={"import": UNFAIR})
    threads = start("threads", OLDEST, "--pool=threads", "-c2")
    green = start("green", NEWEST, "--pool=gevent", "-c3")
    solo = start("solo", NEWEST, "--pool=solo")
    recycles = ["--autoscale=1,0", "--max-tasks-per-child=1"]
    patient = {"worker_proc_alive_timeout": 60}
    slow = dict.fromkeys(["ready", "init", "shutdown"], SLOW)
    scales = start("scales", NEWEST, *recycles, settings=patient, at=slow, AUTOSCALE_KEEPALIVE=6)
    workers = [old, fast, threads, green, solo, scales]
    targets = [word for it in workers for word in it.target()]
    targets += ["--target", f"shop=http://127.0.0.1:{port}/health"]
    settings = {"WATCHDOG_LISTEN": listen, "WATCHDOG_MODE": "auto", "WATCHDOG_STUCK_AFTER": "2s"}
    settings["WATCHDOG_JOB_TIMEOUT"] = "timed=1s"  # Its own limit is longer.
    watchdog = stack.watchdog(*targets, **settings)
    sent = {it: [] for it in workers}

    def send(worker, name="work", count=1, **arguments):
        sent[worker] += [worker.send(name, **arguments) for _ in range(count)]

    def stay_calm(duration_s):
        throughout(duration_s, lambda: all(it.process.alive for it in sent), every_s=1)

    send(scales, count=2, options={"countdown": 1})
    for worker in workers[:-1]:
        eventually(lambda it=worker: it.fetches().health["replica"]["mode"] == "auto")

    # Hour-like jobs, among short ones and in every slot.
    for worker in old, fast:
        send(worker, count=3)
        send(worker, "timed", until="go")
        send(worker, count=6, seconds=0.1)
    send(old, "patient", until="go")
    send(solo, options={"countdown": 2})
    send(solo, "long", until="go", blocks=True)
    send(solo, count=2)

    # One with a short limit is not to blame for the time that another blocks the hub.
    slept = green.send(seconds=1, options={"time_limit": 2})
    eventually(lambda: slept in green.noted("begun"))
    send(green, "long", until="go", blocks=True)
    send(green, count=5)

    # A rate limit fills the window, behind more countdowns than the timer fires in a second.
    send(threads, count=120, options={"countdown": 3})
    threads.send(options={"countdown": 3000})
    for _ in range(12):
        threads.send("limited")

    # A rolling deploy, whose old replica waits for its long jobs.
    eventually(lambda: len(old.running) == 2 and "patient" in str(old.running))
    new = start("shop", NEWEST, "-c2", settings=late, WATCHDOG_HEALTH_PORT=port, HEALTH_PORT=port)
    new.fetches()
    stay_calm(LONGER_THAN_A_STALL_S)

    # A burst of jobs that fail wherever they run, and then good ones.
    for name in ["raises", "absent"] * 8:
        new.send(name)
    eventually(lambda: new.consumer["failed_in_a_row"] >= 10)
    send(old, count=5)
    old.process.signal(signal.SIGTERM)
    stay_calm(LONGER_THAN_A_STALL_S)
    (stack.folder / "go").touch()
    assert old.process.wait() == 0
    for worker, ids in sent.items():
        worker.finish(*ids)

    assert all(it.process.alive for it in (new, *workers[1:]))
    assert threads.consumer["paused_reason"] == (None if ON_RABBITMQ else "prefetch_full")
    assert not watchdog.heals
    assert not [it for it in stack.inbox.alerts if it["severity"] == "critical"]
    assert not stack.inbox.find("firing", "replica_stalled")
    for process in stack.processes:
        assert "no fetch signal" not in process.log
