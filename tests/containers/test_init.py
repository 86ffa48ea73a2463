"""On a real engine: the two commands, and drill 42."""

import json
import os

from support.containers import PLAIN_IMAGE, Attached
from support.javascript import in_container
from support.waiting import eventually

PYTHON_WORKER = """
import asyncio, bullmq, from_the_image

async def work(job, token):
    print("did", job.name, from_the_image.WORD)

async def main():
    bullmq.Worker("python", work, {"connection": "redis://redis:6379"})
    await asyncio.Event().wait()

asyncio.run(main())
"""
NODE_WORKER = """
const { Queue, Worker } = require("/clone/tests/node/node_modules/bullmq5");
const options = { connection: { host: "redis" } };
new Worker("node", async (job) => console.log("did", job.name, process.title), options);
require("node:net").createServer().listen(4002, async () => {
  for (const name of ["node", "python"]) await new Queue(name, options).add(process.env.ROUND);
});
"""

REGISTRY = """
import gzip, hashlib, http.server, json

def part(kind, body):
    digest = "sha256:" + hashlib.sha256(body).hexdigest()
    files[digest] = body
    return {"mediaType": DOCKER + kind, "size": len(body), "digest": digest}

DOCKER, files, layer = "application/vnd.docker.", {}, bytes(1024)
MANIFEST = DOCKER + "distribution.manifest.v2+json"
layers = {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]}
settings = {"os": "linux", "config": {"Env": ["PYTHONPATH=/app/own"]}, "rootfs": layers}
manifest = json.dumps({
    "schemaVersion": 2,
    "mediaType": MANIFEST,
    "config": part("container.image.v1+json", json.dumps(settings).encode()),
    "layers": [part("image.rootfs.diff.tar.gzip", gzip.compress(layer))],
}).encode()

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = files.get(self.path.rpartition("/")[2], manifest)
        self.send_response(200)
        self.send_header("Content-Type", MANIFEST)
        self.send_header("Content-Length", len(body))
        self.send_header("Docker-Content-Digest", "sha256:" + hashlib.sha256(body).hexdigest())
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

server = http.server.ThreadingHTTPServer(("", 5000), Handler)
print("serving")
server.serve_forever()
"""
"""A stand-in for a registry, with one empty image."""


def project(image):
    (node, _), mounts = in_container("node")
    return {
        "redis": {"image": "redis:7", "command": ["redis-server", "--protected-mode", "no"]},
        "py-worker": {
            "image": image,
            "command": ["python", "/app/tasks.py"],
            "volumes": ["./app:/app:ro"],
            "depends_on": ["redis"],
        },
        "js-worker": {
            "image": PLAIN_IMAGE,
            "entrypoint": [node, "/app/tasks.cjs"],
            "user": "1234",
            "volumes": ["./app:/app:ro", *mounts],
            "expose": ["4002"],
            "environment": {"NODE_OPTIONS": "--title=${TITLE}", "ROUND": "${ROUND}"},
            "depends_on": ["redis"],
        },
    }


