"""A hard day for healthy workers of RQ, Dramatiq and BullMQ: no heal, and no critical alert."""

import textwrap

import rq.suspension
from rq.rate_limit import RateLimit

from support.scripted import LIBRARIES, Scripted, held_by, under_watchdog, wait_until_seen
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

SLOW_STARTS = {
    "rq": f"""
    class Worker(rq.Worker):
        def bootstrap(self, *arguments):
            time.sleep({LONGER_THAN_A_STALL_S})
            super().bootstrap(*arguments)
    """,
    "dramatiq": f"""
    class Loads(dramatiq.Middleware):
        def after_worker_thread_boot(self, broker, thread):
            time.sleep({LONGER_THAN_A_STALL_S})

    broker.add_middleware(Loads())
    """,
    "bullmq": f"asyncio.get_running_loop().call_soon(time.sleep, {LONGER_THAN_A_STALL_S})",
}
RETRIES = {
    "rq": {"retry": rq.Retry(1, 1)},
    "dramatiq": {"min_backoff": 500},
    "bullmq": {"attempts": 2, "backoff": 500},
}
FAILS_ONCE = "import os\nif not os.path.exists({0!r}): open({0!r}, 'w'); raise TimeoutError"
PUT_OFF = "import dramatiq; raise dramatiq.{}"
RECYCLED = ["work = {'max_jobs': 1}", "work = {'burst': True}"] * 3
"""More lives than make a crash loop."""


def test_a_hard_day_raises_no_heal_and_no_critical_alert(stack):
    first = [Scripted(stack, it, f"{it}-1", queue=it) for it in LIBRARIES]
    second = [Scripted(stack, it, f"{it}-2", queue=it) for it in LIBRARIES]
    on_rq, on_dramatiq, _ = first
    recycled = Scripted(stack, "rq", "recycled", RECYCLED[0], "3.9")
    apps = first + second
    flags = ("--stuck-after", "1s", "--backlog-after", "3s")
    flags += ("--job-timeout", "scripted_jobs.export=1h")
    watchdog = under_watchdog(stack, [*apps, recycled], *flags)

    def count(app, outcome, task="run"):
        return sum(it.task(task)[outcome] for it in apps if it.queue == app.queue)

    def all_reach(outcome, number, task="run"):
        eventually(lambda: all(count(it, outcome, task) >= number for it in first), every_s=0.5)

    def send_each(number, *job, **options):
        for _ in range(number):
            for app in first:
                app.send(*job, **options)

    def stay_well():
        throughout(LONGER_THAN_A_STALL_S, lambda: all(it.health for it in apps), every_s=1)

    # A job many times as long as `stuck_after`, among short, delayed and retried ones.
    send_each(1, held_by("exported"), "export")
    send_each(3)
    send_each(2, delay_s=2)
    send_each(2, delay_s=3600)
    for app in first:
        app.send(FAILS_ONCE.format(f"tried-{app.queue}"), **RETRIES[app.library])
    all_reach("finished", 6)

    # Meanwhile a worker ends after each job, too fast to be seen draining.
    recycled.send()
    for life, set_up in enumerate(RECYCLED[1:]):
        assert recycled.worker.wait() == 0
        recycled.send(held_by(f"seen-{life}"))
        wait_until_seen(watchdog, [recycled.start(SET_UP=set_up)])
        (stack.folder / f"seen-{life}").touch()
    assert recycled.worker.wait() == 0
    recycled.start(SET_UP="")
    stay_well()
    (stack.folder / "exported").touch()
    all_reach("finished", 1, "export")

    # A burst of jobs that fail wherever they run, and then good ones.
    send_each(24, "1 / 0")
    all_reach("failed", 25)
    send_each(6)
    all_reach("finished", 12)

    # Each library's ways of holding work back.
    rq.suspension.suspend(stack.redis)
    for _ in range(2):
        on_rq.send(rate_limit=RateLimit("api", 1))
    stack.with_queue(lambda it: it.setGlobalRateLimit(1, 600_000), "bullmq")
    for _ in range(12):
        on_dramatiq.send(PUT_OFF.format("RateLimitExceeded('later')"))
        on_dramatiq.send(PUT_OFF.format("Retry(delay=3_600_000)"))
    send_each(4)
    stay_well()
    assert {it.consumer["paused_reason"] for it in apps if it.library == "bullmq"} == {"rate_limit"}
    rq.suspension.resume(stack.redis)
    stack.with_queue(lambda it: it.removeGlobalRateLimit(), "bullmq")
    all_reach("finished", 16)

    # A rolling deploy of a release that is slow to start, while jobs keep coming.
    assert [app.worker.stop() for app in first] == [0, 0, 0]
    for app in first:
        app.start(SET_UP=textwrap.dedent(SLOW_STARTS[app.library]))
    send_each(6)
    wait_until_seen(watchdog, first)
    assert [app.worker.stop() for app in second] == [0, 0, 0]
    send_each(1)
    eventually(lambda: all(it.task()["finished"] for it in first), every_s=0.5)

    assert watchdog.heals == []
    assert [it["text"] for it in stack.inbox.alerts if it["severity"] == "critical"] == []
    assert not stack.inbox.find("firing", "replica_stalled")
