"""`watchdog policy` and `watchdog status`, against a running watchdog."""

import json

from support.net import reserve_port
from support.waiting import eventually, throughout


def modes(workers):
    return [worker.health["replica"]["mode"] for worker in workers]


def shown(stack):
    return json.loads(stack.cli("policy", "show", "--json").stdout)


def test_a_mode_reaches_the_running_watchdog_and_the_replicas(stack):
    workers = stack.workers(2, WATCHDOG_MODE="restart")
    watchdog = stack.watchdog(watching=workers)
    eventually(lambda: watchdog.sees_well(2) and modes(workers) == ["alert-only"] * 2)
    workers[0].park()
    eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
    table = stack.cli("status").stdout.splitlines()
    assert table[0].split()[:4] == ["SERVICE", "REPLICA", "VERDICT", "MODE"]
    assert table[1].split()[:4] == ["worker", "worker-1", "stalled", "alert-only"]
    assert "redis: up" in table
    first = json.loads(stack.cli("status", "--json").stdout)["replicas"][0]
    assert (first["replica"], first["verdict"], first["reason"]) == (
        *("worker-1", "stalled", "fetch_parked"),
    )

    done = stack.cli("policy", "set", "self-exit", "--reason", "a quiet week", SUDO_USER="oncall")
    assert done.stdout.startswith("all services: alert-only -> self-exit")
    assert done.stderr == ""
    assert workers[0].wait() == 75
    eventually(lambda: watchdog.replicas["worker-2"].replica_mode == "self-exit")
    policy = shown(stack)
    assert (policy["default"]["mode"], policy["default"]["reason"]) == ("self-exit", "a quiet week")
    assert policy["default"]["who"].startswith("oncall@")
    assert policy["services"]["worker"]["source"] == "policy set for all"
    assert policy["services"]["worker"]["replicas"]["worker-2"]["picked_up"]
    assert "worker-2" in stack.cli("policy", "show").stdout


def test_it_can_be_set_while_redis_is_down(stack):
    workers = stack.workers(1)
    watchdog = stack.watchdog(watching=workers)
    eventually(lambda: watchdog.sees_well(1))
    stack.redis_server.stop()
    eventually(lambda: watchdog.verdicts == {"worker-1": "held"})

    done = stack.cli("policy", "set", "self-exit", "--service", "worker")
    assert done.returncode == 0
    assert "Redis is down" in done.stderr
    eventually(lambda: watchdog.replicas["worker-1"].mode == "self-exit")
    assert not shown(stack)["services"]["worker"]["replicas"]["worker-1"]["picked_up"]
    stack.redis_server.start()
    eventually(lambda: modes(workers) == ["self-exit"])


def test_a_timed_mode_expires_by_itself_even_with_the_watchdog_gone(stack):
    workers = stack.workers(1)
    watchdog = stack.watchdog(watching=workers)
    stack.cli("policy", "set", "restart")
    assert "and then restart" in stack.cli("policy", "set", "auto", "--for", "8s").stdout
    eventually(lambda: modes(workers) == ["auto"])
    watchdog.kill()

    eventually(lambda: modes(workers) == ["restart"])
    assert shown(stack)["default"]["mode"] == "restart"


def test_while_a_watchdog_lives_a_replica_exits_only_on_its_grant(stack):
    (worker,) = stack.workers(1)
    nobody = f"worker=http://127.0.0.1:{reserve_port()}"
    watchdog = stack.watchdog("--mode", "self-exit", "--target", nobody)
    eventually(lambda: modes([worker]) == ["self-exit"])
    worker.park()
    eventually(lambda: worker.health["status"] == "unhealthy")
    stack.redis.delete("stalldog:v1:orders")  # A missing key is no proof that it has gone.
    throughout(3, lambda: worker.alive)

    watchdog.kill()
    assert worker.wait() == 75
    assert "with no watchdog to ask" in worker.log


def test_what_cannot_work_gets_a_warning(stack):
    assert "no watchdog has run" in stack.cli("policy", "set", "alert-only").stderr
    watchdog = stack.watchdog(watching=stack.workers(1), WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.sees_well(1))

    def warnings(*arguments):
        done = stack.cli("policy", "set", *arguments)
        assert done.returncode == 0
        return done.stderr

    assert "no Docker socket" in warnings("restart")
    assert "no --redis" in warnings("self-exit", "--service", "worker")
    assert "worker stays in self-exit" in warnings("alert-only")
    assert "has ever been seen; did you mean worker?" in warnings("A", "--service", "wroker")
    assert "self-exit -> alert-only" in stack.cli("policy", "clear", "--service", "worker").stdout

    assert watchdog.stop() == 0
    stale = stack.cli("status")
    assert stale.returncode == 1
    assert "no watchdog is running" in stale.stderr
