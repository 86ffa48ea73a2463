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
LOSES_THE_RACE_TO_STOP = """
    import redis.client
    leave = redis.client.PubSub.unsubscribe
    redis.client.PubSub.unsubscribe = lambda pubsub: (leave(pubsub), time.sleep(0.5))
    """
"""RQ's pub/sub thread then begins another wait of a minute, for which its worker would stay."""
RETRIES = {
    "rq": {"retry": rq.Retry(1, 1)},
    "dramatiq": {"min_backoff": 500},
    "bullmq": {"attempts": 2, "backoff": 500},
}
FAILS_ONCE = "import os\nif not os.path.exists({0!r}): open({0!r}, 'w'); raise TimeoutError"
PUT_OFF = "import dramatiq; raise dramatiq.{}"
RECYCLED = ["work = {'max_jobs': 1}"] * 3 + ["work = {'burst': True}"] * 2
"""More lives than make a crash loop."""


def test_a_hard_day_raises_no_heal_and_no_critical_alert(stack):
    old = [Scripted(stack, it, f"{it}-old", queue=it) for it in LIBRARIES]
    new = [Scripted(stack, it, f"{it}-new", SLOW_STARTS[it], queue=it) for it in LIBRARIES]
    on_rq, on_dramatiq, on_bullmq = old
    on_rq.variables["SET_UP"] = textwrap.dedent(LOSES_THE_RACE_TO_STOP)
    recycled = Scripted(stack, "rq", "recycled", RECYCLED[0], "3.9")
    apps = old + new
    flags = ("--stuck-after", "1s", "--backlog-after", "3s")
    flags += ("--job-timeout", "scripted_jobs.export=1h")
    watchdog = under_watchdog(stack, [*apps, recycled], *flags, start=False)
    wait_until_seen(watchdog, [app.start() for app in (*old, recycled)])

    def count(app, outcome, task="run"):
        return sum(it.task(task)[outcome] for it in apps if it.queue == app.queue)

    def all_reach(outcome, number, task="run"):
        eventually(lambda: all(count(it, outcome, task) >= number for it in old), every_s=0.5)

    def send_each(number, *job, **options):
        for _ in range(number):
            for app in old:
                app.send(*job, **options)

    # A job many times as long as `stuck_after`, among short, delayed and retried ones. A rolling
    # deploy begins, of a release that is slow to start.
    send_each(1, held_by("exported"), "export")
    for app in new:
        app.start()
    send_each(3)
    send_each(2, delay_s=2)
    send_each(2, delay_s=3600)
    for app in old:
        app.send(FAILS_ONCE.format(f"tried-{app.queue}"), **RETRIES[app.library])

    # Meanwhile a worker ends after each job, too fast to be seen draining.
    recycled.send()
    for life, set_up in enumerate(RECYCLED[1:]):
        assert recycled.worker.wait() == 0
        recycled.send(held_by(f"seen-{life}"))
        wait_until_seen(watchdog, [recycled.start(SET_UP=set_up)])
        (stack.folder / f"seen-{life}").touch()
    assert recycled.worker.wait() == 0
    recycled.start(SET_UP="")
    wait_until_seen(watchdog, new)
    all_reach("finished", 6)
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
    throughout(LONGER_THAN_A_STALL_S, lambda: all(it.health for it in apps), every_s=1)
    on_bullmq.until(lambda: on_bullmq.consumer["paused_reason"] == "rate_limit")
    rq.suspension.resume(stack.redis)
    stack.with_queue(lambda it: it.removeGlobalRateLimit(), "bullmq")
    all_reach("finished", 16)

    # The deploy ends.
    assert [app.worker.stop() for app in old] == [0, 0, 0]
    before = {app: app.task()["finished"] for app in new}
    send_each(1)
    eventually(lambda: all(app.task()["finished"] > before[app] for app in new), every_s=0.5)

    assert watchdog.heals == []
    assert [it["text"] for it in stack.inbox.alerts if it["severity"] == "critical"] == []
    assert not stack.inbox.find("firing", "replica_stalled")
