"""Drill 42, and all else that an attached agent must leave as it would be without it."""

import os
import signal
import subprocess

import pytest

from support.javascript import APP, Lines, attaching, plain, problems, program
from support.net import get, reserve_port
from support.stack import LONGER_THAN_A_STALL_S
from support.stock_app import DeadFetchProxy
from support.waiting import eventually

WITHOUT_US = {"NODE_OPTIONS": None, "BUN_OPTIONS": None}


def lines_of_ours(app):
    return [line for line in app.log.splitlines() if "stalldog" in line]


def test_it_sleeps_in_a_producer_and_takes_no_signal_from_a_worker(stack):
    bare = plain(stack, "bull4", name="bare", QUEUES="", **WITHOUT_US)
    app = plain(stack, "bull4", QUEUES="")
    for each in (bare, app):
        each.add()
    assert len(os.listdir(f"/proc/{app.pid}/task")) == len(os.listdir(f"/proc/{bare.pid}/task"))
    assert (get(app.url)[0], app.log) == (None, "")

    app.order("consume")
    eventually(lambda: app.consumer().get("jobs_taken") == 2)
    assert app.health["replica"]["attached"]
    assert app.order("listeners") == bare.order("listeners")
    assert app.stop() == bare.stop() == -signal.SIGTERM


SCRIPT = """
const { Queue, Worker } = require("bullmq5");
const connection = { url: process.env.QUEUE_URL };
const unused = new Worker("unused", async () => {}, { connection, autorun: false });
const queue = new Queue("store", { connection });
queue.add("one").then(() => {
  const work = async (job, token) => console.log(job.name, token.length);
  const worker = new Worker("store", work, { connection });
  worker.on("completed", () => Promise.all([worker, unused, queue].map((it) => it.close())));
});
process.on("exit", (code) => console.log("exit", code));
process.exitCode = 3;
"""


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_a_script_ends_by_itself_with_its_own_code_output_and_preload(stack, runtime):
    script, preload = stack.folder / "script.cjs", stack.folder / "preload.cjs"
    script.write_text(SCRIPT)
    preload.write_text('require("fs").writeSync(1, "preloaded\\n");')
    variables = attaching(stack, runtime) | {"WATCHDOG_HEALTH_PORT": reserve_port()}
    name = f"{runtime.upper()}_OPTIONS"
    variables[name] += f" --require={preload}"
    variables |= {"QUEUE_URL": stack.redis_server.url, "NODE_PATH": APP.with_name("node_modules")}
    done = subprocess.run(
        [program(runtime), script],
        env=stack.environment(**variables),
        capture_output=True,
        text=True,
        timeout=60,
    )
    token_length = len("01234567-0123-0123-0123-0123456789ab:0")
    assert done.stdout == f"preloaded\none {token_length}\nexit 3\n", done.stderr
    assert done.returncode == 3
    assert done.stderr.count("watches the consumer of") == 1


@pytest.mark.parametrize("trouble", ["a bad variable", "a missing file", "a monitor that dies"])
def test_drill_42_an_error_of_ours_is_one_line_and_the_app_works_on(stack, trouble):
    variables = {"QUEUES": "", "WATCHDOG_URL": f"127.0.0.1:{reserve_port()}"}
    variables |= {"WATCHDOG_RESCUE": "perhaps" if trouble == "a bad variable" else "true"}
    app = plain(stack, "bullmq5", **variables)
    (source,) = stack.folder.glob("agent/releases/*/node/src")
    if trouble == "a missing file":
        (source / "app/gate.js").unlink()
    with (source / "monitor/thread.js").open("a") as thread:
        thread.write('setTimeout(() => { throw new Error("a bug"); }, 200);')
    app.order("consume")
    app.order("consume", "second")

    eventually(lambda: "no worker is watched" in app.log)
    assert app.runs_a_job()
    assert app.runs_a_job("second")
    assert len([it for it in lines_of_ours(app) if "watches the consumer" not in it]) == 1
    assert get(app.url)[0] is None


