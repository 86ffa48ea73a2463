"""What is read from a container's description and labels, for the cases that need no engine."""

import socket
import tempfile

import pytest

from stalldog.autoheal import translate
from stalldog.config import load as load_over
from stalldog.config.docker import LabelSettings
from stalldog.runtimes.docker import engine
from stalldog.runtimes.docker.containers import EngineSnapshot, host_address, read_container
from stalldog.runtimes.docker.neighbours import Neighbours
from stalldog_agent.values import ConfigError, Mode


def load(flags, variables):
    return load_over(flags, variables, **translate(variables))


def read(details, settings=None, **engine):
    key = details["Id"]
    watched, inspected = {key: settings or LabelSettings()}, {key: (details, 0)}
    return read_container(
        key, EngineSnapshot(watched=watched, inspected=inspected, **engine), None, 0
    )


def replica(settings=None, *, state=None, ports=None, host="127.0.0.1", own_id=None, **config):
    details = {
        "Id": "c" * 64,
        "Name": "/app",
        "Config": config,
        "HostConfig": {},
        "State": {"Running": True, "StartedAt": "2026-07-14T09:12:03.123456789Z", **(state or {})},
        "NetworkSettings": {
            "Ports": ports,
            "Networks": {"a": {"IPAddress": "192.0.2.1"}, "shared": {"IPAddress": "192.0.2.2"}},
        },
    }
    return read(details, settings, own_id=own_id, own_networks={"shared"}, host_address=host)


@pytest.mark.parametrize("health", [{}, None, {"Status": "", "FailingStreak": 0, "Log": None}])
def test_podmans_empty_health_is_no_verdict(health):
    assert replica(state={"Health": health}).misconfigured is None
    judged = replica(LabelSettings(by_docker=True), state={"Health": health})
    assert judged.check is None
    assert "has none" in judged.misconfigured


def test_a_replica_is_reached_on_a_shared_network_or_else_by_its_published_port():
    ports = {"4002/tcp": [{"HostIp": "0.0.0.0", "HostPort": "32768"}]}
    urls = [
        replica(ports=ports, own_id="w").endpoint.url,
        replica(ports=ports).endpoint.url,
        replica(ports=ports, host="engine.example").endpoint.url,
    ]
    hosts = ["192.0.2.2:4002", "127.0.0.1:32768", "engine.example:32768"]
    assert urls == [f"http://{host}/health" for host in hosts]


@pytest.mark.parametrize(
    ("label_s", "own_s", "grace_s"), [(7, 150, 7), (None, 150, 150), (None, None, 3), (0, 150, 0)]
)
def test_the_stop_grace_is_the_labels_then_the_containers_then_the_default(label_s, own_s, grace_s):
    assert (
        replica(LabelSettings(stop_s=label_s, default_stop_s=3), StopTimeout=own_s).stop_grace_s
        == grace_s
    )


def test_a_rootless_socket_is_found_where_there_is_no_other(monkeypatch, tmp_path):
    monkeypatch.setattr(engine, "_DEFAULT_SOCKET", str(tmp_path / "missing"))
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as rootless:
        rootless.bind(f"{folder}/docker.sock")
        assert engine.Engine({"XDG_RUNTIME_DIR": folder}).host == f"unix://{folder}/docker.sock"


@pytest.mark.parametrize(
    ("scope", "labels", "outcome"),
    [
        ("autoheal", {}, None),
        ("autoheal", {"autoheal": "True"}, "restart"),
        ("autoheal", {"autoheal.monitor.enable": "TRUE"}, "restart"),
        ("autoheal", {"deunhealth.restart.on.unhealthy": "true"}, "restart"),
        ("autoheal", {"autoheal.action": "Restart"}, "restart"),
        ("autoheal", {"autoheal": "maybe"}, "reported"),
        ("autoheal", {"autoheal": "true", "autoheal.stop.timeout": "long"}, "reported"),
        ("autoheal", {"autoheal": "true", "autoheal.restart.enable": "False"}, "alert"),
        ("autoheal", {"autoheal": "true", "autoheal.action": "stop"}, "alert"),
        ("autoheal", {"autoheal": "true", "autoheal.action": "none"}, None),
        ("autoheal", {"autoheal": "true", "watchdog.enable": "false"}, None),
        ("mine", {"autoheal": "true"}, None),
        ("mine", {"mine": "true"}, "restart"),
        ("all", {}, "restart"),
        ("all", {"autoheal": "fAlSe"}, None),
        ("all", {"autoheal": "flase"}, "reported"),
        ("all", {"autoheal.monitor.enable": "false"}, None),
        ("all", {"deunhealth.restart.on.unhealthy": "false"}, None),
    ],
)
def test_the_healers_labels(scope, labels, outcome):
    settings = load({}, {"AUTOHEAL_CONTAINER_LABEL": scope}).docker_options.read_labels(labels)
    if settings:
        assert settings.by_docker
        settings = "reported" if settings.problem else "alert" if settings.no_restart else "restart"
    assert settings == outcome


