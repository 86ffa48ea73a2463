"""An error of our own is reported as that. It is no outage, holds no heal and stops no worker."""

import subprocess
import sys

import psycopg
import pytest

from stalldog.cli.demo.servers import find_redis
from stalldog.config.declared import Declared
from stalldog.observe.network_probe import NetworkProbe
from stalldog.observe.redis_probe import RedisProbe
from stalldog_agent.clients.postgres import PostgresProbe
from stalldog_agent.urls import as_postgres_url
from stalldog_agent.values import ConfigError
from support import javascript
from support.adapters import example
from support.database import execute, pgbouncer, role_url
from support.net import certificate, reserve_port
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout


def problems(worker):
    return {it["task"]: it["error"] for it in worker.health.get("local", {}).get("problems", [])}


def start(stack, kind, **variables):
    if kind == "node":
        return javascript.replica(stack, **variables)
    if kind == "adapter":
        url = variables.pop("REDIS_URL", stack.redis_server.url)
        command = example("BullMQ for Python", stack.folder, BROKER_URL=url)
        return stack.worker(command=command, BROKER_URL=url, REDIS_URL=None, **variables)
    return stack.worker(**variables)


def another_redis(stack, *options):
    server = stack.start("redis-2", [find_redis(), "--bind", "127.0.0.1", "--save", "", *options])
    eventually(lambda: "Ready to accept" in server.log)
    return server


def tls_redis(stack):
    (pem, key), port = certificate(stack.folder), reserve_port()
    files = ["--tls-cert-file", pem, "--tls-key-file", key, "--tls-auth-clients", "no"]
    another_redis(stack, "--port", 0, "--tls-port", port, *files)
    return f"rediss://127.0.0.1:{port}", pem


def cluster_redis(stack):
    # Its bus takes the port 10,000 higher, where on 127.0.0.1 any client's connection may be.
    host, port = "127.0.0.2", reserve_port()
    server = another_redis(stack, "--bind", host, "--port", port, "--cluster-enabled", "yes")
    slots = [
        "redis-cli",
        "-h",
        host,
        "-p",
        str(port),
        "cluster",
        "addslots",
        *map(str, range(16384)),
    ]
    subprocess.run(slots, check=True, capture_output=True)
    eventually(lambda: "Cluster state changed: ok" in server.log)
    return f"redis://{host}:{port}"


@pytest.mark.parametrize("kind", ["ours", "node", "adapter"])
def test_a_wait_list_that_cannot_be_read_is_no_outage_and_holds_no_heal(stack, kind):
    queue = "reports" if kind == "adapter" else "store"
    worker = start(stack, kind)
    watchdog = stack.watchdog("--mode", "auto", watching=[worker])
    stack.redis.set(f"bull:{queue}:paused", 1)

    (alert,) = eventually(lambda: stack.inbox.alerts)
    assert (alert["kind"], alert["severity"]) == ("side_task_failing", "warning")
    assert f"reading the wait list of {queue} has failed" in alert["text"]
    assert "WRONGTYPE" in problems(worker)[f"reading the wait list of {queue}"]
    assert worker.log.count(f"reading the wait list of {queue} fails") == 1
    assert worker.health["shared"]["ok"]
    assert watchdog.verdicts == {"worker-1": "idle"}
    if kind == "ours":
        doctor = stack.cli("doctor", "--target", f"worker={worker.url}")
        assert "in worker-1, reading the wait list of store fails" in doctor.stdout.replace(
            f"127.0.0.1:{worker.port}", "worker-1"
        )
        assert [it["queue"] for it in worker.health["shared"]["wait_lists"]] == ["other"]
        worker.park()
        assert worker.wait() == 75
    else:
        stack.redis.delete(f"bull:{queue}:paused")
        eventually(lambda: stack.inbox.find("resolved", "side_task_failing"))


