"""A master, its replica and three Sentinels, all with TLS and ACL users."""

import re
import signal
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis

from stalldog.cli.demo.servers import find_redis
from stalldog.observe.redis_probe import RedisProbe
from stalldog_agent.urls import as_redis_url
from stalldog_worker import ConfigError
from support import net
from support.lanes import LANES_APP, events, owner, producer, reach
from support.net import reserve_port
from support.waiting import eventually

MANUAL = Path(__file__).parents[2] / "docs/reference/settings.md"


@pytest.fixture
def sentinels(stack):
    certificate, key = net.certificate(stack.folder)
    # The users are the manual's, so that its rules are known to be enough.
    worker_user, sentinel_user = re.findall(r"(?m)^user .*", MANUAL.read_text())

    def start(name, *lines, flags=()):
        port = reserve_port()
        (stack.folder / name).mkdir()
        common = ["bind 127.0.0.1", "port 0", f"tls-port {port}", f"dir {stack.folder / name}"]
        common += [f"tls-cert-file {certificate}", f"tls-key-file {key}", "tls-replication yes"]
        common += [f"tls-ca-cert-file {certificate}", "tls-auth-clients no", "requirepass admin"]
        (stack.folder / f"{name}.conf").write_text("\n".join([*common, *lines]))
        process = stack.start(name, [find_redis(), stack.folder / f"{name}.conf", *flags])
        eventually(lambda: re.search("Ready to accept|Sentinel ID", process.log))
        url = f"rediss://:admin@127.0.0.1:{port}?ssl_ca_certs={certificate}"
        client = stack.enter_context(redis.Redis.from_url(url, decode_responses=True))
        return SimpleNamespace(process=process, port=port, client=client)

    data = [worker_user, "masterauth admin", "repl-diskless-sync-delay 0"]
    master = start("master", *data)
    replica = start("replica", *data, f"replicaof 127.0.0.1 {master.port}")
    eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
    watch = [f"sentinel monitor jobs 127.0.0.1 {master.port} 2", "sentinel auth-pass jobs admin"]
    watch += ["sentinel down-after-milliseconds jobs 2000", "sentinel failover-timeout jobs 4000"]
    three = [start(f"sentinel-{n}", sentinel_user, *watch, flags=["--sentinel"]) for n in range(3)]

    def knows_all(sentinel):
        state = sentinel.client.sentinel_master("jobs")
        return (state["num-slaves"], state["num-other-sentinels"]) == (1, 2)

    eventually(lambda: all(map(knows_all, three)))
    hosts = ",".join(f"127.0.0.1:{it.port}" for it in three)
    login = "sentinel_username=stalldog&sentinel_password=SENTINEL_PASSWORD"
    url = f"rediss+sentinel://stalldog:PASSWORD@{hosts}/jobs/2?{login}&ssl_ca_certs={certificate}"
    return SimpleNamespace(master=master, replica=replica, three=three, url=url)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_workers_a_producer_and_the_watchdog_follow_a_failover(stack, sentinels, fault):
    url = sentinels.url
    for wrong in (url.replace(":PASSWORD", ":other"), url.replace("SENTINEL_PASSWORD", "other")):
        with pytest.raises(ConfigError):  # A refused login is no outage.
            RedisProbe(wrong, "stalldog", 5)()
    with pytest.raises(ConfigError, match="certificate verify failed"):
        RedisProbe(url.partition("&ssl_ca_certs")[0], "stalldog", 5)()

    jobs = producer(url, patience="60s").jobs
    # Both outlast the timeouts by which a frozen server is found out, as the defaults do.
    stack.timings = stack.timings | {
        "WATCHDOG_STALL_AFTER": "6s",
        "WATCHDOG_HEARTBEAT_LEASE": "30s",
    }
    workers = stack.workers(2, app=LANES_APP, REDIS_URL=url, WATCHDOG_STOP_GRACE="2s")
    watchdog = stack.watchdog("--mode", "self-exit", watching=workers, WATCHDOG_REDIS=url)
    eventually(lambda: watchdog.sees_well(2))
    before = jobs.enqueue_many("post", [{"until": "go"}] * 3)
    owner(stack, workers, before[0])
    sentinels.master.client.set("mark", 1)
    assert sentinels.master.client.wait(1, 30_000) == 1

    sentinels.three[0].process.signal(fault)
    sentinels.master.process.signal(fault)
    (stack.folder / "go").touch()
    during = jobs.enqueue("post")
    reach(jobs, "completed", during)
    assert sentinels.replica.client.info("replication")["role"] == "master"
    ended = [job_id for job_id, _ in groupby(entry["job"] for entry in stack.journal("end"))]
    assert ended == [ref.id for ref in (*before, during)]

    assert jobs.cancel(jobs.enqueue("post", delay="1h"))
    assert stack.cli("policy", "set", "alert-only").returncode == 0
    eventually(lambda: {it.health["replica"]["mode"] for it in workers} == {"alert-only"})
    eventually(lambda: watchdog.sees_well(2))
    assert watchdog.heals == []

    # A thread that outlasts the drain is handed back by a new program, which gets only the URL.
    held = jobs.enqueue("poll", {"deaf": True})
    leaving = owner(stack, workers, held)
    assert leaving.stop() == 0
    assert f"handed back: bull:store:{held.id}" in leaving.log
    eventually(lambda: events(stack, held) == ["start", "start"])
    assert not any("PASSWORD" in it.log for it in (*workers, watchdog))


@pytest.mark.parametrize(
    "url",
    [
        "redis+sentinel://:hunter2@a:26379,b:26379",
        "redis+sentinel://:hunter2@a:26379,/jobs",
        "redis+sentinel://a:port/jobs",
        "redis+sentinel://a/jobs/first",
        "sentinel://a/jobs",
        "redis://:hunter2@a:26379,b:26379/0",
    ],
)
def test_a_bad_sentinel_url_is_told_the_right_form(url):
    with pytest.raises(ConfigError, match=r"write.* redis\+sentinel://") as refusal:
        as_redis_url(url)
    assert "hunter2" not in str(refusal.value)
