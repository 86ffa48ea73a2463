"""Drill 37 on our own job library: slots hang, and nobody has stated a limit."""

import json
import socket

from support.faulty import CARD, alert, line_of, send, start, task, watch
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout


def test_drill_37_hung_jobs_are_named_with_their_line_and_healed_once_a_limit_is_stated(stack):
    peer = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    workers = [start(stack, name, PEER_PORT=peer) for name in ("pair-1", "pair-2", "solo-1")]
    paired, sibling, solo = workers
    hung = {paired: "audit_trail", solo: "notify"}  # A thread and a coroutine.
    watchdog = watch(stack, workers, "--stuck-after", "1s")
    eventually(lambda: watchdog.sees_well(3))

    def hang(worker, slots):
        queue = worker.name.partition("-")[0]

        def has_them():
            jobs = worker.health["local"]["jobs"]["listed"]
            if len(jobs) < slots and not stack.redis.llen(f"bull:{queue}:wait"):
                send(stack, queue, hung[worker], hangs_in=worker.name)
            return len(jobs) >= slots

        eventually(has_them, every_s=0.5)

    send(stack, "pair", "audit_trail")
    send(stack, "solo", "notify")
    eventually(lambda: task(solo, "notify")["finished"])
    send(stack, "solo", "notify", hangs_in=solo.name)
    warning = alert(stack, "job_stuck", service="solo", severity="warning")
    assert "No slot is left" not in warning["text"]

    for worker in hung:
        hang(worker, 2)
    for worker, name in hung.items():
        text = alert(stack, "job_stuck", replica=worker.name, severity="critical")["text"]
        assert f"It stands at {line_of(name)}, and waits on a socket to 127.0.0.1:{peer}." in text
        assert "No slot is left" in text
        assert f"WATCHDOG_JOB_TIMEOUT={name}=" in text

    (kept_up,) = send(stack, "pair", "audit_trail")
    eventually(lambda: stack.state(kept_up, "pair") == "completed")
    throughout(LONGER_THAN_A_STALL_S, lambda: all(it.alive for it in workers), every_s=0.5)
    assert watchdog.heals == []

    watchdog.stop()
    watchdog = watch(stack, workers, "--job-timeout", "audit_trail=1s", "--job-timeout", "solo=1s")
    stalls = {}
    for worker, name in hung.items():
        stalls[name] = alert(stack, "replica_stalled", replica=worker.name, reason="job_overdue")
        assert line_of(name) in stalls[name]["text"]
        assert worker.wait() == 75
    assert sibling.alive
    assert sorted(it["name"] for it in watchdog.heals) == ["pair-1", "solo-1"]
    eventually(
        lambda: not stack.redis.llen("bull:pair:wait") + stack.redis.llen("bull:pair:active")
    )

    shown = stack.cli("incidents", stalls["audit_trail"]["incident"]).stdout
    assert "The stacks" in shown
    assert f"> {stack.environment()['PYTHONPATH']}/{line_of('audit_trail')}" in shown
    assert CARD not in shown + json.dumps(stack.inbox.alerts)
    report = json.loads(stack.cli("report", "--json").stdout)["services"]
    assert list(report["pair"]["stuck_at"]) == [line_of("audit_trail")]
    assert list(report["solo"]["stuck_at"]) == [line_of("notify")]
