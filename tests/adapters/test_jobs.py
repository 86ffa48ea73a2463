"""What each library's adapter tells of its jobs: names, limits, outcomes and lateness."""

import pytest
import rq
from rq.command import send_stop_job_command
from rq.serializers import JSONSerializer

from stalldog_agent.adapter.rq_jobs import name_of
from support.scripted import Scripted, held_by
from support.waiting import eventually

SIMPLE = "Worker = rq.SimpleWorker\n"
NO_SCHEDULER = "work = {'with_scheduler': False}\n"


def limits_of(app, **options):
    finished = app.task("export")["finished"]
    id = app.send(held_by(f"end-{finished}"), "export", **options)
    job = app.until(lambda: (it := app.jobs.get(id)) and it["started"] and it)
    (app.stack.folder / f"end-{finished}").touch()
    app.until(lambda: app.task("export")["finished"] > finished)
    assert job["name"] == "scripted_jobs.export"
    return job["timeout_s"], job["own_timeout"]


@pytest.mark.parametrize(("version", "kind"), [("3.9", ""), ("3.15", SIMPLE)], ids=["1", "3"])
def test_rq(stack, version, kind):
    app = Scripted(stack, "rq", set_up=kind + NO_SCHEDULER, version=version).start()
    assert limits_of(app, description="mail.to(ann@example.com)") == (180, False)
    assert app.consumer["limits_every_job"]
    assert limits_of(app, limit_s=3600) == (3600, True)
    assert limits_of(app, limit_s=-1) == (None, False)

    assert app.error_of("1 / 0") == "ZeroDivisionError: division by zero"
    assert app.error_of("{}['k']", retry=rq.Retry(1, 3600)) == "KeyError: 'k'"
    assert app.error_of("import time; time.sleep(60)", limit_s=1).startswith("JobTimeoutException")
    assert app.error_of("", "no_such_task")
    greets = "def greet(name): raise OSError(f'cannot greet {name}')\ngreet('annabel'.title())"
    assert "Annabel" not in app.error_of(greets)
    if kind != SIMPLE:
        assert "(signal 9)" in app.error_of("import os; os.kill(os.getpid(), 9)")
        assert "exited in the middle" in app.error_of("import os; os._exit(0)")
        stopped = app.send("open('begun', 'w')\n" + held_by("never"))
        eventually((stack.folder / "begun").exists)
        app.redis.publish(*stop_command(app, stopped))
    failed = app.task()["failed"]
    assert app.consumer["failed_in_a_row"] == failed + 1
    app.send()
    app.until(lambda: app.task()["finished"] == 1)
    assert (app.task()["failed"], app.consumer["failed_in_a_row"]) == (failed, 0)

    # It is due since 1970, along with one that has expired, but has only just been sent.
    expired = {f"0-expired-{number}": number for number in range(30)}
    app.redis.zadd("rq:scheduled:rq", expired | {app.send(delay_s=3600): 29})
    wait_list = app.until(lambda: (it := app.wait_list)["late"] and it["late_s"] > 2 and it)
    assert wait_list["late"] == 2
    assert wait_list["late_s"] < 3600


def test_an_rq_horse_that_is_no_fork_and_a_default_that_the_app_has_changed(stack):
    set_up = "Worker = rq.SpawnWorker; rq.Queue.DEFAULT_TIMEOUT = 900\n" + NO_SCHEDULER
    app = Scripted(stack, "rq", set_up=set_up).start()
    assert limits_of(app, limit_s=900) == (900, True)
    assert app.error_of("1 / 0") == "ZeroDivisionError: division by zero"


def stop_command(app, id):
    """Both RQ 1's, which names the job, and today's, which names its execution."""
    if app.redis.exists(f"rq:executions:{id}"):
        send_stop_job_command(app.redis, id)
    worker = app.redis.hget(f"rq:job:{id}", "worker_name").decode()
    return f"rq:pubsub:{worker}", f'{{"command": "stop-job", "job_id": "{id}"}}'


class Tagged(JSONSerializer):
    @staticmethod
    def dumps(value):
        return b"v1" + JSONSerializer.dumps(value)