def test_two_commands_attach_the_workers_and_drill_42_they_work_without_us(site, tmp_path):
    (app := tmp_path / "app").mkdir()
    (app / "own").mkdir()
    (app / "own/from_the_image.py").write_text("WORD = 'kept'")
    (app / "tasks.py").write_text(PYTHON_WORKER)
    (app / "tasks.cjs").write_text(NODE_WORKER)
    # As a stock image, it runs as root and has nothing with which Podman could fill the volume.
    base = site.engine.client.containers.run(site.image, "rm -r /stalldog", user="0", detach=True)
    assert base.wait()["StatusCode"] == 0
    image = base.commit(site.project, changes=["ENV PYTHONPATH=/app/own"])
    base.remove()
    site.callback(image.remove, noprune=True)
    (tmp_path / "compose.yaml").write_text(json.dumps({"services": project(site.project)}))
    compose = site.enter_context(Attached(site.engine, tmp_path))

    def both_work_after(round_name, *up):
        (tmp_path / ".env").write_text(f"TITLE=hunter2\nROUND={round_name}\n")
        compose("up", "-d", "--timeout", "0", *up)
        site.containers[:] = compose.containers
        compose.one("py-worker").logs(f"did {round_name} kept")
        compose.one("js-worker").logs(f"did {round_name} hunter2")

    def both_are_watched():
        watchdog = compose.one("watchdog")
        eventually(lambda: watchdog.log.count(" is well") >= 2, every_s=0.3)
        status = watchdog.status()
        seen = {
            (it["service"], it["replica_mode"], it["address"][-4:]) for it in status["replicas"]
        }
        assert seen == {("py-worker", "alert-only", "4002"), ("js-worker", "alert-only", "4102")}
        assert {it["state"] for it in status["dependencies"]} == {"up"}
        return watchdog

    (tmp_path / ".env").write_text("TITLE=hunter2\nROUND=none\n")
    said = compose.init("--image", site.image)
    assert "Could not inspect" not in said
    assert "hunter2" not in said + (tmp_path / "compose.stalldog.yaml").read_text()

    # Nothing of ours has ever run, so the agent's files were never written.
    both_work_after("unwritten", "py-worker", "js-worker")
    assert "the agent is missing" in compose.one("js-worker").log

    if site.engine.program == "podman":  # It fills a volume at the start, and not on creation.
        compose("up", "-d", "watchdog")
    both_work_after("first", "--force-recreate", "py-worker", "js-worker", "watchdog")
    watchdog = both_are_watched()
    assert {mount["Type"] for mount in watchdog.handle.attrs["Mounts"]} == {"volume"}
    assert (
        compose.one("py-worker").handle.attrs["HostConfig"]["RestartPolicy"]["Name"] == "on-failure"
    )

    # The watchdog is removed, and has left files that name a release which is not there.
    elsewhere = 's/releases\\/[0-9a-f]*/releases\\/other/;s/"[0-9a-f]\\{12\\}"/"other"/'
    starters = ("/stalldog/python/sitecustomize.py", "/stalldog/node/attach.cjs")
    watchdog.exec("sed", "-i", elsewhere, *starters)
    assert watchdog.exec("grep", "-l", "other", *starters).split() == list(starters)
    watchdog.handle.remove(force=True)
    both_work_after("alone", "--force-recreate", "py-worker", "js-worker")

    # Docker does not fill a volume twice. The watchdog brings it up to its own release.
    compose("up", "-d", "watchdog")
    compose.one("watchdog").logs("NODE_OPTIONS=")
    compose("restart", "--timeout", "0", "py-worker", "js-worker")
    both_are_watched()


def test_init_runs_from_the_image_on_what_compose_prints(site, tmp_path):
    (tmp_path / ".env").write_text("PASSWORD=hunter2\n")
    worker = {"image": "shop", "command": "rq worker"}
    worker["environment"] = {"REDIS_URL": "redis://:${PASSWORD}@redis.example.com"}
    (tmp_path / "compose.yaml").write_text(json.dumps({"services": {"mail": worker}}))
    compose, engine = site.engine.compose, site.engine
    printed = engine.run(*compose, "config", cwd=tmp_path).stdout

    how = ("--user", f"{os.getuid()}", "--volume", f"{tmp_path}:/project", "--workdir", "/project")
    init = ("watchdog", "init", "-f", "-", "--image", site.image)
    said = engine.run("docker", "run", "--rm", "-i", *how, site.image, *init, input=printed).stdout

    files = ("-f", "compose.yaml", "-f", "compose.stalldog.yaml")
    assert f"docker compose {' '.join(files)} up -d" in said
    assert "hunter2" not in said + (tmp_path / "compose.stalldog.yaml").read_text()
    merged = engine.run(*compose, *files, "config", "--format", "json", cwd=tmp_path).stdout
    services = json.loads(merged)["services"]
    assert services["mail"]["environment"]["PYTHONPATH"] == "/stalldog/python"
    probes = services["watchdog"]["environment"]["WATCHDOG_SERVICES"]
    assert probes == "mail.depends=tcp://redis.example.com:6379"


def test_init_pulls_an_image_to_keep_what_it_sets(site, tmp_path):
    registry = site.run("registry", ["python", "-c", REGISTRY], ports={5000: ("127.0.0.1", None)})
    registry.logs("serving")
    registry.handle.reload()
    image = f"127.0.0.1:{registry.handle.ports['5000/tcp'][0]['HostPort']}/shop"
    images = {"worker": image, "unknown": "127.0.0.1:1/shop"}
    services = {name: {"image": it, "command": "rq worker"} for name, it in images.items()}
    (tmp_path / "compose.yaml").write_text(json.dumps({"services": services}))

    said = site.enter_context(Attached(site.engine, tmp_path)).init("--image", site.image)

    site.engine.client.images.remove(image)
    assert "/stalldog/python:/app/own" in (tmp_path / "compose.stalldog.yaml").read_text()
    assert "- unknown: Could not inspect its image" in said
