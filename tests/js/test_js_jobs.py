"""What a replica says of its jobs, and of each way that they get stuck. Each test has one app."""

import json
import os
import signal
import socket
from urllib.parse import parse_qs, urlsplit

import pytest

from support.javascript import (
    CHILD,
    LOOP_APP,
    PLAIN_APP,
    Lines,
    loop_replica,
    own_place,
    place,
    plain,
    stacks,
    tasks,
)
from support.net import HttpStub
from support.waiting import eventually

STAYS = {"WATCHDOG_MODE": "alert-only", "WATCHDOG_START_GRACE": "2s"}


def stack_of(app, queue, role="loop"):
    def is_of(found):
        return queue in (found.queue, *(job.queue for job in found.jobs))

    return next((it for it in stacks(app) if it.role == role and is_of(it)), None)


def is_late(app, queue, fact):
    return (app.consumer(queue).get(fact) or 0) > 1


def wait_list(app, queue):
    return next(it for it in app.health["shared"]["wait_lists"] if it["queue"] == queue)


def start_all(app, **queues):
    for queue, options in queues.items():
        app.order("consume", queue, options=options)
    eventually(lambda: all(map(app.fetches, ["store", *queues])))


def check_outcomes(app):
    app.add("fussy", bad=False)
    eventually(lambda: tasks(app))
    app.add("fussy", options={"attempts": 3}, bad=True)
    eventually(lambda: tasks(app)["fussy"]["failed"] == 3)
    task = tasks(app)["fussy"]
    assert task["error"] == "RangeError: no login for redis://app:***@db"
    assert (task["finished"], task["finished_in_a_row"], task["failed_in_a_row"]) == (1, 0, 1)
    assert task["longest_s"] > 0
    app.add("nameless")
    eventually(lambda: app.consumer()["failed_in_a_row"] == 2)
    assert app.consumer()["failing_s"] >= tasks(app)["nameless"]["failing_s"]


def check_sandboxes(stack, app):
    """One child is stopped while it has no job, and the next never comes up."""
    app.add(queue="stopped")
    eventually(lambda: tasks(app, "stopped"))
    (child,) = stack.journal("sandboxed")
    os.kill(child["pid"], signal.SIGSTOP)
    (stack.folder / "slow").touch()
    jobs = {queue: app.add(queue=queue) for queue in ("stopped", "unborn")}
    eventually(lambda: all(is_late(app, queue, "unstarted_s") for queue in jobs))
    held = app.health["local"]["jobs"]["listed"]
    assert {it["queue"]: it["id"] for it in held if not it["started"]} == jobs
    assert stack_of(app, "stopped").waits_on == "a sandboxed child that is stopped by a signal"
    assert stack_of(app, "unborn").waits_on == "a sandboxed child that has not come up"
    assert own_place(stack_of(app, "unborn")) == "child.cjs:1"

    os.kill(child["pid"], signal.SIGCONT)
    (stack.folder / "slow").unlink()
    eventually(lambda: {app.state(job, queue) for queue, job in jobs.items()} == {"completed"})
    eventually(lambda: not any(app.consumer(queue)["unstarted"] for queue in jobs))


def hang_on_a_socket(stack, app, by="its handler is defined"):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    port = server.getsockname()[1]
    jobs = [app.add("socket", port=port, secret="a payload") for _ in range(2)]
    stack.enter_context(server.accept()[0])
    eventually(lambda: app.consumer()["in_flight"] == 2)

    def names_the_socket():
        found = stack_of(app, "store", "job")
        located = by in found.title  # The first search for a handler may outlast its request.
        return located and f"a socket to 127.0.0.1:{port}" in (found.waits_on or "") and found

    found = eventually(names_the_socket)
    assert found.waits_on.startswith("a promise, perhaps for a socket to ")
    assert sorted(job.id for job in found.jobs if job.queue == "store") == jobs
    assert found.count == len(found.jobs)
    assert "a payload" not in repr(stacks(app))
    return found


