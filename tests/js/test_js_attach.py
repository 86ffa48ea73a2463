"""What an attached agent finds: however the app is built, wherever its workers run."""

import json
import subprocess

import pytest
import redis

from stalldog.cli.demo.servers import find_redis
from support.javascript import (
    APP,
    MODULES,
    PACKAGE,
    ROOT,
    Lines,
    PlainApp,
    one_of_two_is_replaced,
    plain,
    problems,
    program,
)
from support.net import certificate, get, reserve_port
from support.waiting import eventually

RELEASE = "249644369753736d7dfac63802f78d1bd526d371"


def test_it_finds_an_es_module_and_a_minified_bundle(stack):
    source, bundle = APP.with_name("module.mjs"), stack.folder / "bundle.cjs"
    build = ["build", source, "--target=node", "--format=cjs", "--minify", f"--outfile={bundle}"]
    subprocess.run([program("bun"), *build], check=True, capture_output=True)
    for name, path in {"module": source, "bundle": bundle}.items():
        app = plain(stack, None, name=name, app=path, QUEUES=name)
        assert app.runs_a_job(name)
        eventually(lambda app=app, name=name: app.fetches(name))
        assert app.consumer(name)["jobs_taken"] == 1


def test_it_learns_each_server_from_the_librarys_own_connection(stack):
    public, key = certificate(stack.folder)
    tls_port, cluster_port, path = reserve_port(), reserve_port(), stack.folder / "s"
    common = [find_redis(), "--bind", "127.0.0.1", "--save", ""]
    tls = ["--tls-cert-file", public, "--tls-key-file", key, "--tls-auth-clients", "no"]
    other = stack.start("other", [*common, "--port", 0, "--tls-port", tls_port, *tls])
    local = stack.start("local", [*common, "--port", 0, "--unixsocket", "s"])
    clustered = ["--cluster-enabled", "yes", "--cluster-port", reserve_port()]
    cluster = stack.start("cluster", [*common, "--port", cluster_port, *clustered])
    eventually(lambda: all("eady to accept" in it.log for it in (other, local, cluster)))
    with redis.Redis("127.0.0.1", cluster_port) as client:
        client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    stack.redis.execute_command("ACL SETUSER app on >p@ss ~* &* +@all")
    stack.redis.execute_command("ACL SETUSER default resetkeys ~bull:* ~app:*")
    stack.redis.set("app:bull:prefixed:meta-paused", 1)
    port = stack.redis_server.port
    servers = {"port": port, "tlsPort": tls_port, "clusterPort": cluster_port}
    servers |= {"certificate": str(public), "path": path.name}
    app = plain(stack, None, app=APP.with_name("connections.cjs"), SERVERS=json.dumps(servers))

    def lists():
        return {it["queue"]: it for it in app.health.get("shared", {}).get("wait_lists", [])}

    def states():
        return {name: it["ok"] for name, it in app.health["shared"]["dependencies"].items()}

    eventually(lambda: len(lists()) == 35)
    places = [f"127.0.0.1:{port}/2", "s", f"127.0.0.1:{tls_port}", f"127.0.0.1:{port}/3"]
    assert states() == dict.fromkeys(["redis", *(f"redis@{it}" for it in places)], True)
    assert lists()["prefixed"]["paused"]
    assert app.consumer("clustered")["fetch_silence_s"] is None
    no_signal = "it uses Redis Cluster; the signal needs a single Redis, or Sentinels"
    assert app.consumer("clustered")["no_signal"] == no_signal
    assert app.consumer("tls")["no_signal"] is None
    assert not app.consumer("tls")["limits_every_job"]
    assert app.health["replica"]["listens"]["redis"] == f"127.0.0.1:{port}/0"
    why = f"a parked worker of clustered is not found, since {no_signal}"
    assert problems(app) == {"the fetch signal": why}
    assert app.log.count(why) == 1
    assert "p@ss" not in app.log + get(app.url)[1]

    other.stop()
    eventually(lambda: not states()[f"redis@127.0.0.1:{tls_port}"])
    assert states()["redis"]
    assert f"redis@127.0.0.1:{tls_port}" in app.consumer("tls")["needs"]
    assert f"redis@127.0.0.1:{tls_port}" not in app.consumer("many0")["needs"]


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_the_threads_of_a_process_are_one_replica(stack, runtime):
    lines = Lines(stack)
    app = plain(stack, "bull4", lines.connection, runtime, QUEUES="")
    app.order("thread", "store")
    eventually(app.fetches)
    app.order("thread", "brief")
    app.order("consume", "main")
    eventually(lambda: app.fetches("brief") and app.fetches("main"))
    assert app.health["replica"]["neighbours"] == []
    app.order("terminate", "brief")
    eventually(lambda: not app.consumer("brief"))

    app.add("compute", "main", s=8)  # One thread's block excuses no other, and is waited for.
    eventually(lambda: stack.journal("start"))
    lines.park("blocking")
    assert app.wait() == 75
    assert "(fetch_parked): no reply from queue store" in app.log
    assert stack.journal("end")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    unpack = f"git archive {RELEASE} worker | tar -x -C {folder}"
    subprocess.run(unpack, shell=True, check=True, cwd=ROOT)
    return folder / "worker/js"


