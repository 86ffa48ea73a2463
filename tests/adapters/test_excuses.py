"""Each excuse for silence holds while there is evidence of its cause, and no longer."""

import rq.suspension

from support.scripted import Scripted, held_by
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

RQ_STALL_S = 5 + LONGER_THAN_A_STALL_S
RESTS_THEN_HANGS = """
    def rest():
        while not os.path.exists("hang"):
            time.sleep(0.2)
        print("hung", flush=True)
        threading.Event().wait()

    work = {"with_scheduler": False}
    options = {"job_monitoring_interval": 1}
"""


def with_ttl(seconds):
    return f"""
    def __init__(self, *arguments, **options):
        rq.Worker.__init__(self, *arguments, **options)
        self.worker_ttl = {seconds}

    Worker.__init__ = __init__
    """


def test_rq_is_excused_while_its_loop_gets_on(stack):
    def app(name, set_up, **more):
        return Scripted(stack, "rq", name, RESTS_THEN_HANGS + set_up, **more).start()

    own_code = """
    class Worker(rq.Worker):
        def dequeue_job_and_maintain_ttl(self, *_):
            rest()
    """
    maintenance = """
    class Worker(rq.Worker):
        def clean_registries(self):
            while not os.path.exists("hang"):
                time.sleep(0.2)
            lost = connection.connection_pool._available_connections[-1]
            lost.send_packed_command = lambda *_, **__: None
            super().clean_registries()
    """
    suspended = """
    class Worker(rq.Worker):
        def heartbeat(self, *arguments, **options):
            if os.path.exists("hang"):
                rest()
            super().heartbeat(*arguments, **options)
    """
    apps = {
        "own_code": app("own", own_code + with_ttl(2), version="3.9"),
        "maintenance": app("cleans", maintenance, version="3.9"),
    }
    for reason, it in apps.items():
        it.until(lambda it=it, reason=reason: it.consumer.get("paused_reason") == reason)
    rq.suspension.suspend(stack.redis)
    apps["operator"] = paused = app("paused", suspended)
    paused.until(lambda: paused.consumer.get("paused_reason") == "operator")

    def all_are_excused():
        return all(it.consumer["paused_reason"] == reason for reason, it in apps.items())

    throughout(RQ_STALL_S, all_are_excused, every_s=1)
    (stack.folder / "hang").touch()
    eventually(lambda: "hung" in paused.worker.log)
    rq.suspension.resume(stack.redis)
    for it in apps.values():
        it.ends_for("fetch_parked")


def test_an_rq_parent_that_hangs_is_not_excused_by_its_work_horse(stack):
    set_up = """
    class Worker(rq.Worker):
        def maintain_heartbeats(self, *arguments):
            if os.path.exists("hang"):
                rest()
            super().maintain_heartbeats(*arguments)
    """
    own_monitor = """
    class Worker(rq.Worker):
        def monitor_work_horse(self, *_):
            threading.Event().wait()
    """
    beats = Scripted(stack, "rq", "beats", RESTS_THEN_HANGS + set_up).start()
    ended = Scripted(stack, "rq", "ended", RESTS_THEN_HANGS + own_monitor, "3.9").start()
    beats.send(held_by("end"))
    ended.send()
    beats.until(lambda: beats.consumer.get("in_flight"))
    throughout(LONGER_THAN_A_STALL_S, lambda: beats.consumer["in_flight"], every_s=1)

    (stack.folder / "hang").touch()
    eventually(lambda: "exiting with no watchdog to ask (loop_hung)" in beats.worker.log)
    assert beats.worker.alive  # Its job is within its limit.
    (stack.folder / "end").touch()
    beats.ends_for("loop_hung")
    ended.ends_for("fetch_parked")


def test_dramatiq_is_not_excused_by_a_full_worker_or_by_another_queues_pause(stack):
    set_up = """
    dramatiq.actor(print, actor_name="other", queue_name="other", broker=broker)

    class Hangs(dramatiq.Middleware):
        def before_delay_message(self, broker, message):
            threading.Event().wait()

    broker.add_middleware(Hangs())
    """
    app = Scripted(stack, "dramatiq", set_up=set_up, version="3.9").start()
    app.send("import scripted_jobs; scripted_jobs.worker.consumers['other'].pause()")
    app.until(lambda: app.task()["finished"])
    for _ in range(5):
        app.send(held_by("end"))
    app.until(lambda: app.consumer["unstarted"] == 2 and app.wait_list["waiting"] == 1)
    throughout(LONGER_THAN_A_STALL_S + 1, lambda: not app.consumer["paused"], every_s=1)

    app.send(delay_s=3600)
    eventually(lambda: "exiting with no watchdog to ask (loop_hung)" in app.worker.log)
    (stack.folder / "end").touch()
    app.ends_for("loop_hung")


def test_bullmq_is_paused_only_while_the_app_wants_that(stack):
    set_up = """
    worker.resume = lambda: None
    other = bullmq.Worker("other", process, options)

    async def pause_until_told():
        await worker.pause(True)
        while not os.path.exists("resume"):
            await asyncio.sleep(0.1)
        worker.resume()

    async def close_and_pause():
        await other.close()
        asyncio.ensure_future(pause_until_told())
    """
    app = Scripted(stack, "bullmq", set_up=set_up).start()
    app.until(lambda: len(app.health["local"]["consumers"]) == 2)
    app.send("close_and_pause()", "evaluate")
    app.until(
        lambda: [it["paused_reason"] for it in app.health["local"]["consumers"]] == ["operator"]
    )
    app.send()
    stack.enqueue("report", queue="other")
    throughout(LONGER_THAN_A_STALL_S, lambda: app.consumer["paused"], every_s=1)

    def waiting():
        return {it["queue"]: it["waiting"] for it in app.health["shared"]["wait_lists"]}

    app.until(lambda: waiting() == {"bullmq": 1, "other": 1})

    (stack.folder / "resume").touch()
    app.ends_for("fetch_parked")


def test_a_close_that_hangs_runs_out_and_one_that_has_ended_is_a_pause(stack):
    hangs = """
    other = bullmq.Worker("other", process, options)
    other.lockManager.close = asyncio.Event().wait
    asyncio.get_running_loop().call_later(1, lambda: asyncio.ensure_future(other.close()))
    """
    lives_on = """
    work = {"burst": True}
    threading.Thread(target=threading.Event().wait).start()
    """
    crashes = """
    class Worker(rq.Worker):
        def execute_job(self, *_):
            raise MemoryError
    """
    grace = {"WATCHDOG_STOP_GRACE": "2s"}
    closing = Scripted(stack, "bullmq", set_up=hangs, **grace).start()
    closed = Scripted(stack, "rq", "closed", lives_on, "3.9", **grace).start()
    grace["WATCHDOG_START_GRACE"] = "3s"
    crashed = Scripted(stack, "rq", "crashed", lives_on + crashes, "3.9", **grace)
    crashed.send()
    crashed.start()

    closed.until(lambda: closed.consumer.get("paused_reason") == "closed")
    closed.send()
    closing.ends_for("fetch_parked")
    crashed.ends_for("consumer_stopped")
    closed.until(lambda: closed.health["replica"]["phase"] == "running")
    assert closed.consumer["paused_reason"] == "closed"
    assert closed.wait_list["waiting"] == 1