def test_bullmq_tells_of_outcomes_sandboxes_and_excuses_that_have_run_out(stack):
    app, sandbox = plain(stack, "bullmq5", **STAYS), {"sandbox": str(CHILD)}
    limited = {"limiter": {"max": 1, "duration": 600_000}}
    plainly = {name: {} for name in ("halted", "closed", "errs", "renewed", "unneeded")}
    unstored = {"runRetryDelay": 100}
    start_all(app, stopped=sandbox, unborn=sandbox, deaf={"deaf": True}, **plainly)
    start_all(app, limited=limited, unstored=unstored, unclosed=unstored)
    app.add("putOff")
    check_outcomes(app)
    assert "putOff" not in tasks(app)

    for queue in ("deaf", "halted"):
        app.order("pause", queue)
    app.order("resume", "deaf")
    for queue in ("unstored", "unclosed"):  # A back-off strategy that never answers.
        app.add("fail", queue, options={"attempts": 2, "backoff": {"type": "never"}})
    eventually(lambda: tasks(app, "unclosed"))
    for queue in ("closed", "unclosed"):
        app.order("close", queue)
    for queue in ("errs", "renewed", "unneeded"):
        app.order("closeForError", queue)
    eventually(lambda: not app.consumer("closed"))
    app.order("consume", "renewed")
    for queue in ("closed", "errs", "limited", "limited"):
        app.add(queue=queue)
    check_sandboxes(stack, app)

    eventually(lambda: is_late(app, "deaf", "fetch_silence_s"))
    assert stack_of(app, "deaf").waits_on == "the end of a pause that resume() did not end"
    assert own_place(stack_of(app, "deaf")) in {
        place(PLAIN_APP, text) for text in ("new OwnWorker(", "class OwnWorker")
    }
    eventually(lambda: all(is_late(app, it, "loop_silence_s") for it in ("unstored", "unclosed")))
    assert stack_of(app, "unstored").waits_on == "the storing of a job's outcome"
    assert stack_of(app, "unclosed").waits_on == "a close() that does not end"
    eventually(lambda: not app.consumer("errs")["running"])
    assert not app.consumer("unneeded"), "no job waits for it"
    chosen = {"halted": "operator", "closed": "closed", "limited": "rate_limit", "renewed": None}
    for queue, reason in chosen.items():
        consumer = app.consumer(queue)
        assert (consumer["paused_reason"], consumer["running"]) == (reason, True)
    assert wait_list(app, "closed")["waiting"] == 1

    found = hang_on_a_socket(stack, app)
    assert own_place(found) == place(PLAIN_APP, "async function processor")
    assert found.frames[0].function == "processor"


def test_bull_tells_of_the_same_and_of_a_poll_that_stops_while_it_is_full(stack):
    lines = Lines(stack)
    app, sandbox = plain(stack, "bull4", lines.connection, **STAYS), {"sandbox": str(CHILD)}
    start_all(app, stopped=sandbox, unborn=sandbox, full={})
    check_outcomes(app)
    assert tasks(app)["nameless"]["error"].startswith("Error: Missing process handler")
    app.add(options={"timeout": 50}, s=600)
    eventually(lambda: tasks(app).get("wait", {}).get("error", "").startswith("TimeoutError: "))

    app.add("until", "full", options={"timeout": 600_000}, file="never")
    for _ in range(2):
        app.add("until", "full", file="never")
    eventually(lambda: app.consumer("full")["in_flight"] == 3)
    held = app.health["local"]["jobs"]["listed"]
    limits = sorted((it["own_timeout"], it["timeout_s"]) for it in held if it["id"] != "2")
    assert limits == [(False, None), (True, 600)]
    jobs = [app.add(queue="full", options={"delay": delay}) for delay in (1, 86_400_000)]
    eventually(lambda: app.state(jobs[0], "full") == "waiting")
    assert "late" not in wait_list(app, "full")

    lines.park("main", "full")
    app.add(queue="full", options={"delay": 1})
    eventually(lambda: app.health["local"]["reason"] == "loop_hung")
    late = eventually(lambda: "late" in (it := wait_list(app, "full")) and it)
    assert (late["late"], late["waiting"]) == (1, 2)
    assert late["late_s"] >= 1
    check_sandboxes(stack, app)
    found = hang_on_a_socket(stack, app)
    assert own_place(found) == place(PLAIN_APP, "async function processor")
    assert f":{lines.port}" not in found.waits_on, "the queue's own Redis says nothing"


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_a_blocked_event_loop_is_read_and_goes_on_afterwards(stack, runtime):
    app = plain(stack, "bullmq6", runtime=runtime, **STAYS)
    app.order("thread", "threaded")
    eventually(lambda: app.fetches("threaded"))
    if runtime == "bun":
        assert own_place(hang_on_a_socket(stack, app, "by where")).startswith("plain.cjs:")

    def blocked():
        return next((it for it in stacks(app) if "blocked" in it.title and it.jobs), None)

    for queue in ("store", "threaded") if runtime == "node" else ():
        job = stack.enqueue("spin", {"file": queue}, queue)
        found = eventually(lambda: (it := blocked()) and not it.waits_on and it)
        assert "spin" in [frame.function for frame in found.frames if frame.own]
        assert [(it.queue, it.id) for it in found.jobs] == [(queue, job)]
        (stack.folder / queue).touch()
        eventually(lambda queue=queue: tasks(app, queue))

    os.mkfifo(stack.folder / "fifo")
    stack.enqueue("native", {"fifo": "fifo"})
    native = "a synchronous call, perhaps for a child process (cat)"
    eventually(lambda: (it := blocked()) and it.waits_on == native)
    (stack.folder / "fifo").write_text("")
    assert app.runs_a_job()
    app.order("exit", code=0)
    assert app.wait() == 0
    assert "debugger" not in app.log.lower()