@pytest.mark.parametrize(
    ("serializer", "description", "name"),
    [
        (None, "ann.smith(x)", "tasks.mail"),
        (JSONSerializer, "ann.smith(x)", "tasks.mail"),
        (Tagged, None, "tasks.mail"),
        (Tagged, "ann.smith(x)", ""),
    ],
)
def test_an_rq_job_is_never_named_by_what_the_app_wrote_in_it(serializer, description, name):
    options = {"serializer": serializer, "description": description, "connection": object()}
    assert name_of(rq.job.Job.create("tasks.mail", ["ann.smith"], **options)) == name


def test_dramatiq(stack):
    set_up = """
    worker.delay_prefetch = 1
    broker.actors["scripted_jobs.run"].options["throws"] = PermissionError
    """
    app = Scripted(stack, "dramatiq", set_up=set_up, version="3.9").start()
    assert limits_of(app) == (600, False)
    assert app.consumer["limits_every_job"]
    assert limits_of(app, limit_s=3600) == (3600, True)

    polls = "import dramatiq; raise dramatiq.Retry('not yet')"
    app.send(polls)
    app.send("import dramatiq; raise dramatiq.RateLimitExceeded('later')")
    app.send("raise PermissionError")
    app.until(lambda: app.consumer["jobs_taken"] == 5 and not app.consumer["in_flight"])
    assert app.task() == {"finished": 0, "failed": 0}

    assert app.error_of("1 / 0") == "ZeroDivisionError: division by zero"
    assert app.error_of(polls, retries=20) == "Retry: not yet"
    retries = "import dramatiq\ntry: {}['k']\nexcept KeyError: raise dramatiq.Retry()"
    assert app.error_of(retries) == "KeyError: 'k'"
    assert app.error_of(held_by("never"), limit_s=0.1) == "TimeLimitExceeded"
    assert app.error_of("", "unknown") == "ActorNotFound: scripted_jobs.unknown"
    app.redis.hset("dramatiq:dramatiq.msgs", "bad", "no JSON")
    app.redis.rpush("dramatiq:dramatiq", "bad")
    app.until(lambda: app.consumer["failed_in_a_row"] == 6)
    assert app.task("")["error"].startswith("DecodeError")

    # Those retries have filled the window, so Dramatiq never sees this one fall due.
    assert app.wait_list["late"] == 0
    app.send(delay_s=1)
    app.until(lambda: app.wait_list["late"] == 1 and app.wait_list["late_s"] > 1)
    app.redis.delete("dramatiq:dramatiq.DQ", "dramatiq:dramatiq.DQ.msgs")
    app.until(lambda: app.wait_list["late"] == 0)


def test_bullmq(stack):
    set_up = """
    def put_off():
        raise bullmq.WaitingChildrenError()

    async def give_up_on_others():
        worker.emit("failed", "an id, in early versions", "job stalled more than allowable limit")
        worker.emit("failed", bullmq.Job(worker, "parent", {}), Exception("a child has failed"))

    async def widen():
        worker.opts["concurrency"] = 5
        await asyncio.sleep(6)
    """
    app = Scripted(stack, "bullmq", set_up=set_up).start()
    assert limits_of(app) == (None, False)
    assert not app.consumer["limits_every_job"]
    app.send("put_off()", "evaluate")
    assert app.error_of("1 / 0") == "ZeroDivisionError: division by zero"
    assert app.error_of("{}['k']", attempts=2, backoff=3_600_000) == "KeyError: 'k'"
    assert app.task("evaluate") == {"finished": 0, "failed": 0}
    assert "not JSON serializable" in app.error_of("object()", "evaluate")
    assert (app.task("evaluate")["finished"], app.consumer["failed_in_a_row"]) == (0, 3)

    app.send("give_up_on_others()", "evaluate")
    app.until(lambda: app.task("evaluate")["finished"] == 1)
    assert app.task("parent")["failed"] == 0

    # BullMQ takes no notice of the new slots while the old ones are in use.
    app.send(held_by("widened"), "export")
    app.until(lambda: app.consumer["in_flight"] == 1)
    app.send("widen()", "evaluate")
    app.until(lambda: app.task("evaluate")["finished"] == 2 and app.consumer["concurrency"] == 5)
