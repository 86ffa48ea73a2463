"""Bull and BullMQ at many versions, on each runtime, and under what apps put around them."""

import fcntl
import json
import signal
import subprocess

import pytest

from support.brokers import Sentinel
from support.database import execute
from support.javascript import (
    MODULES,
    PLAIN_APP,
    ROOT,
    SETTLE,
    Lines,
    PlainApp,
    fleet,
    lead_through_life,
    one_of_two_is_replaced,
    plain,
    program,
    replica,
)
from support.net import get
from support.waiting import eventually

TOOLS = ROOT / ".tools/field"
NEST_APP = PLAIN_APP.with_name("nest.cjs")
BULL = ["4.0.0", "4.2.1", "4.6.2", "4.8.5", "4.10.4", "4.12.9", "4.16.4"]
BULLMQ = ["3.0.0", "3.10.4", "3.16.2", "4.0.0", "4.18.3", "5.0.0", "5.12.15", "5.34.10"]
BULLMQ += ["5.40.5", "5.51.1", "5.76.11", "5.81.6", "6.3.16", "6.9.0"]
OLD_BULLMQ = ["5.1.12", "5.34.10", "5.41.9", "5.48.1", "5.49.2", "5.51.1"]
"""On either side of each thing that holding or rescue needs."""
PARKS_ITSELF = "6.0.11"
"""With or without the agent, it never fetches again after an outage."""
NEST = {"@nestjs/common": "11.1.6", "@nestjs/core": "11.1.6", "rxjs": "7.8.2"}
NEST |= {"@nestjs/bull": "11.0.4", "@nestjs/bullmq": "11.0.4", "reflect-metadata": "0.2.2"}
PM2 = "7.0.4"
NAMES = {"bull": "Bull", "bullmq": "BullMQ"}