@pytest.mark.parametrize("kind", ["ours", "node", "adapter"])
def test_a_fetch_that_redis_answers_with_an_error_is_not_a_parked_loop(stack, kind):
    queue = "reports" if kind == "adapter" else "store"
    worker = start(stack, kind, WATCHDOG_MODE="self-exit")
    stack.redis.set(f"bull:{queue}:wait", 1)
    eventually(lambda: "WRONGTYPE" in problems(worker).get(f"fetching jobs of {queue}", ""))
    eventually(lambda: worker.consumer(queue)["paused_reason"] == "queue_error")
    throughout(LONGER_THAN_A_STALL_S, lambda: worker.health["local"]["ok"])
    stack.redis.delete(f"bull:{queue}:wait")
    eventually(lambda: not problems(worker) and worker.ready)


def test_a_fetch_that_fails_half_way_leaves_no_job_active(stack):
    jobs = [stack.enqueue("wait_once") for _ in range(5)]
    stack.redis.set("bull:store:events", 1)
    worker = stack.worker(wait=False)
    eventually(lambda: "fetching jobs of store" in problems(worker))
    throughout(2, lambda: stack.redis.llen("bull:store:active") <= 1)
    stack.redis.delete("bull:store:events")
    eventually(lambda: {stack.state(job) for job in jobs} == {"completed"})


def test_side_tasks_that_fail_show_and_go_on_when_they_can(stack):
    (stack.folder / "chores.py").write_text(
        "from stalldog_worker import App\napp = App()\n"
        "app.task(queue='chores', name='sweep', every='1s')(print)\n"
    )
    keys = ("stalldog:v1:schedules", "bull:chores:failed", "stalldog:v1:orders")
    stack.redis.mset(dict.fromkeys(keys, 1))
    worker = stack.worker(app="chores:app", PYTHONPATH=stack.folder)
    tasks = {
        "the schedule of sweep",
        "expiring the finished jobs of chores",
        "reading the watchdog's orders",
    }
    eventually(lambda: problems(worker).keys() == tasks)
    assert all(f"{task} fails: " in worker.log for task in tasks)
    assert stack.redis.zcard("stalldog:v1:leases") == 1, "the heartbeat goes on"

    stack.redis.delete(*keys)
    eventually(lambda: stack.redis.zcard("bull:chores:completed") and not problems(worker))


def test_a_redis_that_the_watchdog_cannot_use_is_misconfigured_and_one_that_is_away_is_not(stack):
    url, pem = tls_redis(stack)
    assert RedisProbe(f"{url}?ssl_ca_certs={pem}", "stalldog", 5)() == frozenset()
    for unusable, words in {
        url: "certificate verify failed",
        f"{url}?ssl_ca_certs={pem}.missing": "ssl_ca_certs: cannot read the file",
        f"{url}?ssl_ca_certs={stack.folder / 'key.pem'}": "X509",
        cluster_redis(stack): "same slot",
        f"{stack.redis_server.url}/99": "DB index",
    }.items():
        with pytest.raises(ConfigError, match=words):
            RedisProbe(unusable, "stalldog", 5)()

    stack.redis.config_set("maxmemory", 1)
    away = [f"rediss://127.0.0.1:{reserve_port()}", f"unix://{stack.folder}/gone.sock"]
    for out in (*away, stack.redis_server.url):
        with pytest.raises(Exception, match=r"connecting|maxmemory") as error:
            RedisProbe(out, "stalldog", 5)()
        assert not isinstance(error.value, ConfigError)


def test_a_declared_dependency_whose_certificate_was_never_accepted_is_misconfigured(stack):
    url, _ = tls_redis(stack)
    with pytest.raises(ConfigError, match="CERTIFICATE_VERIFY_FAILED"):
        NetworkProbe(Declared(url.replace("rediss", "https")), 5)()


PARKS = "import time; from stalldog_agent.loop import watch\n"
PARKS += "watch('inbox', fetch_every='1s').fetched(); time.sleep(600)"


@pytest.mark.parametrize("kind", ["python", "node"])
@pytest.mark.parametrize("server", ["cluster", "untrusted"])
def test_a_redis_that_a_replica_cannot_use_does_not_excuse_its_stall(stack, kind, server):
    url = cluster_redis(stack) if server == "cluster" else tls_redis(stack)[0]
    command = [sys.executable, "-c", PARKS]
    if kind == "node":
        source = f"const {{ start }} = await import('{javascript.PACKAGE}/src/index.js');"
        source += (
            "(await start()).loop('inbox', { every: 1 }).fetched(); setInterval(() => {}, 1e6)"
        )
        (stack.folder / "parks.mjs").write_text(source)
        command = [javascript.program("node"), "parks.mjs"]
    worker = stack.worker(command=command, REDIS_URL=url)

    eventually(lambda: worker.health["local"]["reason"] == "fetch_parked")
    words = ("slot",) if server == "cluster" else ("certificate",)
    assert problems(worker)
    assert all(word in error for error in problems(worker).values() for word in words)


