"""A hard day for healthy replicas of our own job library: no heal, and no critical alert."""

from support.faulty import send, start, task, watch
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout


def test_a_hard_day_raises_no_heal_and_no_critical_alert(stack):
    workers = [start(stack, "shop-1", TEARDOWN_S=3), start(stack, "shop-2")]
    flags = ("--stuck-after", "1s", "--backlog-after", "3s", "--job-timeout", "crunch=1s")
    watchdog = watch(stack, workers, *flags)
    eventually(lambda: watchdog.sees_well(2))

    def all_end(ids, state="completed"):
        eventually(lambda: all(stack.state(id, "shop") == state for id in ids), every_s=0.3)

    def stay_well():
        throughout(LONGER_THAN_A_STALL_S, lambda: all(it.alive for it in workers), every_s=0.5)

    # Jobs many times as long as `stuck_after`, among short and delayed ones. The app's own limit
    # for `crunch` wins over the watchdog's.
    long = [*send(stack, "shop", "export", until="go"), *send(stack, "shop", "crunch", until="go")]
    send(stack, "shop", "save", 2, {"delay": 3_600_000})
    all_end([*send(stack, "shop", "save", 20), *send(stack, "shop", "save", 3, {"delay": 2000})])
    stay_well()
    (stack.folder / "go").touch()
    all_end(long)

    # Bursts of jobs that fail wherever they run, with and without retries, and then good ones.
    for options in ({}, {"attempts": 3, "backoff": {"type": "fixed", "delay": 200}}):
        all_end(send(stack, "shop", "save", 40, options, bad=True), "failed")
        all_end(send(stack, "shop", "save", 12, s=0.1))

    # A rate limit, and then an operator's pause, while jobs grow old.
    stack.with_queue(lambda it: it.setGlobalRateLimit(1, 600_000), "shop")
    held = send(stack, "shop", "save", 6)
    eventually(lambda: {it.consumer("shop")["paused_reason"] for it in workers} == {"rate_limit"})
    stay_well()
    stack.with_queue(lambda it: it.pause(), "shop")
    stack.with_queue(lambda it: it.removeGlobalRateLimit(), "shop")
    eventually(lambda: {it.consumer("shop")["paused_reason"] for it in workers} == {"operator"})
    stay_well()
    stack.with_queue(lambda it: it.resume(), "shop")
    all_end(held)

    # A rolling deploy, while jobs keep coming. One old process is slow to end, and the new ones are
    # slow to start.
    for at, old in enumerate(workers):
        assert old.stop() == 0
        slow = {"HEALTH_PORT": old.port, "IMPORT_S": LONGER_THAN_A_STALL_S}
        new = workers[at] = start(stack, old.name, **slow)

        def works(new=new):
            send(stack, "shop", "save", 4, s=0.1)
            return task(new, "save")["finished"]

        eventually(works, every_s=0.5)
    eventually(lambda: watchdog.sees_well(2))
    assert watchdog.heals == []
    assert [it["text"] for it in stack.inbox.alerts if it["severity"] == "critical"] == []
    assert stack.inbox.find("firing", "job_stuck") == []
