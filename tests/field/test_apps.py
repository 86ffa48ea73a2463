"""Unmodified apps, attached by the two commands, at default timings."""

import re
import shutil
import time
from datetime import datetime

import pytest

from field.apps import install
from support.containers import Attached, Container
from support.engine import PrivateEngine, run
from support.waiting import eventually, throughout

pytest_plugins = ["field.apps.alone"]

TARGET_S = 30
QUIET_S = 40
"""Longer than any of these apps' workers could be parked before it is healed."""
SETTLE_S = 15
APPS = {
    # The last is what the connection that fetches sends to Redis. BullMQ replaces the one on which
    # it only waits, so its own is the one that runs the script.
    "superset": ("Superset", "Celery 5.5.2", r'"brpop"'),
    "n8n": ("n8n", "Bull 4.16.4", r'"brpoplpush"'),
    "nestjs": (
        "NestJS",
        "BullMQ 5.79.4",
        r'"eval(sha)?" .*"bull:squares:active".*"bull:squares:limiter"',
    ),
}


class App(Attached):
    def __init__(self, engine, name, folder):
        where = "import site; print(site.getsitepackages()[0])"
        packages = engine.client.containers.run(
            "python:3.11-slim", ["python", "-c", where], remove=True
        )
        places = {"FIELD": str(install.FIELD), "SITE_PACKAGES": packages.decode().strip()}
        shutil.copytree(install.HERE / name, folder, dirs_exist_ok=True)
        if name == "superset":
            shutil.copytree(install.FIELD / "superset-home", folder / "home")
        super().__init__(engine, folder, **places)
        self.name = name

    def start(self):
        said = self.init()
        assert re.findall(r"(?m)^(\w+) +command ", said) == ["worker"]
        self.engine.add_wheels(self.folder / ".stalldog/wheels")
        self("up", "-d")
        self.worker, self.watchdog, self.redis = map(self.one, ("worker", "watchdog", "redis"))
        how = {"network": f"{self.project}_default", "volumes": [f"{install.HERE}:/apps:ro"]}
        user = self.engine.client.containers.run(
            "python:3.11-slim", "sleep 9999", detach=True, **how
        )
        self.callback(user.remove, force=True)
        self._user = Container(user)
        self._use("prepare")

    def _use(self, *arguments):
        return self._user.exec("python", "/apps/client.py", self.name, *arguments)

    def works(self, number):
        assert int(self._use("square", str(number))) == number**2

    def is_well(self, mode):
        status = self.watchdog.status()
        seen = [
            (it["verdict"] in ("idle", "working"), it["replica_mode"]) for it in status["replicas"]
        ]
        return seen == [(True, mode)] and {it["state"] for it in status["dependencies"]} == {"up"}

    def black_hole(self, fetch):
        """Drops the packets of that one connection, inside the Redis container's namespace."""
        watch = ("sh", "-c", "timeout 6 redis-cli monitor; true")
        sender = rf"(?i)\[\d+ ([\d.]+):(\d+)\] {fetch}"
        address, port = eventually(lambda: re.search(sender, self.redis.exec(*watch))).group(1, 2)
        drop = ("nsenter", "--net", "--target", self.redis.state["Pid"], "iptables", "-j", "DROP")
        run(*drop, "-A", "INPUT", "-p", "tcp", "--source", address, "--sport", port)
        began_at = time.time()
        run(*drop, "-A", "OUTPUT", "-p", "tcp", "--destination", address, "--dport", port)
        # Until its last fetch times out, Redis would hand a job to the dead connection.
        blocked = rf"addr={address}:{port} .* flags=b"
        eventually(lambda: not re.search(blocked, self.redis.exec("redis-cli", "client", "list")))
        return began_at


@pytest.fixture
def app(request, engine, tmp_path):
    if not isinstance(engine, PrivateEngine):
        pytest.skip("it needs the private engine, to drop packets inside a container")
    getattr(install, request.param)()
    with App(engine, request.param, tmp_path) as app:
        yield app
        for container in app.containers:
            print(f"----- {container.name}\n{container.log[-8000:]}")


@pytest.mark.usefixtures("alone")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("app", APPS, indirect=True)
def test_it_works_is_left_alone_and_is_healed(app, row):
    title, library, fetch = APPS[app.name]
    cells = row("apps", {"App": f"{title} {install.VERSIONS[app.name]}"})
    cells["Queue"] = library
    app.start()
    app.works(2)
    eventually(lambda: app.is_well("alert-only"), every_s=2)
    app("exec", "watchdog", "watchdog", "policy", "set", "self-exit")
    eventually(lambda: app.is_well("self-exit"), every_s=2)
    started_at, before = app.worker.started_at, len(app.watchdog.story())

    def is_left_alone():
        return app.worker.started_at == started_at

    throughout(QUIET_S, is_left_alone, every_s=1)
    assert app.watchdog.story()[before:] == []
    cells["Idle"] = f"left alone for {QUIET_S} s"

    app.redis.handle.stop()
    throughout(QUIET_S, is_left_alone, every_s=1)
    app.redis.handle.start()
    eventually(lambda: app.is_well("self-exit"), every_s=2)
    app.works(3)
    throughout(SETTLE_S, is_left_alone, every_s=1)
    assert {*app.watchdog.story()[before:]} == {
        "firing dependency_down",
        "resolved dependency_down",
    }
    cells["Redis down"] = f"left alone for {QUIET_S} s"

    fault_at = app.black_hole(fetch)
    app.works(4)
    done_s = time.time() - fault_at
    assert not is_left_alone()
    exit_s = datetime.fromisoformat(app.worker.state["FinishedAt"]).timestamp() - fault_at
    cells["Old process gone after"] = measured(exit_s)
    cells["Next job done after"] = measured(done_s)
    assert "exiting on the watchdog's grant" in app.worker.log
    app.watchdog.logs("RESOLVED replica_stalled")
    assert app.worker.handle.attrs["RestartCount"] == 1
    assert exit_s < TARGET_S


def measured(duration_s):
    return f"{duration_s:.1f} s" + (f" (misses {TARGET_S} s)" if duration_s > TARGET_S else "")