def test_a_job_with_no_limit_may_block_and_is_waited_for_before_the_apps_shutdown(stack):
    lines = Lines(stack)
    app = plain(stack, "bullmq5", lines.connection, QUEUES="store long", FLAGS="hasty")
    app.add("compute", "long", s=LONGER_THAN_A_STALL_S + 1)
    eventually(lambda: stack.journal("end"))
    assert "unhealthy" not in app.log
    long = app.add("until", "long", file="done")
    eventually(lambda: app.consumer("long")["in_flight"])
    lines.park("main")

    eventually(lambda: app.consumer("long")["paused_reason"] == "draining")
    later = app.add(queue="long")
    assert get(app.url)[0] == 200
    assert app.health["replica"]["drain_left_s"] > 7, "its deadline moves on"
    assert not stack.journal("shutdown")
    (stack.folder / "done").touch()
    assert app.wait() == 75
    assert stack.journal("shutdown")
    assert [stack.state(it, "long") for it in (long, later)] == ["completed", "wait"]


def test_a_stated_limit_cuts_a_job(stack):
    lines = Lines(stack)
    graced = plain(stack, "bull4", lines.connection, name="graced", WATCHDOG_STOP_GRACE="2s")
    timed = plain(stack, "bull4", name="timed", QUEUES="timed")
    graced.add(s=600)
    # At the timeout Bull fills the slot again, so only a job that blocks the loop is a fault.
    abandoned = timed.add(queue="timed", options={"timeout": 100}, s=600)
    eventually(lambda: timed.state(abandoned, "timed") == "failed")
    eventually(lambda: timed.consumer("timed").get("in_flight") == 0)
    timed.add("compute", "timed", options={"timeout": 100}, s=600)
    eventually(lambda: graced.consumer().get("in_flight"))
    lines.park("blocking")

    assert (graced.wait(), timed.wait()) == (75, 75)
    assert "this exit cuts or strands: job 1 (wait) of store" in graced.log
    assert "the event loop is blocked" in timed.log


def test_rescue_is_opt_in(stack):
    variables = {"WATCHDOG_RESCUE": "true", "WATCHDOG_HEARTBEAT_LEASE": "2s"}
    dead = plain(stack, "bullmq5", name="dead", **variables)
    job = dead.add(s=600)
    eventually(lambda: stack.journal("start"))
    assert stack.redis.get(f"bull:store:{job}:lock").startswith("stalldog:")
    rescuer = plain(stack, "bullmq5", name="rescuer", QUEUES="", **variables)
    rescuer.order("thread")
    dead.kill()
    eventually(lambda: len(stack.journal("start")) == 2)
    assert "rescued from dead" in rescuer.log


def test_a_dead_connection_of_the_probes_own_is_no_outage(stack):
    proxy = stack.closing(DeadFetchProxy(stack.redis_server.port))
    app = plain(stack, "bullmq5", {"host": "127.0.0.1", "port": proxy.port})
    eventually(app.fetches)
    eventually(lambda: app.health["shared"]["dependencies"])
    proxy.park_all()
    assert app.wait() == 75
    assert "redis is down" not in app.log


def test_a_redis_that_refuses_every_fetch_is_no_stall(stack):
    app = plain(stack, "bullmq5")
    eventually(app.fetches)
    eventually(lambda: app.health["shared"]["ok"])  # It is false until each first probe has ended.
    stack.redis.replicaof("127.0.0.1", reserve_port())
    eventually(lambda: not app.health["shared"]["ok"])
    stack.redis.replicaof("no", "one")
    eventually(lambda: app.health["shared"]["ok"])
    stack.redis.config_set("maxmemory", 1)
    assert "OOM" in eventually(lambda: app.health["shared"]["dependencies"]["redis"]["error"])
    stack.redis.config_set("maxmemory", 0)
    eventually(lambda: app.health["shared"]["ok"])

    stack.redis.set("bull:store:wait", "not a list")
    eventually(lambda: "fetching jobs of store" in problems(app))
    assert app.consumer()["paused_reason"] == "queue_error"


def test_a_sandboxed_processor_has_no_agent(stack):
    script = f"""new (require("bull4"))("store", "{stack.redis_server.url}").process(
        "wait", require("path").resolve("sandboxed.cjs"))"""
    app = plain(stack, "bull4", QUEUES="")
    variables = attaching(stack) | {"WATCHDOG_HEALTH_PORT": app.port}
    (stack.folder / "sandboxed.cjs").write_text(
        'module.exports = () => new Promise(() => require("fs").writeFileSync("begun", ""));'
    )
    (stack.folder / "worker.cjs").write_text(script)
    command = [program("node"), "worker.cjs"]
    stack.start("worker", command, NODE_PATH=APP.with_name("node_modules"), **variables)
    app.add()
    eventually(lambda: app.consumer().get("in_flight"))
    eventually((stack.folder / "begun").exists)
    assert app.health["replica"]["neighbours"] == []
