"""Drills 37 to 39 on RQ, Dramatiq and BullMQ. A watchdog with no socket watches them."""

import pytest

from support.lives import APPS
from support.processes import children, helper_of, is_running
from support.scripted import LIBRARIES, Scripted, under_watchdog, wait_until_seen
from support.waiting import eventually


def marked_line(file):
    lines = (APPS / file).read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if "an alert must name" in line)
    return f"{file}:{number} in audit_trail"


def alert_of(stack, kind, app, **wanted):
    def find():
        alerts = stack.inbox.find("firing", kind)
        wants = {"service": app.queue, **wanted}.items()
        return next((it for it in alerts if wants <= it.items()), None)

    return eventually(find)


def test_drill_37_a_hung_job_is_named_with_its_line_and_healed_only_by_a_stated_limit(stack):
    apps = [Scripted(stack, it) for it in LIBRARIES]
    lines = [marked_line(f"scripted_{it}.py") for it in ("jobs", "jobs", "app")]
    flags = ("--stuck-after", "1s", "--backlog-after", "2s")
    watchdog = under_watchdog(stack, apps, *flags)
    for app in apps:
        app.send("", "audit_trail")
        app.until(lambda app=app: app.task("audit_trail")["finished"])
        app.send("hang", "audit_trail")
    for app, line in zip(apps, lines, strict=True):
        severity = "critical" if app.library == "rq" else "warning"  # The others have two slots.
        assert line in alert_of(stack, "job_stuck", app, severity=severity)["text"]
        if app.library != "rq":
            app.send("hang", "audit_trail")
    for app in apps:
        assert "No slot is left" in alert_of(stack, "job_stuck", app, severity="critical")["text"]
        for _ in range(3):  # More than Dramatiq fetches ahead.
            app.send()
    for app, line in zip(apps, lines, strict=True):
        assert line in alert_of(stack, "backlog", app, reason="wait_list_old")["text"]
    assert all(app.health for app in apps)
    assert watchdog.heals == []

    watchdog.stop()
    flags += ("--job-timeout", "scripted_jobs.audit_trail=1s")
    under_watchdog(stack, apps, *flags, instead_of=watchdog)
    # Of three services that stall together, one is healed as a trial.
    trial = eventually(lambda: next((app for app in apps if not app.worker.alive), None))
    trial.ends_for("job_overdue")
    trial.start()
    for app in apps:
        if app is not trial:
            app.ends_for("job_overdue")


def test_drill_38_a_job_that_is_taken_and_never_starts_is_a_stall(stack):
    """BullMQ has nothing between the fetch and the handler."""
    horse_hangs = """
    def reconnect():
        threading.Event().wait()

    class Worker(rq.Worker):
        def setup_work_horse_signals(self):
            reconnect()

    work = {"with_scheduler": False}
    """
    threads_hang = """
    class Hangs(dramatiq.Middleware):
        def after_worker_thread_boot(self, broker, thread):
            threading.Event().wait()

    broker.add_middleware(Hangs())
    """
    grace = {"WATCHDOG_START_GRACE": "3s"}
    forks = Scripted(stack, "rq", set_up=horse_hangs, **grace)
    apps = [forks, Scripted(stack, "dramatiq", set_up=threads_hang, **grace)]
    under_watchdog(stack, apps)
    for app in apps:
        app.send()
    pid = forks.worker.pid
    (horse,) = eventually(lambda: set(children(pid)) - {helper_of(pid)})
    for app, function in zip(apps, ("reconnect", "after_worker_thread_boot"), strict=True):
        alert = alert_of(stack, "replica_stalled", app, reason="job_not_started")
        assert f"in {function}, and waits on an event" in alert["text"]
        app.ends_for("job_not_started")
    eventually(lambda: not is_running(horse))


def test_drill_38_dead_worker_threads_are_named(stack):
    threads_die = """
    class Dies(dramatiq.Middleware):
        def after_worker_thread_boot(self, broker, thread):
            raise SystemExit

    broker.add_middleware(Dies())
    """
    app = Scripted(stack, "dramatiq", set_up=threads_die, WATCHDOG_START_GRACE="3s").start()
    app.send()
    app.ends_for("job_not_started")
    assert "waiting on its worker threads, of which 2 died" in app.worker.log


@pytest.mark.parametrize("library", LIBRARIES)
def test_drill_39_a_replica_that_fails_every_job_is_healed_once_a_sibling_does_not(stack, library):
    bad, good = (Scripted(stack, library, it, queue="q", version="3.9") for it in ("bad", "good"))
    (stack.folder / "broken-bad").touch()
    watchdog = under_watchdog(stack, [bad, good], start=False)
    wait_until_seen(watchdog, [bad.start()])
    boot_id = bad.boot_id

    def send_until(condition, at_once=1):
        def send():
            for _ in range(at_once):
                bad.send()
            return condition()

        return eventually(send, every_s=0.4)

    (alert,) = send_until(lambda: stack.inbox.find("firing", "replica_failing"))
    assert "OSError: the disk is read-only. It is left alone" in alert["text"]
    assert watchdog.heals == []

    good.start()
    # Dramatiq fetches four ahead.
    send_until(lambda: not bad.worker.alive, at_once=6 if library == "dramatiq" else 2)
    assert bad.worker.exit_code == 75
    alert = alert_of(stack, "replica_failing", bad, reason="fails_unlike_siblings")
    assert "OSError: the disk is read-only" in alert["text"]
    assert good.health
    assert [it["boot_id"] for it in watchdog.heals] == [boot_id]