def test_autoheals_variables_are_defaults_that_our_own_settings_override():
    config = load({}, {"AUTOHEAL_INTERVAL": "30", "DOCKER_SOCK": "tcps://engine.example:2376"})
    assert (config.docker, config.project, config.mode) == (True, "*", Mode.RESTART)
    assert config.docker_options.host == "tcp://engine.example:2376"
    assert config.docker_options.tls_files[0] == "/certs/ca.pem"
    assert config.timings.interval_s == 30
    assert load({"mode": "A"}, {"AUTOHEAL_INTERVAL": "30"}).mode is Mode.ALERT_ONLY
    with pytest.raises(ConfigError, match="AUTOHEAL_START_PERIOD: cannot use 'soon'"):
        load({}, {"AUTOHEAL_START_PERIOD": "soon"})


@pytest.mark.parametrize("flags", [{}, {"spawn": "true"}])
@pytest.mark.parametrize(
    "name", ["WEBHOOK_URL", "APPRISE_URL", "DOCKER_SOCK", "POST_RESTART_SCRIPT", "CURL_TIMEOUT"]
)
def test_a_variable_that_anybody_may_own_does_not_turn_restarts_on(flags, name):
    config = load(flags, {name: "5"})
    assert (config.text_hooks, config.docker, config.mode) == ((), False, Mode.ALERT_ONLY)
    config = load(flags, {name: "5", "AUTOHEAL_INTERVAL": "5"})
    assert (config.docker, config.project, config.mode) == (True, "*", Mode.RESTART)


def test_dependencies_can_be_declared_for_all_and_for_one_service():
    config = load(
        {"services": ["mail.depends=http://me:secret@smtp.example/up?key=1, container:db"]},
        {"WATCHDOG_DEPENDS": "TCP://search.example:9200", "WATCHDOG_DOCKER": "1"},
    )
    assert config.limits.of("other").depends_on == ("tcp://search.example:9200",)
    own = ("http://smtp.example/up", "container:db")
    assert config.limits.of("mail").depends_on == ("tcp://search.example:9200", *own)
    with pytest.raises(ConfigError, match="write tcp://host:port"):
        load({"depends": ["tcp://search.example"]}, {})


def test_a_container_on_the_hosts_network_is_not_taken_for_what_else_listens_there():
    details = {"Id": "c", "Name": "/app", "Config": {}, "State": {"Running": True}}
    details["HostConfig"] = {"NetworkMode": "host"}
    on_the_host = read(details)
    assert on_the_host.endpoint.address == "127.0.0.1"
    assert "127.0.0.1" not in on_the_host.host_names
    assert "192.0.2.1" in replica().host_names


@pytest.mark.parametrize(
    ("exit_code", "stopped_by_hand", "holds"),
    [(0, None, False), (0, "docker", True), (0, "podman", True), (1, None, True)],
)
def test_a_hinted_container_that_ran_to_its_end_holds_nothing(exit_code, stopped_by_hand, holds):
    listed = {
        "app": {"Id": "app", "Labels": {"com.docker.compose.depends_on": "job:service_started"}},
        "job": {"Id": "job", "Names": ["/job"]},
    }
    snapshot = EngineSnapshot(project="project", listed=listed, watched={"app": LabelSettings()})
    neighbours = Neighbours(())
    for state in ({"Running": True}, {"Status": "exited", "ExitCode": exit_code}):
        state["StoppedByUser"] = stopped_by_hand == "podman"
        snapshot.inspected["job"] = {"Id": "job", "State": state, "HostConfig": {}}, 0
        readings = neighbours.read(snapshot, ["job"] * (stopped_by_hand == "docker"))
    assert [it.error for it in readings.values()] == ["it is exited"] * holds


def on(**networks):
    return {"NetworkSettings": {"Networks": networks}}


@pytest.mark.parametrize(
    ("own", "dialled", "address"),
    [
        (None, None, "127.0.0.1"),
        (None, "engine.example", "engine.example"),
        (None, "192.0.2.9", "192.0.2.1"),
        (on(host={"Gateway": ""}), "192.0.2.9", "127.0.0.1"),
        (on(app={"Gateway": "198.51.100.1"}), None, "198.51.100.1"),
        (
            on(a_closed_one={"Gateway": ""}, app={"Gateway": "198.51.100.1"}),
            "proxy",
            "198.51.100.1",
        ),
    ],
)
def test_the_host_is_not_taken_for_a_socket_proxy_or_the_watchdogs_container(own, dialled, address):
    listed = {"proxy": on(bridge={"IPAddress": "192.0.2.9", "Gateway": "192.0.2.1"})}
    details = {"Id": "c", "Name": "/app", "Config": {}, "State": {"Running": True}}
    details["HostConfig"] = {"NetworkMode": "host"}
    found = read(details, host_address=host_address(own, listed, dialled))
    assert found.endpoint.address == address


def test_a_swarm_task_is_to_be_stopped_and_not_restarted():
    task = replica(Labels={"com.docker.swarm.task.id": "t"})
    assert (task.manager, task.restart_command) == ("Swarm", "docker stop app")
    assert (replica().manager, replica().restart_command) == (None, "docker restart app")