@pytest.mark.parametrize("kind", ["ours", "node"])
def test_a_password_that_the_server_has_changed_is_an_outage_and_isolates_nobody(stack, kind):
    stack.redis.acl_setuser("app", True, passwords=["+old"], keys=["*"], commands=["+@all"])
    url = stack.redis_server.url.replace("//", "//app:old@")
    worker = start(stack, kind, REDIS_URL=url)
    watchdog = stack.watchdog("--mode", "auto", watching=[worker])
    eventually(lambda: watchdog.sees_well(1))
    stack.redis.acl_deluser("app")

    (alert,) = eventually(lambda: stack.inbox.alerts)
    assert alert["text"].startswith("redis is down (it refuses a replica: ")
    throughout(LONGER_THAN_A_STALL_S, lambda: watchdog.verdicts == {"worker-1": "held"})


@pytest.mark.parametrize(
    "query", ["statement_timeout=5000", "pool_max_conns=10&pool_min_conns=1", "schema=public"]
)
def test_another_drivers_options_in_a_postgres_url_are_passed_over(stack, query):
    probe = stack.closing(PostgresProbe(as_postgres_url(f"{stack.database_url}?{query}"), 5))
    probe()
    assert probe.locks is not None


def test_a_server_that_does_not_show_its_locks_is_still_up(stack):
    execute(stack, "REVOKE SELECT ON pg_stat_activity FROM PUBLIC")
    probe = stack.closing(PostgresProbe(role_url(stack), 5))
    probe()
    assert probe.locks is None


def test_what_postgres_or_its_pooler_will_never_accept_is_misconfigured(stack):
    pem, key = certificate(stack.folder)
    pooled = pgbouncer(stack, tls=(pem, key))
    for query in ("sslmode=no-verify", f"sslmode=no-verify&sslrootcert={key}", "ssl=no-verify"):
        stack.closing(PostgresProbe(as_postgres_url(f"{pooled}?{query}"), 5))()

    stranger, _ = certificate(stack.folder / "other")
    denied = role_url(stack)
    execute(stack, f"REVOKE CONNECT ON DATABASE {denied.rpartition('/')[2]} FROM PUBLIC")
    for url, words in {
        f"{pooled}?sslmode=verify-full&sslrootcert={pem}.missing": "does not exist",
        f"{pooled}?sslmode=verify-full&sslrootcert={stranger}": "certificate verify failed",
        f"{pooled}?sslmod=require": "sslmod",
        f"{pooled}?options=-c%20work_mem%3D1MB": "unsupported startup parameter",
        f"{pooled}_typo": "no such database",
        denied: "permission denied",
    }.items():
        with pytest.raises(ConfigError, match=words):
            PostgresProbe(as_postgres_url(url), 5)()

    stack.postgres_server.stop()
    for url in (pooled, denied):
        with pytest.raises((psycopg.OperationalError, OSError)):
            PostgresProbe(url, 2)()


def test_a_postgres_probe_that_cannot_work_stops_no_job_and_holds_no_heal(stack):
    url = f"{pgbouncer(stack)}_typo"
    worker = stack.worker(DATABASE_URL=url)
    stack.watchdog("--mode", "auto", "--postgres", url, watching=[worker])
    jobs = [stack.enqueue("wait"), stack.enqueue("flaky", {"failures": 9}, attempts=1)]
    eventually(lambda: [stack.state(job) for job in jobs] == ["completed", "failed"])

    eventually(lambda: len(stack.inbox.alerts) == 2)
    kinds = {it["kind"] for it in stack.inbox.alerts if "no such database" in it["text"]}
    assert kinds == {"probe_misconfigured", "side_task_failing"}
    worker.park()
    assert worker.wait() == 75