def test_a_loop_of_the_apps_own_names_its_handler_and_its_last_call(stack):
    (stack.folder / "job").touch()
    worker = loop_replica(stack, WATCHDOG_STALL_AFTER="1s")
    handler = place(LOOP_APP, "const job = ")
    eventually(lambda: own_place(stack_of(worker, "inbox", "job")) == handler)
    (stack.folder / "job").unlink()
    assert eventually(lambda: tasks(worker, "inbox"))["letter"]["finished"] == 1

    (stack.folder / "park").touch()
    eventually(lambda: not worker.health["local"]["ok"])
    found = stack_of(worker, "inbox")
    assert own_place(found) == place(LOOP_APP, "loop.fetched()")
    assert found.waits_on == "what follows a poll"


def test_only_an_orderly_end_says_goodbye_and_a_farewell_says_if_it_is_a_crash(stack):
    asked = []

    def respond(request):
        asked.append(parse_qs(urlsplit(request.path).query))
        request.reply(404)

    def said_goodbye():
        return {names[it["boot_id"][0]] for it in asked if "leaving" in it}

    url, rescue = stack.closing(HttpStub(respond)).url, {"WATCHDOG_RESCUE": "true"}
    apps = {
        "exits-0": plain(stack, "bull4", None, "bun", "exits-0", WATCHDOG_URL=url),
        "exits-1": plain(stack, "bull4", None, "bun", "exits-1", WATCHDOG_URL=url),
        "crashes": plain(stack, "bull4", None, "bun", "crashes", WATCHDOG_URL=url, **rescue),
        "caught": plain(
            stack, "bull4", name="caught", WATCHDOG_URL=url, FLAGS="hasty stops-itself"
        ),
        "stopped": loop_replica(stack, WATCHDOG_URL=url, REDIS_URL=stack.redis_server.url),
    }
    eventually(lambda: len({it["boot_id"][0] for it in asked}) == len(apps))
    names = {app.health["replica"]["boot_id"]: name for name, app in apps.items()}
    eventually(apps["crashes"].fetches)
    apps["exits-0"].order("exit", code=0)
    apps["exits-1"].order("exit", code=1)
    apps["crashes"].order("crash")
    apps["caught"].order("crash")
    apps["stopped"].signal(signal.SIGTERM)
    assert [app.wait() for app in apps.values()] == [0, 1, 1, 0, 0]

    eventually(lambda: len(said_goodbye()) >= 2)
    assert said_goodbye() == {"exits-0", "stopped"}
    keys = stack.redis.keys("stalldog:v1:farewell:*")
    crashed = {names[key[-12:]]: json.loads(stack.redis.get(key)).get("crashed") for key in keys}
    assert crashed == {"crashes": True, "stopped": None}
