"""What an operator types: status, why, restart, wait, incidents and report."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import time

from stalldog.decide.alerts.incidents import Alert, Incident
from stalldog.store import records
from stalldog.store.database import Database
from stalldog.store.report import read_report
from stalldog.store.retention import forget_before
from support.processes import BIN
from support.standins import StubReplica
from support.waiting import eventually


def as_json(stack, *arguments):
    done = stack.cli(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_night_in_alert_only_and_the_morning_after(stack):
    waiting = stack.start("wait", [BIN / "watchdog", "wait", "worker", "--replicas", 2])
    watchdog = stack.fleet("alert-only", postgres=False)
    assert (waiting.wait(), waiting.log) == (0, "worker is ready\n")

    before = watchdog.replicas
    watchdog.park("worker-1")
    [alert] = eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
    assert alert["next"] == f"kill -9 {before['worker-1'].pid}"

    why = stack.cli("why", "worker-1").stdout
    assert why.startswith("worker-1 of worker is stalled (fetch_parked): no reply from queue")
    assert "failures 3, stall_after 2s, frozen_after 4s, settle 2s" in why
    assert "no outage among its dependencies: redis (probed)" in why
    assert "Now: left alone: the mode is alert-only." in why
    rules = as_json(stack, "why", "worker-2")["rules"]
    assert {rule["result"] for rule in rules} == {"no"}
    assert "slots in use, 0 overdue" in rules[-2]["facts"][0]

    done = stack.cli("wait", "--service", "worker", "--timeout", "0.1")
    assert done.returncode == 1
    assert "worker-1 is stalled" in done.stderr
    done = stack.cli("restart", "worker1")
    assert done.returncode == 2
    assert "the replicas are: worker-1, worker-2" in done.stderr

    restart = stack.start("restart", [BIN / "watchdog", "restart", "worker-1", "--reason", "paged"])
    assert restart.wait() == 0
    assert restart.log.endswith("worker-1: restart cured: the new process fetches steadily\n")
    assert watchdog.boots["worker-1"] != before["worker-1"].boot_id
    assert watchdog.boots["worker-2"] == before["worker-2"].boot_id
    eventually(lambda: stack.inbox.find("resolved", "replica_stalled"))

    # An outage restarts nobody, not even on request.
    stack.redis_server.stop()
    marked = "SELECT count(*) FROM spells WHERE mark = 'held_back'"
    eventually(lambda: watchdog.database.read(marked) == [(2,)])
    done = stack.cli("restart", "worker-2")
    assert done.returncode == 1
    assert "redis is down; or give --force" in done.stderr
    assert watchdog.heal_story == ["restart worker-1 cured"]
    watchdog.kill()

    report = as_json(stack, "report", "--since", "1h")
    worker = report["services"]["worker"]
    assert (worker["stalls"], worker["ended"]) == (1, {"restarted_by_hand": 1})
    assert worker["lasted_s"]["each"][0] > 3
    assert worker["would"] == {
        "self-exit": {"self-exit": 1},
        "restart": {"restart": 1},
        "auto": {"self-exit": 1},
    }
    assert (worker["restarts_held_back"], worker["heals"]) == (2, {"restart": {"cured": 1}})
    assert report["shared"]["alerts"]["dependency_down"] == {"fired": 1, "open": 1}
    text = " ".join(stack.cli("report").stdout.split())
    assert re.search(r"Ended 1 restarted by hand Stuck at parking.py:\d+ in fetch \(1 time\)", text)
    assert "Held back 2 restarts in outages self-exit would have let exit 1" in text

    [row] = [it for it in stack.cli("incidents").stdout.splitlines() if "replica_stalled" in it]
    assert (row.split()[0], row.split()[-1]) == (alert["incident"], "restarted_by_hand")
    assert "no service named wroker" in stack.cli("incidents", "--service", "wroker").stderr
    story = stack.cli("incidents", alert["incident"][:6]).stdout
    steps = [
        "first sign",
        "alert: worker-1",
        "worker-1: left alone",
        "ran: restart worker-1 (paged)",
    ]
    steps += ["restarting it", "restart cured", "resolved:", '"fetch_silence_s"', "The log before"]
    assert sorted(steps, key=story.index) == steps
    assert "parked" in story.partition("The log before")[2]


def on_a_terminal(stack, *arguments, until, **variables):
    """What the command has drawn once `until` is among it, and its exit code after Ctrl-C."""
    ours, theirs = pty.openpty()
    environment = stack.environment(**{"TERM": "xterm", "NO_COLOR": None, **variables})
    process = subprocess.Popen([BIN / "watchdog", *arguments], stdout=theirs, env=environment)
    stack.callback(process.kill)
    drawn = bytearray()

    def has_drawn():
        while select.select([ours], [], [], 0)[0]:
            drawn.extend(os.read(ours, 65536))
        return until(drawn.decode(errors="replace"))

    eventually(has_drawn)
    process.send_signal(signal.SIGINT)
    code = process.wait(30)
    os.close(ours)
    os.close(theirs)
    return drawn.decode(), code


def test_with_no_socket(stack):
    worker, mail = stack.closing(StubReplica("worker-1")), stack.closing(StubReplica("mail-1"))
    (stack.folder / "watchdog.toml").write_text(
        '[services.mail]\nmode = "restart"\nstall_after = "1h"'
    )
    targets = ("--target", f"mail={mail.url}", "--retention", "8s")
    targets += ("--restart-command", "systemctl restart {name}")
    watchdog = stack.watchdog(*targets, watching=[worker], WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.sees_well(2))
    (stack.folder / "watchdog.toml").unlink()
    assert as_json(stack, "policy", "show")["services"]["mail"]["mode"] == "restart"

    def sees_it_stall(drawn):
        if "working" in drawn:
            worker.stall()
            mail.stall()
        return "\x1b[31mstalled" in drawn

    drawn, code = on_a_terminal(stack, "status", "--watch", until=sees_it_stall)
    assert drawn.count("\x1b[H") > 1
    assert code == 130
    drawn, _ = on_a_terminal(stack, "status", until=lambda it: "critical" in it, NO_COLOR="1")
    assert "\x1b" not in drawn
    assert watchdog.verdicts == {"worker-1": "stalled", "mail-1": "working"}

    done = stack.cli("restart", "worker-1")
    assert (done.returncode, done.stdout) == (1, "systemctl restart worker-1\n")
    assert "no Docker socket" in done.stderr

    worker.wait_lists = [{"queue": "store", "waiting": 37}]
    worker.jobs = [{"queue": "store", "id": "7", "name": "save", "running_s": it} for it in (3, 42)]
    eventually(lambda: watchdog.replicas["worker-1"].oldest_job_s)
    header, _, row, *notes = stack.cli("status").stdout.splitlines()
    assert row[header.index("WAITING") :].split()[:3] == ["37", "42s", "save"]
    assert notes[1].startswith("restart is not in force for mail-1: the watchdog has no Docker")

    typed = {"COMP_WORDS": "watchdog why w", "COMP_CWORD": 2, "_WATCHDOG_COMPLETE": "complete_bash"}
    assert stack.cli(**typed).stdout.split() == ["worker-1"]

    worker.recover()
    outcomes = "SELECT outcome FROM incidents WHERE kind = 'replica_stalled'"
    eventually(lambda: watchdog.database.read(outcomes) == [("recovered",)])
    eventually(lambda: watchdog.database.read(outcomes) == [])  # Past the retention limit.


def test_replicas_that_stall_together_count_each_for_its_service(stack):
    replicas = {name: stack.closing(StubReplica(f"{name}-1")) for name in "abc"}
    targets = " ".join(f"{name}={it.url}" for name, it in replicas.items())
    watchdog = stack.watchdog(WATCHDOG_TARGET=targets, WATCHDOG_REDIS=None)
    for it in replicas.values():
        it.stall()
    eventually(lambda: stack.inbox.find("firing", "fleet_stalled"))
    for it in replicas.values():
        it.recover()
    eventually(lambda: stack.inbox.find("resolved", "fleet_stalled"))
    services = read_report(watchdog.database, 0, watchdog.status.at).services
    assert {name: it.stalls for name, it in services.items()} == {"a": 1, "b": 1, "c": 1}


def test_the_report_keeps_to_its_period_and_retention_keeps_what_is_open(tmp_path):
    database, now = Database(tmp_path, patience_s=1), time.time()
    with database.write() as connection:
        for ago_s, lasted_s in ((9000, 5), (8000, None), (900, 30), (600, 10), (300, 20)):
            about = {
                "key": f"fault:{ago_s}",
                "kind": "replica_frozen",
                "service": "w",
                "replica": "w-1",
            }
            it = Incident(**about, reason="", text="", all_clear="", opened_at=now - ago_s)
            event = "resolved" if lasted_s else "firing"
            records.write_alerts(connection, [Alert(event, it.opened_at + (lasted_s or 0), "", it)])

    lasted = read_report(database, now - 1000, now).services["w"].lasted_s
    assert (lasted.each, lasted.median, lasted.longest, lasted.total) == ([30, 10, 20], 20, 30, 60)
    with database.write() as connection:
        assert forget_before(connection, now - 700, now)
    assert read_report(database, 0, now).services["w"].lasted_s.each == [8000, 10, 20]
    database.close()


def test_the_commands_with_no_watchdog(stack):
    done = stack.cli("report")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert "no watchdog has run" in done.stderr
    assert not (stack.folder / "state").exists()
    assert stack.cli("--version").stdout.startswith("stalldog 0.")
    assert "complete " in stack.cli(_WATCHDOG_COMPLETE="source_bash").stdout
