"""A hard day for healthy workers of BullMQ and Bull: no heal, and no critical alert."""

from pathlib import Path

from support.javascript import CHILD, Watched, tasks
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

LIBRARIES = {"bullmq": "bullmq5", "bull": "bull4"}


def test_a_hard_day_raises_no_heal_and_no_critical_alert(stack):
    world = Watched(stack, dict.fromkeys(LIBRARIES, 2))
    watchdog = world.watch("--stuck-after", "1s", "--backlog-after", "3s")
    first = {it: world.attached(it, LIBRARIES[it], FLAGS="hasty") for it in LIBRARIES}
    second = {
        "bullmq": world.in_code("bullmq", "bullmq6", 1, "bun"),
        "bull": world.in_code("bull", "bull4", 1),
    }
    world.all_are_well()

    def send_each(count, name="fussy", **data):
        for queue, app in second.items():
            app.order("addMany", queue, name=name, data=data, count=count)

    def all_reach(outcome, number, name="fussy"):
        def count(queue):
            found = (tasks(it[queue], queue).get(name, {}) for it in (first, second))
            return sum(it.get(outcome, 0) for it in found)

        eventually(lambda: min(map(count, LIBRARIES)) >= number, every_s=0.3)

    def stay_well():
        apps = [*first.values(), *second.values()]
        throughout(LONGER_THAN_A_STALL_S, lambda: all(it.alive for it in apps), every_s=1)
        assert not any("unhealthy" in app.log for app in apps)

    # A job many times as long as `stuck_after`, among short, delayed and repeated ones.
    send_each(1, "until", file="exported")
    send_each(10)
    for queue, app in second.items():
        for options in ({"delay": 1500}, {"delay": 3_600_000}, {"repeat": {"every": 1000}}):
            app.add(queue=queue, options=options)
    all_reach("finished", 10)

    # Meanwhile: rate limits, sandboxes that are slow to come up, and fewer slots or more.
    (stack.folder / "slow").touch()
    for queue, app in first.items():
        limiter = {"max": 2, "duration": 600_000}
        app.order("consume", f"limited_{queue}", options={"limiter": limiter})
        app.add("until", f"limited_{queue}", file="exported")
        app.order("addMany", f"limited_{queue}", name="wait", data={}, count=4)
        app.order("consume", f"boxed_{queue}", options={"sandbox": str(CHILD)})
        app.add(queue=f"boxed_{queue}", last=True)
    first["bullmq"].order("resize", "bullmq", slots=1)
    second["bullmq"].order("resize", "bullmq", slots=8)
    for _ in range(12):
        second["bullmq"].add("putOff", "bullmq")
    stay_well()
    (stack.folder / "exported").touch()
    all_reach("finished", 1, "until")
    first["bullmq"].order("resize", "bullmq", slots=3)

    # Each child ends after its job, and the next job gets a new one.
    (stack.folder / "slow").unlink()
    eventually(lambda: len(stack.journal("sandboxed")) == 2)
    # Until it has reaped a child, BullMQ would send it the next job, and crash on the broken pipe.
    children = [Path(f"/proc/{it['pid']}") for it in stack.journal("sandboxed")]
    eventually(lambda: not any(it.exists() for it in children))
    assert all(app.runs_a_job(f"boxed_{queue}") for queue, app in first.items())

    # A burst of jobs that fail wherever they run, and then good ones.
    send_each(60, bad=True)
    all_reach("failed", 60)
    send_each(12)
    all_reach("finished", 22)

    # A rolling deploy of a release that is slow to start, while jobs keep coming.
    assert not any("unhealthy" in app.log for app in first.values())
    assert [app.stop() for app in first.values()] == [0, 0]
    for queue, library in LIBRARIES.items():
        first[queue] = world.attached(queue, library, SLOW_START_S=LONGER_THAN_A_STALL_S)

    def new_ones_work():
        send_each(4)
        return all(app.health and tasks(app, queue) for queue, app in first.items())

    eventually(new_ones_work, every_s=0.5)
    assert [app.stop() for app in second.values()] == [0, 0]
    second["bullmq"] = world.attached("bullmq", "bullmq6", 1, "bun")
    second["bull"] = world.attached("bull", "bull4", 1, "bun")
    stay_well()
    watchdog.stop()
    assert watchdog.heals == []
    assert [it["text"] for it in stack.inbox.alerts if it["severity"] == "critical"] == []
    assert [it for it in stack.inbox.alerts if it["reason"] == "scheduled_overdue"] == []
