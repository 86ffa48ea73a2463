"""The package as a user gets it: installed, typed, and doing what its page says."""

import json
import re
import shutil
import signal
import subprocess

import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stalldog_agent.helper.metrics import render
from support.docs import section
from support.javascript import APP, MODULES, PACKAGE, ROOT, program, replica
from support.net import get, reserve_port
from support.waiting import eventually

PAGE = section("how-to/call-the-agent-from-code.md", "Node and Bun")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_unit_tests_pass():
    run("node", APP.with_name("units.test.mjs"))


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_every_case_that_python_is_held_to_passes(runtime):
    tables = sorted((ROOT / "tests/cases").iterdir())
    cases = [
        f"{table.stem}: {case['name']}"
        for table in tables
        for case in json.loads(table.read_text())["cases"]
    ]
    assert run(program(runtime), APP.with_name("cases.mjs")).splitlines() == cases


def test_the_pages_example_installs_has_the_right_types_and_runs(stack, tmp_path):
    clone, app = tmp_path / "clone", tmp_path / "app"
    for folder in ("worker/js", "worker/agent/stalldog_agent/lua"):
        shutil.copytree(ROOT / folder, clone / folder)
    app.mkdir()
    (app / "package.json").write_text("{}")
    commands = re.search(r"```sh\n(.*?)```", PAGE, re.S)[1].replace("CLONE", str(clone))
    quiet = {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    run("sh", "-ec", commands, cwd=app, env=stack.environment(**quiet))
    shutil.rmtree(clone)
    for name, source in {"bullmq": "bullmq5", "pg": "pg", "@types": "@types"}.items():
        (app / "node_modules" / name).symlink_to(MODULES / source)
    (app / "worker.mjs").write_text(re.search(r"```js\n(.*?)```", PAGE, re.S)[1])

    project = {
        "extends": str(PACKAGE / "tsconfig.json"),
        "include": ["worker.mjs", *(str(PACKAGE / it) for it in ("src", "*.js", "*.cjs"))],
    }
    (app / "tsconfig.json").write_text(json.dumps(project))
    run(MODULES / ".bin/tsc", "--project", app)

    with psycopg.connect(stack.database_url, autocommit=True) as database:
        database.execute("CREATE TABLE edits (text text); CREATE TABLE inbox (id int, text text)")
        for runtime in ("node", "bun"):
            command = [program(runtime), app / "worker.mjs"]
            worker = stack.worker(runtime, command=command, DATABASE_URL=stack.database_url)
            database.execute("INSERT INTO inbox VALUES (1, 'a letter')")
            stack.enqueue_edits(3)
            stack.all_edits_arrive()
            eventually(lambda it=worker: "a letter" in it.log)
            assert [worker.consumer(name)["jobs_taken"] for name in ("store", "inbox")] == [3, 1]
            worker.signal(signal.SIGINT)
            assert worker.wait() == 0
            assert stack.redis.zcard("stalldog:v1:leases") == 0


def test_it_speaks_the_contract_and_pythons_metrics_with_tls_and_a_password(stack):
    stack.enqueue("wait", {"s": 600})
    stack.enqueue("wait")
    stack.redis.execute_command("ACL SETUSER monitor on >p@ss ~* +@all")
    port, certificate, key = reserve_port(), stack.folder / "cert.pem", stack.folder / "key.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    run(*request.split(), *names)
    tls = {"auth-clients": "no", "cert-file": certificate, "key-file": key, "port": port}
    for name, value in tls.items():
        stack.redis.config_set(f"tls-{name}", str(value))
    urls = {
        "REDIS_URL": f"rediss://monitor:p%40ss@127.0.0.1:{port}/0",
        "NODE_EXTRA_CA_CERTS": certificate,
    }
    worker = replica(stack, CONCURRENCY=1, FIRST_QUEUE_URL=stack.redis_server.url, **urls)
    eventually(lambda: [it["waiting"] for it in worker.health["shared"]["wait_lists"]] == [1])
    eventually(lambda: worker.consumer()["in_flight"] == 1)
    assert "monitor" in {client["user"] for client in stack.redis.client_list()}

    def series(text):
        samples = [it for family in text_string_to_metric_families(text) for it in family.samples]
        return {(it.name, *sorted(it.labels.items())) for it in samples}

    pythons = render(worker.health)
    assert series(get(worker.url.replace("health", "metrics"))[1]) == series(pythons)


MISUSE = """
import Bull from "bull4";
import { Worker } from "bullmq5";
import { ConfigError, start } from "../../worker/js/src/index.js";
async function refused(action) {
  try {
    await action();
  } catch (error) {
    if (error instanceof ConfigError) console.log(error.message);
  }
}
await refused(() => start({ port: process.env.TAKEN }));
await refused(() => start({ dependencies: { postgres: true } }));
const dog = await start();
const connection = { url: process.env.REDIS_URL };
const worker = new Worker("q", async () => {}, { connection, autorun: false });
await refused(() => start());
await refused(() => dog.watch({}));
await refused(() => dog.watch(worker, { timeOut: 5 }));
await refused(() => dog.watch(worker, { timeout: "soon" }));
await refused(() => dog.watch(worker, { needs: ["mysql"] }));
await refused(() => dog.loop("poll"));
worker.waitForJob = undefined;
dog.watch(worker, { timeout: "1m" });
const queue = new Bull("endless", process.env.REDIS_URL, { settings: { drainDelay: 0 } });
dog.watch(queue, { timeout: "1m" });
console.log(JSON.stringify((await dog.health()).local.consumers));
await worker.waitUntilReady(); // BullMQ can crash if it is closed while it connects.
await worker.close();
await queue.close();
"""


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_misuse_gets_one_line_and_a_missing_hook_means_no_signal(stack, runtime):
    variables = {"HEALTH_PORT": reserve_port(), "TAKEN": stack.inbox.port}
    environment = stack.environment(REDIS_URL=stack.redis_server.url, **variables)
    flags = ["--input-type=module"] if runtime == "node" else []
    # It also ends by itself: the package keeps no process alive.
    said = run(program(runtime), *flags, "-e", MISUSE, cwd=APP.parent, env=environment, timeout=60)
    *lines, consumers = said.splitlines()
    beginnings = [
        f"port: cannot listen on {stack.inbox.port}",
        "dependencies: postgres needs a function",
        "call start() once",
        "watch() takes a BullMQ Worker",
        "no option is named timeOut",
        "timeout: cannot use 'soon'",
        "needs: cannot use 'mysql'",
        "every: cannot use",
    ]
    assert [line[: len(it)] for line, it in zip(lines, beginnings, strict=True)] == beginnings
    consumers = json.loads(consumers)
    assert [it["fetch_silence_s"] for it in consumers] == [None, None]
    assert [it["no_signal"] for it in consumers] == [
        "BullMQ 5.79.4 lacks waitForJob; "
        "the signal needs BullMQ 3 or later, up to the newest in docs/tested.md",
        "its drainDelay is 0; the signal needs one above 0",
    ]
    assert [it["limits_every_job"] for it in consumers] == [False, True]
