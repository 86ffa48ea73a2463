"""On a real engine: the recipe, drill 16, and the hard exit as PID 1."""

import json
import secrets

import pytest

from support.containers import Container
from support.javascript import ROOT, in_container
from support.stack import FAST, LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

RECIPE = ROOT / "compose/recipes/bullmq.yaml"
WATCHES = "watches the consumer of store"


def starts(containers):
    return [container.started_at for container in containers]


def run_replica(site, runtime, name="worker-1", environment=None, app="app.mjs", **options):
    command, mounts = in_container(runtime, app)
    variables = {**FAST, "REDIS_URL": site.redis_url, **(environment or {})}
    options |= {"entrypoint": command, "volumes": mounts, "environment": variables}
    return site.run(name, None, image="redis:7", **options)


def roll_back(site, watchdog, **options):
    """A replica with no contract, whose own /health fails, is named and is never healed."""
    heals = watchdog.log.count("heal of")
    stock = run_replica(site, "bun", "worker-9", app="stock.mjs", **options)
    site.join_service(stock, "worker")
    started_at = stock.started_at
    watchdog.logs("FIRING replica_unobservable")
    assert (stock.started_at, watchdog.log.count("heal of")) == (started_at, heals)
    stock.handle.remove(force=True)
    site.containers.remove(stock)
    watchdog.logs("RESOLVED replica_unobservable")


def reference_stack(outside):
    """Two replicas on Bun that hold port 4002, take 150 s to stop, and never reconnect."""
    command, mounts = in_container("bun")
    environment = {"APP_PORT": "4002", "FLAGS": "never-reconnect", **FAST}
    environment |= {name: f"${{{name}}}" for name in ("REDIS_URL", "DATABASE_URL")}
    worker = {"image": "redis:7", "entrypoint": command, "volumes": mounts, "restart": "always"}
    worker |= {"environment": environment, "stop_grace_period": "150s", "deploy": {"replicas": 2}}
    redis = ["redis-server", "--protected-mode", "no", "--maxmemory-policy", "volatile-lru"]
    services = {
        "redis": {"image": "redis:7", "command": [*redis, "--maxmemory", "64mb"]},
        "worker": {**worker, "depends_on": ["redis"]},
        "watchdog": {"environment": FAST, "depends_on": ["redis"]},
    }
    return {"services": services, "networks": {"default": {"name": outside, "external": True}}}


def test_the_recipe_protects_a_stack_like_the_reference_deployment(site, tmp_path):
    engine, project = site.engine, f"stalldog-test-{secrets.token_hex(3)}"
    postgres = site.run("postgres", None, image="postgres:15", environment=["POSTGRES_PASSWORD=x"])
    eventually(lambda: postgres.handle.exec_run("pg_isready -h 127.0.0.1")[0] == 0, every_s=0.3)
    (tmp_path / "compose.json").write_text(json.dumps(reference_stack(site.project)))
    prisma = "schema=public&connection_limit=10&pool_timeout=20"
    variables = {
        "STALLDOG_IMAGE": site.image,
        "REDIS_URL": "redis://redis:6379",
        "DATABASE_URL": f"postgresql://postgres:x@{postgres.name}:5432/postgres?{prisma}",
    }

    def compose(*arguments):
        files = ["-f", tmp_path / "compose.json", "-f", RECIPE]
        return engine.run(*engine.compose, "-p", project, *files, *arguments, env=variables).stdout

    def service(name):
        labels = [f"com.docker.compose.project={project}", f"com.docker.compose.service={name}"]
        return [Container(it) for it in engine.client.containers.list(filters={"label": labels})]

    site.callback(compose, "down", "--volumes", "--timeout", "0")
    compose("up", "--detach")
    (watchdog,), (redis,), (parked, sibling) = map(service, ("watchdog", "redis", "worker"))
    site.containers += [watchdog, parked, sibling]
    watchdog.logs(" is well", times=2)
    assert [mount["Type"] for mount in watchdog.handle.attrs["Mounts"]] == ["volume"]
    compose("exec", "watchdog", "watchdog", "policy", "set", "self-exit")

    before = starts([parked, sibling])
    address = parked.handle.attrs["NetworkSettings"]["Networks"][site.project]["IPAddress"]
    for client in redis.exec("redis-cli", "client", "list").splitlines():
        number, source = (word.partition("=")[2] for word in client.split()[:2])
        if source.startswith(f"{address}:") and "cmd=bzpopmin" in client:
            redis.exec("redis-cli", "client", "kill", "id", number)
    watchdog.logs("RESOLVED replica_stalled")
    assert "exiting on the watchdog's grant" in parked.log
    after = starts([parked, sibling])
    assert (after[0] != before[0], after[1] != before[1]) == (True, False)

    compose("up", "--detach", "--no-recreate", "--scale", "worker=4", "worker")
    eventually(lambda: len(watchdog.status()["replicas"]) == 4, every_s=1)
    for added in service("worker"):
        added.logs(WATCHES)
    compose("up", "--detach", "--no-recreate", "--scale", "worker=2", "worker")
    roll_back(site, watchdog)

    postgres.handle.kill()
    eventually(lambda: watchdog.story()[-1] == "firing dependency_down", every_s=0.5)
    assert watchdog.alerts()[-1][2].startswith("postgres is down")
    throughout(LONGER_THAN_A_STALL_S, lambda: starts([parked, sibling]) == after, every_s=1)
    assert [line for line in watchdog.story() if "dependency_down" not in line] == [
        *("firing replica_stalled", "resolved replica_stalled"),
        *("firing replica_unobservable", "resolved replica_unobservable"),
    ]