@pytest.mark.parametrize(
    ("copy", "runtime", "library", "start_comes"),
    [
        ("today", "node", "bull4", "later"),
        ("released", "node", "bullmq5", "first"),
        ("released", "bun", "bullmq5", "later"),
    ],
)
def test_an_app_with_the_explicit_call_too_is_watched_once_and_by_that(
    stack, released, copy, runtime, library, start_comes
):
    port = reserve_port()
    variables = {"WATCHDOG_HEALTH_PORT": port, "HEALTH_PORT": port, "HEALTH_HOST": "127.0.0.1"}
    variables |= {"REDIS_URL": stack.redis_server.url, "REPLICA_ID": "explicit"}
    queues = "store" if start_comes == "later" else ""
    app = plain(stack, library, runtime=runtime, QUEUES=queues, **variables)
    if queues:
        eventually(app.fetches)
        app.add("until", file="done")
        eventually(lambda: stack.journal("start"))
    package = {"today": PACKAGE, "released": released}[copy]
    app.order("explicit", **{"from": str(package / "src/index.js")}, options={"timeout": "1s"})

    eventually(app.fetches)
    assert app.health["replica"]["id"] == "explicit"
    assert [it["in_flight"] for it in app.health["local"]["consumers"]] == [len(queues) > 0]
    (stack.folder / "done").touch()
    eventually(lambda: app.consumer()["in_flight"] == 0)
    app.add(s=600)
    assert app.wait() == 75
    assert app.log.count("exiting with no watchdog to ask (job_overdue)") == 1


SHARING = """
const [Bull, Redis] = ["bull4", "ioredis"].map(require);
const { port } = JSON.parse(process.env.CONNECTION);
const options = { host: "127.0.0.1", port, maxRetriesPerRequest: null, enableReadyCheck: false };
const clients = {};
const createClient = (type) => (clients[type] ??= new Redis(options));
for (const name of ["store", "other"]) {
  const settings = { drainDelay: 1, guardInterval: 1000 };
  new Bull(name, { createClient, settings }).process(6, () => {});
}
"""


def test_bull_queues_that_take_turns_on_one_client_are_well(stack):
    (script := stack.folder / "sharing.cjs").write_text(SHARING)
    app = plain(stack, None, app=script, NODE_PATH=MODULES, WATCHDOG_START_GRACE="1s")
    eventually(lambda: app.fetches() and app.fetches("other"))
    app.stays_well(7)


def test_drill_41_under_cluster(stack):
    command = [program("node"), APP.with_name("cluster.cjs")]
    one_of_two_is_replaced(stack, lambda it: stack.start("app", command, PlainApp, **it))
