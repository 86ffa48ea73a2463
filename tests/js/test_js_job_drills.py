"""Drills 37 to 40 in JavaScript. Each has one watchdog, and a service for each kind of worker."""

import os
import signal

from support.javascript import CHILD, LOOP_APP, PLAIN_APP, Watched, own_place, place, stacks, tasks
from support.waiting import eventually, throughout

CRASHES_IN_A_LOOP = 4


def job_places(app):
    return [own_place(it) for it in stacks(app) if it.role == "job"]


def test_drill_37_a_hung_job_is_named_with_its_line_and_healed_only_by_a_stated_limit(stack):
    world = Watched(stack, {"bullmq": 1, "bull": 2, "inbox": 1})
    apps = {
        "bullmq": world.attached("bullmq", "bullmq5"),
        "bull": world.in_code("bull", "bull4"),
    }
    loop = world.loop()
    (stack.folder / "quick").touch()
    for queue, app in apps.items():
        app.add("until", queue, file="quick")
        eventually(lambda queue=queue, app=app: app.fetches(queue) and tasks(app, queue))
        app.add("until", queue, file="never")
    eventually(lambda: tasks(loop, "inbox"))
    (stack.folder / "job").touch()

    line = f"{place(PLAIN_APP, 'async function processor')} in processor"
    lines = {"bullmq": line, "bull": line, "inbox": f"{place(LOOP_APP, 'const job = ')} in job"}
    # A process's first search for a handler may take too long for one answer, on a busy machine.
    for queue, app in {**apps, "inbox": loop}.items():
        eventually(lambda queue=queue, app=app: lines[queue].split()[0] in job_places(app))
    watchdog = world.watch("--stuck-after", "1s")
    for queue, app in apps.items():
        assert line in world.alert("job_stuck", queue, severity="warning")
        app.order("addMany", queue, name="until", data={"file": "never"}, count=2)
    eventually(lambda: apps["bull"].consumer("bull")["in_flight"] == 3)
    sibling = world.attached("bull", "bull4", 1, "bun")
    assert sibling.runs_a_job("bull")
    for service, line in lines.items():
        text = world.alert("job_stuck", service, severity="critical")
        assert f"It stands at {line}, and waits on a promise" in text
        assert "No slot is left" in text
    assert all(app.health["local"]["ok"] for app in apps.values())
    assert watchdog.heals == []

    watchdog.stop()
    world.watch("--job-timeout", "until=1s")
    for queue, app in apps.items():
        assert lines[queue] in world.alert("replica_stalled", queue, reason="job_overdue")
        assert app.wait() == 75
    assert loop.health["local"]["ok"], "its task has no limit"
    assert sibling.runs_a_job("bull")


def test_drill_38_a_job_whose_sandbox_is_stopped_or_never_comes_up_is_a_stall(stack):
    world = Watched(stack, {"stopped": 1, "unborn": 1})
    world.watch()
    apps = {
        "stopped": world.attached("stopped", "bullmq6", QUEUES=""),
        "unborn": world.attached("unborn", "bull4", QUEUES="", WATCHDOG_START_GRACE="2s"),
    }
    for queue, app in apps.items():
        app.order("consume", queue, options={"sandbox": str(CHILD)})
    assert apps["stopped"].runs_a_job("stopped")
    world.all_are_well()
    (child,) = stack.journal("sandboxed")
    os.kill(child["pid"], signal.SIGSTOP)
    (stack.folder / "slow").touch()
    stack.callback((stack.folder / "slow").unlink)
    for queue, app in apps.items():
        app.add(queue=queue)

    for queue, words in (("stopped", "is stopped by a signal"), ("unborn", "has not come up")):
        text = world.alert("replica_stalled", queue, reason="job_not_started")
        assert f"child.cjs:1, and waits on a sandboxed child that {words}" in text
        assert apps[queue].wait() == 75


def test_drill_39_a_replica_that_fails_every_job_is_healed_only_if_a_sibling_finishes_them(stack):
    world = Watched(stack, {"bullmq": 2, "inbox": 2, "lone": 1})
    watchdog = world.watch()
    broken = {
        "bullmq": world.attached("bullmq", "bullmq5", runtime="bun"),
        "inbox": world.loop(),
        "lone": world.attached("lone", "bull4"),
    }
    sound, sound_loop = world.in_code("bullmq", "bullmq5", 1), world.loop(1, "bun")
    world.all_are_well()
    for app in broken.values():
        (stack.folder / f"broken-{app.pid}").touch()

    def is_settled():
        sound.order("addMany", "bullmq", name="fussy", data={}, count=6)
        broken["lone"].order("addMany", "lone", name="fussy", data={}, count=2)
        told = any(it["service"] == "lone" for it in stack.inbox.find("firing", "replica_failing"))
        return told and not broken["bullmq"].alive and not broken["inbox"].alive

    eventually(is_settled, every_s=0.3)
    for service in broken:
        assert "RangeError: no login" in world.alert("replica_failing", service)
    assert [app.exit_code for app in broken.values()] == [75, 75, None]
    assert sorted(it["service"] for it in watchdog.heals) == ["bullmq", "inbox"]
    assert sound.alive
    assert sound_loop.alive


def test_drill_40_crashes_are_a_crash_loop_and_orderly_stops_are_not(stack):
    """An attached replica is never seen draining, so only its goodbye can tell them apart."""
    world = Watched(stack, {"crashes": 1, "stopped": 1})
    world.watch(mode="alert-only")
    boots = ()
    for life in range(CRASHES_IN_A_LOOP + 1):
        crashes = world.attached("crashes", "bull4")
        stopped = world.attached("stopped", "bull4", FLAGS="reraises")
        boots = world.all_are_well(but_not=boots)
        if life < CRASHES_IN_A_LOOP:
            crashes.order("crash")
            assert (stopped.stop(), crashes.wait()) == (-signal.SIGTERM, 1)

    assert "is in a crash loop" in world.alert("crash_loop", "crashes", severity="critical")
    throughout(1, lambda: len(stack.inbox.find("firing", "crash_loop")) == 1)