def test_drill_16_paused_stopped_one_off_and_rolled_back_containers_are_left_alone(site):
    how = {"labels": {"watchdog.enable": "true"}, "restart_policy": {"Name": "always"}}
    paused = run_replica(site, "node", **how)
    stopped = run_replica(site, "bun", "worker-2", **how)
    watchdog = site.watchdog("auto")
    watchdog.logs(" is well", times=2)
    labels = {**how["labels"], "com.docker.compose.oneoff": "True"}
    one_off = run_replica(
        site, "bun", "worker-3", {"REDIS_URL": "redis://localhost"}, labels=labels
    )
    before = starts([paused, stopped, one_off])

    paused.pause()
    stopped.handle.stop(timeout=150)
    throughout(LONGER_THAN_A_STALL_S + 1, lambda: paused.state["Paused"], every_s=1)
    paused.handle.unpause()
    site.enqueue("wait")
    paused.logs('"event":"end"')
    throughout(2, lambda: starts([paused, stopped, one_off]) == before, every_s=1)
    assert (stopped.state["Running"], stopped.state["ExitCode"]) == (False, 0)
    assert "unhealthy" not in paused.log
    assert watchdog.story() == []
    roll_back(site, watchdog, **how)


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_pid_1_outlives_a_pause_and_leaves_when_its_event_loop_is_blocked(site, runtime):
    worker = run_replica(site, runtime, environment={"WATCHDOG_MODE": "self-exit"})
    worker.logs(WATCHES)
    assert worker.exec("cat", "/proc/1/cmdline").startswith(f"/opt/{runtime}")
    worker.pause()
    throughout(LONGER_THAN_A_STALL_S, lambda: worker.state["Paused"], every_s=1)
    worker.handle.unpause()

    site.enqueue("wedge")
    eventually(lambda: not worker.state["Running"], every_s=0.2)
    assert worker.state["ExitCode"] == 75
    assert worker.log.index('"event":"start"') < worker.log.index("unhealthy")


@pytest.mark.parametrize(("how", "parents"), [("timeout 600", ["timeout", "sh"]), ("exec", [])])
def test_an_attached_worker_says_what_else_its_container_runs(site, how, parents):
    (node, app), mounts = in_container("node", "plain.cjs")
    variables = {"NODE_OPTIONS": "--require /clone/worker/js/attach.cjs", "QUEUES": "store"}
    variables |= {"LIBRARY": "bull4", "CONNECTION": json.dumps({"host": site.redis.name})}
    command = ["sh", "-c", f"sleep 600 & {how} {node} {app}; exit"]
    options = {"entrypoint": command, "volumes": mounts, "environment": variables}
    worker = site.run("worker", None, image="redis:7", **options)
    worker.logs(WATCHES)
    ask = ("wget", "-qO-", "http://127.0.0.1:4002/health")
    answer = eventually(lambda: worker.handle.exec_run(ask)[1], every_s=0.5)
    expected = {"parents": parents, "beside": ["sleep"], "detached": False}
    assert json.loads(answer)["replica"]["container"] == expected


def test_pid_1_leaves_although_a_read_hangs_in_nodes_thread_pool(site):
    variables = {"WATCHDOG_MODE": "self-exit", "TIMEOUT": "100ms"}
    worker = run_replica(site, "node", environment=variables)
    worker.logs(WATCHES)
    worker.exec("mkfifo", "/tmp/silent")
    site.enqueue("read", {"path": "/tmp/silent"})
    eventually(lambda: not worker.state["Running"], every_s=0.2)
    assert worker.state["ExitCode"] != 0
    assert "handed back: bull:store:1" in worker.log
