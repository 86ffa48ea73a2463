"""Drills 37 to 39 on Celery's prefork pool, with a watchdog."""

import os
import signal
import socket

from support.celery_workers import NEWEST, OLDEST, QUIET, CeleryWorker, Tasks, broker_url, pool_of
from support.lives import APPS
from support.net import ports_in_a_row, reserve_port
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

SOURCE = (APPS / "celery_drills.py").read_text().splitlines()
LINE = next(number for number, text in enumerate(SOURCE, 1) if ".recv(1)" in text)


def test_drill_37_hung_slots_are_named_and_healed_only_with_a_limit(stack):
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    port, listen = silent.getsockname()[1], f"127.0.0.1:{reserve_port()}"
    where = f"celery_drills.py:{LINE} in audit_trail, and waits on a socket to 127.0.0.1:{port}"
    worker = CeleryWorker(stack, "jobs", broker_url(stack))
    worker.start(NEWEST, "-c2", WATCHDOG_URL=f"http://{listen}", WATCHDOG_MODE=None)
    settings = {"WATCHDOG_LISTEN": listen, "WATCHDOG_MODE": "auto", "WATCHDOG_STUCK_AFTER": "2s"}
    watchdog = stack.watchdog(*worker.target(), **settings, WATCHDOG_BACKLOG_AFTER="3s")
    eventually(lambda: watchdog.sees_well(1))
    worker.finish(worker.send("audit"))

    def alerts():
        return stack.inbox.find("firing", "job_stuck")

    worker.send("audit", port=port)
    eventually(alerts)
    worker.finish(worker.send())
    worker.send("audit", port=port)
    waiting = [worker.send() for _ in range(12)]  # More than it prefetches.
    eventually(lambda: len(alerts()) == 2)
    assert [it["severity"] for it in alerts()] == ["warning", "critical"]
    # An alert waits only so long for the stacks, so a starved worker may miss one of the two.
    with_line = [it["text"] for it in alerts() if "It stands at" in it["text"]]
    assert with_line
    assert all(where in text for text in with_line)
    backlog = eventually(lambda: stack.inbox.find("firing", "backlog"))
    assert "jobs wait in jobs" in backlog[0]["text"]
    throughout(LONGER_THAN_A_STALL_S, lambda: len(worker.running) == 2, every_s=1)
    assert not watchdog.heals

    watchdog.stop()
    stack.watchdog(*worker.target(), **settings, WATCHDOG_JOB_TIMEOUT="audit=1s")
    assert worker.process.wait() == 75
    (alert,) = eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
    assert alert["reason"] == "job_overdue"
    assert where in alert["text"]
    with worker.app.connection_for_read() as connection:
        queue = worker.app.amqp.queues["jobs"](connection.default_channel)
        eventually(lambda: queue.queue_declare(passive=True).message_count == len(waiting))


def test_drills_38_and_39_a_stopped_child_and_a_replica_that_fails_every_job(stack):
    tasks, port = Tasks(stack, "jobs"), ports_in_a_row(2)
    attached = f"env PYTHONPATH={tasks.variables.pop('PYTHONPATH')}"
    command = f"{attached} {OLDEST / 'celery'} -A celery_drills worker -c1 {' '.join(QUIET)}"
    spawn = ["--spawn", command, "--replicas", 2, "--mode", "auto"]
    watchdog = stack.watchdog(*spawn, HEALTH_PORT=port, **tasks.variables)
    eventually(lambda: watchdog.sees_well(2))

    (child,) = pool_of(watchdog.replicas["worker-1"].pid)
    os.kill(child, signal.SIGSTOP)
    tasks.finish(*(tasks.send(seconds=0.05) for _ in range(20)))
    eventually(lambda: watchdog.heal_story == ["self-exit worker-1 cured"])
    (alert,) = stack.inbox.find("firing", "replica_stalled")
    assert alert["reason"] == "job_not_started"
    assert "stopped" in alert["evidence"]["waits_on"]

    (stack.folder / f"broken-{watchdog.replicas['worker-2'].pid}").touch()
    eventually(lambda: tasks.send() and len(watchdog.heals) == 2)
    eventually(lambda: tasks.send() and watchdog.heals[1]["outcome"] == "cured")
    assert watchdog.heal_story[1:] == ["self-exit worker-2 cured"]
    (alert,) = stack.inbox.find("firing", "replica_failing")
    assert "OSError: the disk is gone" in alert["text"]

    def told():
        tasks.send("raises")
        return [it for it in stack.inbox.find("firing", "replica_failing")[1:] if "row" in str(it)]

    # Jobs that fail in both replicas.
    eventually(told)
    throughout(LONGER_THAN_A_STALL_S, lambda: told() and len(watchdog.heals) == 2, every_s=0.3)
