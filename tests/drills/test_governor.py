"""Drills 10, 11, 12 and 29: one at a time, less and less often, and then not at all."""

import signal
from itertools import pairwise

from support.stack import LONGER_THAN_A_STALL_S, paste
from support.waiting import eventually, throughout


def test_drill_10_after_redis_returns_the_parked_fleet_is_healed_in_turn(stack):
    watchdog = stack.fleet("self-exit", replicas=3)
    stack.redis_server.stop()
    eventually(lambda: stack.inbox.find("firing", "dependency_down"))
    for name in watchdog.replicas:
        watchdog.park(name)
    stack.redis_server.start()
    stack.enqueue_edits(20)

    eventually(lambda: len(stack.inbox.find("resolved", "replica_stalled")) == 3)
    heals = watchdog.heals
    assert sorted(watchdog.heal_story) == [f"self-exit worker-{n} cured" for n in (1, 2, 3)]
    [(settled_at,)] = watchdog.database.read("SELECT min(resolved_at) FROM incidents")
    assert stack.inbox.story()[1] == "resolved dependency_down"
    assert settled_at < heals[0]["started_at"]
    assert all(first["ended_at"] <= second["started_at"] for first, second in pairwise(heals))
    stack.all_edits_arrive()


def test_drill_11_a_restart_that_does_not_cure_backs_off_and_gives_up_once(stack):
    flags = ("--budget", "3", "--stall-after", "1s")
    watchdog = stack.fleet("auto", *flags, postgres=False)
    (stack.folder / "born-parked").touch()
    watchdog.park("worker-1")
    eventually(lambda: watchdog.heals)
    watchdog.park("worker-2")
    untouched = watchdog.boots["worker-2"]

    (alert,) = eventually(lambda: stack.inbox.find("firing", "gave_up"))
    assert (alert["severity"], alert["service"]) == ("critical", "worker")
    throughout(2, lambda: watchdog.heal_story == ["self-exit worker-1 failed"] * 3)
    waits_s = [
        after["started_at"] - before["ended_at"] for before, after in pairwise(watchdog.heals)
    ]
    assert waits_s[0] >= 1
    assert waits_s[1] >= 2
    assert watchdog.boots["worker-2"] == untouched
    assert len(stack.inbox.story()) == 3  # Each replica's stall, and giving up.

    (stack.folder / "born-parked").unlink()
    assert paste(alert["command"]).returncode == 0
    eventually(lambda: len(stack.inbox.story()) == 6)
    assert sorted(watchdog.heal_story[3:]) == [f"self-exit worker-{n} cured" for n in (1, 2)]


def test_drill_12_a_replica_cut_off_from_postgres_is_restarted_once(stack):
    proxy, cut_url = stack.proxy(stack.database_url, stack.postgres_server.port)
    (stack.folder / "start").write_text(
        f'[ "$REPLICA_ID" = worker-1 ] && export DATABASE_URL={cut_url}\n'
        "exec stalldog-worker drill_app:app"
    )
    watchdog = stack.fleet("auto", "--spawn", "sh start")
    untouched = watchdog.boots["worker-2"]
    proxy.swallowing = True
    stack.enqueue_edits(10)

    eventually(lambda: watchdog.heal_story == ["restart worker-1 failed"])
    throughout(LONGER_THAN_A_STALL_S, lambda: len(watchdog.heals) == 1)
    assert "did not end its isolation" in watchdog.replicas["worker-1"].action
    proxy.restore()
    kinds = ("replica_isolated", "heal_failed")
    story = [f"{event} {kind} worker-1" for event in ("firing", "resolved") for kind in kinds]
    eventually(lambda: stack.inbox.story() == story)
    assert watchdog.boots["worker-2"] == untouched
    stack.all_edits_arrive()


def test_drill_29_ten_services_that_stall_together_get_one_alert_and_one_trial(stack):
    workers = [stack.worker(f"service-{n}", wait=False) for n in range(10)]
    eventually(lambda: all(worker.ready for worker in workers))
    targets = [word for it in workers for word in ("--target", f"{it.name}={it.url}")]
    watchdog = stack.watchdog("--mode", "self-exit", *targets)
    eventually(lambda: watchdog.sees_well(10))
    (stack.folder / "born-parked").touch()
    for worker in workers:
        worker.park()

    (trial,) = eventually(lambda: [worker for worker in workers if not worker.alive])
    workers[workers.index(trial)] = stack.worker(trial.name, HEALTH_PORT=trial.port)
    eventually(lambda: watchdog.heal_story == [f"self-exit {trial.name} failed"])
    throughout(LONGER_THAN_A_STALL_S, lambda: len(watchdog.heals) == 1)
    assert all(worker.alive for worker in workers)
    assert stack.inbox.story() == ["firing fleet_stalled"]

    for worker in workers:
        worker.signal(signal.SIGUSR2)
    eventually(lambda: stack.inbox.story() == ["firing fleet_stalled", "resolved fleet_stalled"])