def once(folder, wanted, *command):
    """Runs the command that fills the folder, unless it has done so for the same wishes."""
    TOOLS.mkdir(parents=True, exist_ok=True)
    with (TOOLS / f"{folder.name}.lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.seek(0)
        if lock.read() != wanted or not folder.exists():
            subprocess.run(list(map(str, command)), check=True)
            lock.truncate(0)
            lock.write(wanted)


@pytest.fixture(scope="session")
def modules():
    every = {"bull": [*BULL, "4.16.5"], "bullmq": [*BULLMQ, *OLD_BULLMQ, PARKS_ITSELF]}
    words = [f"{name}-{it}@npm:{name}@{it}" for name in every for it in sorted({*every[name]})]
    plainly = {**NEST, "bull": "4.16.5", "bullmq": "5.79.4", "ioredis": "5.10.1", "pm2": PM2}
    words += [f"{name}@{version}" for name, version in plainly.items()]
    folder = TOOLS / "node-versions"
    quiet = ["--no-audit", "--no-fund", "--ignore-scripts", "--loglevel", "error"]
    once(folder, " ".join(words), "npm", "install", "--prefix", folder, *quiet, *words)
    return folder / "node_modules"


def runtime_of(name):
    """The machine's own Node, Bun, or that major version of Node from conda-forge."""
    if not name.isdigit():
        return name
    folder = TOOLS / f"node-{name}"
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
    once(folder, name, *create, "--prefix", folder, f"nodejs={name}")
    return folder / "bin/node"


def begin(row, library, version, runtime, checked=None, broker="Redis"):
    said = subprocess.check_output([program(runtime), "--version"], text=True)
    runs_on = f"Bun {said.strip()}" if runtime == "bun" else f"Node {said[1:].split('.')[0]}"
    cells = {"Library": library, "Version": version, "Runs on": runs_on, "Broker": broker}
    return row("javascript", cells | ({"Checked": checked} if checked else {}))


def fetch_connection(library, version):
    """From version 5 on, BullMQ replaces a dead blocking connection by itself."""
    return "main" if library == "bullmq" and version >= "5" else "blocking"


LIFE = "idle, busy, paused, outage, parked"


@pytest.mark.parametrize(
    ("library", "version", "runtime"),
    [
        *(("bull", it, "node") for it in BULL),
        *(("bullmq", it, "node") for it in BULLMQ),
        ("bull", "4.16.5", "bun"),
        ("bullmq", "5.81.6", "bun"),
        ("bull", "4.16.5", "16"),
        ("bullmq", "4.18.3", "18"),
        ("bull", "4.16.4", "24"),
        ("bullmq", "6.9.0", "26"),
    ],
)
def test_node_life(stack, row, modules, library, version, runtime):
    runtime, lines = runtime_of(runtime), Lines(stack)
    begin(row, NAMES[library], version, runtime, LIFE)
    path = modules / f"{library}-{version}"
    app = plain(stack, path, lines.connection, runtime, WATCHDOG_SETTLE=SETTLE)
    lead_through_life(stack, app, lines, fetch_connection(library, version))
    assert stack.redis.keys("stalldog*") == []


def test_node_a_version_that_an_outage_parks_is_healed_after_it(stack, row, modules):
    cells = begin(row, "BullMQ", PARKS_ITSELF, "node")
    cells["Checked"] = "an outage parks it, and it exits afterwards"
    app = plain(stack, modules / f"bullmq-{PARKS_ITSELF}", Lines(stack).connection)
    assert app.runs_a_job()
    eventually(app.fetches)
    eventually(lambda: app.health["shared"]["ok"])  # It is false until each first probe has ended.
    stack.redis_server.stop()
    eventually(lambda: not app.health["shared"]["ok"])
    app.stays_well()
    stack.redis_server.start()
    job = app.add()
    assert app.wait() == 75
    assert "(fetch_parked)" in app.log
    assert stack.state(job) == "wait"


@pytest.mark.parametrize(
    ("library", "version"), [("bull", "4.16.5"), ("bullmq", "3.10.4"), ("bullmq", "6.9.0")]
)
def test_node_sentinel(stack, row, modules, library, version):
    begin(row, NAMES[library], version, "node", LIFE, "Sentinel, with a failover")
    broker = Sentinel(stack)
    lines = Lines(stack, broker.proxy.port)
    ports = map(int, broker.variables["SENTINELS"].split())
    direct = {"name": "main", "password": "secret", "sentinelPassword": "sentinel"}
    direct["sentinels"] = [{"host": "127.0.0.1", "port": port} for port in ports]
    # The next master is reached through `lines`, where its connections can be killed.
    through = direct | {"natMap": {f"127.0.0.1:{broker.proxy.port}": lines.connection}}
    variables = {"PRODUCER": json.dumps(direct), "WATCHDOG_SETTLE": SETTLE}
    app = plain(stack, modules / f"{library}-{version}", through, **variables)
    outage = {"go_down": broker.go_down, "come_back": broker.come_back}
    lead_through_life(stack, app, lines, fetch_connection(library, version), **outage)


@pytest.mark.parametrize(("library", "version"), [("bull", "4.16.5"), ("bullmq", "5.79.4")])
def test_node_nestjs(stack, row, modules, library, version):
    begin(row, f"{NAMES[library]} through NestJS 11", version, "node", "idle, busy, parked")
    lines, path = Lines(stack), modules / library
    app = plain(stack, None, lines.connection, app=NEST_APP, NODE_PATH=modules, KIND=library)
    producer = plain(stack, path, name="producer", QUEUES="")
    assert producer.runs_a_job()
    producer.add("until", file="done")
    eventually(lambda: app.fetches() and app.consumer()["in_flight"])
    app.stays_well()

    lines.park(fetch_connection(library, version))
    eventually(lambda: app.health["replica"]["phase"] == "draining")
    (stack.folder / "done").touch()
    assert app.wait() == 75
    assert app.log.index("has run until") < app.log.index("shuts down")


@pytest.mark.parametrize(
    ("manager", "runtime"),
    [("pm2 fork", "node"), ("pm2 cluster", "node"), ("cluster", "18"), ("cluster", "bun")],
)
def test_node_drill_41(stack, row, modules, manager, runtime):
    runtime = runtime_of(runtime)
    begin(row, f"Bull under {manager}", "4.16.5", runtime, "one of two workers parked")
    web = {"name": "web", "script": str(PLAIN_APP), "env": {"QUEUES": ""}}
    workers = {"name": "worker", "script": str(PLAIN_APP), "env": {"APP_PORT": ""}, "instances": 2}
    apps = [it | {"exec_mode": manager.removeprefix("pm2 ")} for it in (web, workers)]
    (stack.folder / "apps.json").write_text(json.dumps({"apps": apps}))
    (stack.folder / "pm2").mkdir()
    (stack.folder / "pm2/touch").touch()  # Or its first run asks the maker's server for news.
    pm2 = {"PM2_DISABLE_VERSION_CHECK": "true", "PM2_DISCRETE_MODE": "true"}
    words = [modules / "pm2/bin/pm2-runtime", "apps.json"]
    words = [PLAIN_APP.with_name("cluster.cjs")] if manager == "cluster" else words

    def start(variables):
        variables |= pm2 | {"PM2_HOME": stack.folder / "pm2"}
        return stack.start("app", [program(runtime), *words], PlainApp, **variables)

    one_of_two_is_replaced(stack, start, runtime)


def test_node_too_old(stack, row):
    runtime = runtime_of("14")
    begin(row, "Bull", "4.16.5", runtime, "not watched, says so, and works on")
    app = plain(stack, MODULES / "bull4", runtime=runtime, QUEUES="store other")
    assert app.runs_a_job()
    (line,) = eventually(lambda: app.log).splitlines()
    assert "no worker is watched: that needs Node 16.9 or later" in line
    assert get(app.url)[0] is None
    assert app.stop() == -signal.SIGTERM


def entry(modules, version):
    return modules / f"bullmq-{version}/dist/cjs/index.js"


@pytest.mark.parametrize("version", OLD_BULLMQ)
def test_node_explicit_an_outage_costs_no_attempt(stack, row, modules, version):
    begin(row, "BullMQ", version, "node", "explicit: a database outage costs no attempt")
    execute(stack, "CREATE TABLE edits (revision int UNIQUE)")
    variables = {"LIBRARY": entry(modules, version), "DATABASE_URL": stack.database_url}
    worker = replica(stack, NOTE_ERRORS=1, **variables)
    jobs = stack.enqueue_edits(3, work_s=2)
    eventually(lambda: len(stack.journal("start")) == 3)
    stack.postgres_server.stop()
    eventually(lambda: worker.log.count("no attempt is used") == 3)
    stack.postgres_server.start()
    eventually(lambda: {stack.state(job) for job in jobs} == {"completed"})
    assert {stack.job(job)["atm"] for job in jobs} == {"1"}
    assert not stack.journal("error")


@pytest.mark.parametrize("version", OLD_BULLMQ)
def test_node_explicit_a_job_that_kills_its_process_comes_to_an_end(stack, row, modules, version):
    begin(row, "BullMQ", version, "node", "explicit: a job that kills its process runs twice")
    variables = {"LIBRARY": entry(modules, version), "STALLED_INTERVAL": 200}
    watchdog = fleet(stack, "alert-only", replicas=1, **variables)
    rescues = "too old for rescue" not in watchdog.log
    assert rescues == (int(version.split(".")[1]) >= 49)
    job = stack.enqueue("kill")

    def has_failed():
        starts = len(stack.journal("start"))
        if not rescues and watchdog.log.count("ended with exit code") == starts > 0:
            stack.redis.delete(f"bull:store:{job}:lock")  # As time would.
        return stack.state(job) == "failed"

    eventually(has_failed)
    assert len(stack.journal("start")) == 2
