"""The release's container labels and autoheal's variables, on a stand-in for the engine's API."""

import json
import re
from urllib.parse import parse_qs, urlsplit

from release.compare import table
from release.polling import eventually
from support.net import HttpStub, Inbox
from support.standins import StubReplica


class StubEngine(HttpStub):
    """Running containers by name, with their labels. Those that are `sick` fail their check."""

    def __init__(self, labels, sick=()):
        self.labels, self.sick, self.restarts = labels, set(sick), {}
        self.ids = {f"{n + 1:02x}" * 32: name for n, name in enumerate(labels)}
        super().__init__(self._respond)
        self.host = f"tcp://127.0.0.1:{self.port}"

    def _respond(self, request):
        url = urlsplit(request.path)
        match re.sub(r"^/v[\d.]+/", "/", url.path).split("/")[1:]:
            case ["version"]:
                body = {"ApiVersion": "1.41"}
            case ["containers", "json"]:
                body = [self._listed(id, name) for id, name in self.ids.items()]
            case ["containers", id, "json"]:
                body = self._inspected(id, self.ids[id])
            case ["containers", id, "restart"]:
                self.restarts[self.ids[id]] = int(parse_qs(url.query)["t"][0])
                self.sick.discard(self.ids[id])
                return request.reply(204)
            case _:
                return request.reply(403)
        return request.reply(200, json.dumps(body).encode(), Content_Type="application/json")

    def _listed(self, id, name):
        return {"Id": id, "Names": [f"/{name}"], "State": "running", "Labels": self.labels[name]}

    def _inspected(self, id, name):
        health = {"Status": "healthy", "FailingStreak": 0}
        if name in self.sick:
            health = {"Status": "unhealthy", "FailingStreak": 3}
        started = f"2026-01-0{2 if name in self.restarts else 1}T00:00:00Z"
        check = {"Test": ["CMD", "true"], "Interval": 10**8, "Timeout": 10**8, "Retries": 3}
        return {
            "Id": id,
            "Name": f"/{name}",
            "Config": {"Tty": False, "Labels": self.labels[name], "Healthcheck": check},
            "State": {"Status": "running", "Running": True, "StartedAt": started, "Health": health},
            "HostConfig": {"NetworkMode": "host", "RestartPolicy": {"Name": "always"}},
        }


def replicas(stack, version):
    status = json.loads(version.run(stack, "watchdog", "status", "--json"))
    return {it["replica"]: it for it in status["replicas"]}, status


def test_the_watchdogs_labels_have_their_effect(stack, release, today):
    worker = stack.closing(StubReplica("worker"))
    ours = {"com.docker.compose.project": "shop", "watchdog.port": str(worker.port)}
    ours |= {"watchdog.enable": "true"}
    needs = f"container:db,tcp://127.0.0.1:{worker.port}"
    labels = {
        "worker": ours | {"watchdog.mode": "self-exit"},
        "api": ours | {"watchdog.signal": "docker", "watchdog.depends": needs},
        "db": ours | {"watchdog.enable": "false"},
        "elsewhere": ours | {"com.docker.compose.project": "other"},
    }
    documented = {it.partition("=")[0] for it in table(release.page("docker.md"), "Label")}
    assert documented < {name for it in labels.values() for name in it}
    engine = stack.closing(StubEngine(labels))

    watchdog = today.watchdog(stack, "--docker", "--project", "shop", DOCKER_HOST=engine.host)

    watchdog.wait_for("replica_verdict", 2, verdict="working")
    watchdog.wait_for("dependency_up", dependency=f"tcp://127.0.0.1:{worker.port}")
    watchdog.wait_for("dependency_up", dependency="container:db")
    found, _ = replicas(stack, today)
    modes = {name: it["mode"] for name, it in found.items()}
    assert modes == {"worker": "self-exit", "api": "alert-only"}
    assert found["worker"]["reason"] == "taking_jobs"
    assert found["api"]["reason"] == "docker_check"


def test_autoheals_labels_and_variables_have_their_effect(stack, release, today):
    labels = {
        "sick": {"heal-me": "true"},
        "slow": {"heal-me": "true", "autoheal.stop.timeout": "23"},
        "monitored": {"autoheal.monitor.enable": "true"},
        "deunhealth": {"deunhealth.restart.on.unhealthy": "True"},
        "guarded": {"autoheal.action": "restart"},
        "notified": {"autoheal.action": "notify"},
        "kept": {"heal-me": "true", "autoheal.restart.enable": "false"},
        "opted-out": {"heal-me": "true", "autoheal": "false"},
        "unlabelled": {},
    }
    page = release.page("autoheal.md")
    assert set(table(page, "Label")) < {name for it in labels.values() for name in it}
    engine = stack.closing(StubEngine(labels, sick=["sick", "slow"]))
    hook, apprise = stack.closing(Inbox()), stack.closing(Inbox())
    script = stack.folder / "after.sh"
    script.write_text('#!/bin/sh\necho "$@" >>after.log\n')
    script.chmod(0o755)
    variables = {
        "AUTOHEAL_CONTAINER_LABEL": "heal-me",
        "AUTOHEAL_INTERVAL": "1",
        "AUTOHEAL_START_PERIOD": "0",
        "AUTOHEAL_DEFAULT_STOP_TIMEOUT": "17",
        "AUTOHEAL_ONLY_MONITOR_RUNNING": "true",
        "DOCKER_SOCK": engine.host,
        "CURL_TIMEOUT": "30",
        "WEBHOOK_URL": hook.url,
        "WEBHOOK_JSON_KEY": "words",
        "APPRISE_URL": apprise.url,
        "POST_RESTART_SCRIPT": script,
    }
    assert list(variables) == table(page, "Variable")

    watchdog = today.watchdog(stack, WATCHDOG_INTERVAL=None, **variables)

    eventually(lambda: len(engine.restarts) == 2 or not watchdog.alive)
    assert engine.restarts == {"sick": 17, "slow": 23}
    eventually(lambda: hook.alerts and apprise.alerts)
    assert list(hook.alerts[0]) == ["words"]
    assert sorted(apprise.alerts[0]) == ["body", "title"]
    after = stack.folder / "after.log"
    eventually(lambda: after.exists() and "/sick 010101010101 running 17\n" in after.read_text())
    found, status = replicas(stack, today)
    assert status["interval_s"] == 1
    assert set(labels) - set(found) == {"opted-out", "unlabelled"}
    assert {name for name, it in found.items() if it["cannot_restart"]} == {"notified", "kept"}
