"""Drills 19, 20 and 28: the engine fails, and the ways in which it is reached."""

import re
import socket
import tempfile

import pytest

from stalldog.runtimes.docker.engine import Engine, EngineError
from support.containers import BY_DOCKER, PLAIN_IMAGE, Site
from support.engine import ROOT, PrivateEngine
from support.socket_proxy import SocketProxy, mutual_tls
from support.waiting import eventually, throughout


def test_drill_19_over_tls_a_restart_that_fails_half_way_is_finished(stack, site, watch):
    proxy = stack.closing(SocketProxy(site.engine, mutual_tls(stack.folder)))
    container = site.checked("app")

    def botch(method, path):
        if "/restart" in path:
            container.handle.stop(timeout=0)
            return 500, "Cannot restart container: driver failed programming connectivity"

    proxy.intercept = botch
    tls = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": stack.folder}
    watchdog = watch(sees=1, DOCKER_HOST=proxy.host, **tls)
    container.sicken()

    eventually(lambda: stack.inbox.find("resolved", "heal_failed"))
    (alert,) = stack.inbox.find("firing", "heal_failed")
    assert "driver failed programming connectivity" in alert["text"]
    assert container.state["Running"]
    assert watchdog.heal_story == [f"restart {container.name} cured"]
    [(_, logs)] = watchdog.evidence_of_cures
    assert "started" in logs

    # This heal has made every call that there is, so the docs' list can be checked against it.
    documented = re.findall(
        r"^\| `((?:GET|POST) [^?`]+)", (ROOT / "docs/how-to/docker-socket.md").read_text(), re.M
    )
    podmans = {"GET /v4.0.0/libpod/containers/ID/json"}
    assert proxy.endpoints == set(documented) - (
        podmans if site.engine.program == "docker" else set()
    )
    version = site.engine.client.version()["ApiVersion"]
    versioned = [call for call in proxy.calls if not re.search("/version|/libpod/", call)]
    assert all(f" /v{version}/" in call for call in versioned)


def test_drill_20_behind_a_proxy_that_cuts_events_and_denies_restarts(stack, site, watch):
    proxy = stack.closing(SocketProxy(site.engine))
    container = site.checked("app")
    watchdog = watch("--budget", "2", sees=1, DOCKER_HOST=proxy.host)
    proxy.cut()
    eventually(lambda: sum("/events" in call for call in proxy.calls) == 2)

    denied = ("/events", "/logs", "/restart")
    proxy.intercept = lambda _, path: (403, "no") if any(it in path for it in denied) else None
    proxy.cut()
    container.sicken()
    eventually(lambda: stack.inbox.find("firing", "gave_up"))
    (alert,) = stack.inbox.find("firing", "heal_failed")
    assert "not allowed to restart a container (HTTP 403)" in alert["text"]
    assert alert["command"] == f"{site.engine.program} restart {container.name}"
    assert watchdog.heal_story == [f"restart {container.name} refused"] * 2
    eventually(lambda: sum("/events" in call for call in proxy.calls) >= 5)
    assert watchdog.log.count("the stream ended") <= 2  # Once for each loss, and not each try.
    assert watchdog.log.count("not allowed to follow events (HTTP 403)") == 1

    container.handle.restart()
    eventually(lambda: len(stack.inbox.find("resolved", "gave_up")) and not watchdog.status.alerts)

    def about_the_replica():  # A cut may have hit a list too.
        return [it for it in stack.inbox.alerts if it["kind"] != "runtime_unavailable"]

    eventually(lambda: len(about_the_replica()) == 6)


def test_drill_20_the_watchdog_outlives_a_restart_of_the_engine(stack, engine):
    if not isinstance(engine, PrivateEngine):
        pytest.skip("NO DOCKER ENGINE: only a private engine may be restarted")
    own = PrivateEngine(tempfile.mkdtemp(prefix="engine-"))
    stack.callback(own.remove)
    watchdog = stack.watchdog(
        "--docker", "--mode=restart", DOCKER_HOST=own.host, WATCHDOG_REDIS=None
    )
    (alert,) = eventually(lambda: stack.inbox.find("firing", "runtime_unavailable"))
    assert "there is no Docker socket" in alert["text"]

    own.start()
    image = engine.client.images.get(PLAIN_IMAGE).save(named=f"{PLAIN_IMAGE}:latest")
    own.client.images.load(b"".join(image))
    container = Site(own, None).checked("app", restart_policy={"Name": "always"})
    eventually(lambda: watchdog.verdicts == {container.name: "working"})
    own.stop()
    eventually(lambda: len(stack.inbox.find("firing", "runtime_unavailable")) == 2)
    own.start()
    eventually(lambda: len(stack.inbox.find("resolved", "runtime_unavailable")) == 2)
    eventually(lambda: container.state["Health"]["Status"] == "healthy")
    assert watchdog.heals == []

    container.sicken()
    eventually(lambda: watchdog.heal_story == [f"restart {container.name} cured"])


def test_drill_20_each_way_of_not_reaching_the_engine_has_its_own_message(tmp_path, site):
    def problem(path):
        with pytest.raises(EngineError) as raised:
            Engine({"DOCKER_HOST": f"unix://{path}"}).containers()
        return str(raised.value)

    assert "there is no Docker socket" in problem(tmp_path / "missing")
    assert "is a directory" in problem(tmp_path)
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{folder}/dead")
        assert "refuses connections" in problem(f"{folder}/dead")
    unprivileged = site.watchdog("restart", user="10001:10001")
    unprivileged.logs("FIRING runtime_unavailable")
    assert "this user may not open /var/run/docker.sock; add it to group" in unprivileged.log


def test_drill_28_containers_in_the_healed_ones_network_follow_it_or_are_named(stack, site, watch):
    host = site.checked("host")
    guest = site.checked("guest", network_mode=f"container:{host.id}")
    stranger = site.checked("stranger", {}, network_mode=f"container:{host.name}")
    alerting = site.checked("alerting", network_mode=f"container:{host.id}")
    stack.cli("policy", "set", "alert-only", "--service", "alerting")
    before = guest.started_at, stranger.started_at, alerting.started_at
    watch(sees=3)
    host.sicken()

    (alert,) = eventually(lambda: stack.inbox.find("firing", "heal_failed"))
    assert f"run: {site.engine.program} restart {stranger.name}" in alert["text"]
    assert before[0] < host.started_at < guest.started_at
    assert (stranger.started_at, alerting.started_at) == before[1:]
    assert "eth0" in guest.exec("cat", "/proc/net/dev")


def test_it_never_restarts_itself_or_what_swarm_or_kubernetes_manages(site):
    managed = [
        site.checked("task", {**BY_DOCKER, "com.docker.swarm.task.id": "1"}, test="false"),
        site.checked("pod", {**BY_DOCKER, "io.kubernetes.pod.uid": "1"}, test="false"),
    ]
    failing = {"test": "false", "interval": 10**9, "retries": 1}
    watchdog = site.watchdog("restart", labels=BY_DOCKER, healthcheck=failing, hostname="other")
    everyone = [*managed, watchdog]
    before = [it.started_at for it in everyone]

    for why in ("Swarm manages it", "Kubernetes manages it", "the watchdog's own container"):
        watchdog.logs(why)
    throughout(1, lambda: [it.started_at for it in everyone] == before, every_s=0.5)
    assert "heal of" not in watchdog.log
