"""What deploy/ ships, checked without a cluster. tests/field runs it on real ones."""

import re

import kubernetes_validate
import pytest
import yaml

from stalldog import config
from stalldog_agent.local_fault import Timings
from stalldog_agent.settings import Settings
from stalldog_agent.values import as_duration
from support.engine import ROOT

KUBERNETES, SWARM = ROOT / "deploy/kubernetes", ROOT / "deploy/swarm"
SECRET = {"redis-url": "redis://redis", "postgres-url": "postgresql://postgres"}
WORKERS = ("worker.yaml", "attached-worker.yaml")


def objects_in(name):
    found = yaml.safe_load_all((KUBERNETES / name).read_text())
    return {(it["kind"], it["metadata"]["name"]): it for it in found}


def pod_of(workload):
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    environment = {
        it["name"]: it.get("value") or SECRET.get(it["valueFrom"]["secretKeyRef"]["key"], "")
        for it in container["env"]
    }
    return pod, container, environment


def services_in(name):
    text = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", (SWARM / name).read_text())
    return yaml.safe_load(text)["services"]


def is_slow(every_s, failures):
    """By then a process that can leave by itself has, and the watchdog will not credit it."""
    timings = Timings()
    return (failures - 1) * every_s > timings.frozen_after_s + timings.start_grace_s


def test_the_manifests_fit_the_kubernetes_schemas():
    version = kubernetes_validate.latest_version()
    manifests = [it for name in ("watchdog.yaml", *WORKERS) for it in objects_in(name).values()]
    assert len(manifests) == 5
    for manifest in manifests:
        kubernetes_validate.validate(manifest, version, strict=True)

    service = objects_in("watchdog.yaml")["Service", "worker"]
    misspelt = service | {"spec": {"publishNotReadyAdresses": True}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


@pytest.mark.parametrize("name", WORKERS)
def test_on_kubernetes_the_watchdog_governs_and_the_kubelet_is_the_backstop(name):
    own, workers = objects_in("watchdog.yaml"), objects_in(name)["Deployment", "worker"]
    pod, container, environment = pod_of(workers)
    killers = [container[it] for it in ("startupProbe", "livenessProbe") if it in container]
    assert {probe["httpGet"]["path"] for probe in killers} == {"/health/live"}
    assert all(is_slow(probe["periodSeconds"], probe["failureThreshold"]) for probe in killers)

    worker = Settings.from_environment(environment)
    assert worker.stop_grace_s == pod["terminationGracePeriodSeconds"]
    assert worker.health_port == container["ports"][0]["containerPort"]
    service = own["Service", "worker"]["spec"]
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    assert service["selector"] == workers["spec"]["template"]["metadata"]["labels"]
    assert_governs(config.load({}, pod_of(own["StatefulSet", "watchdog"])[2]), worker, "worker")


@pytest.mark.parametrize("name", ["stack.yaml", "attached.yaml"])
def test_on_swarm_the_watchdog_governs_and_the_health_check_is_the_backstop(name):
    services = services_in(name)
    check = services["worker"]["healthcheck"]
    assert "/health/live" in check["test"][-1]
    assert is_slow(as_duration(check["interval"]), check["retries"])

    worker = Settings.from_environment(services["worker"]["environment"])
    assert worker.stop_grace_s == as_duration(services["worker"]["stop_grace_period"])
    variables = {name: it or "" for name, it in services["watchdog"]["environment"].items()}
    assert_governs(config.load({}, variables), worker, "tasks.worker")


def assert_governs(watchdog, worker, host):
    assert [it.url for it in watchdog.target] == [f"http://{host}:{worker.health_port}/health"]
    assert (watchdog.mode, watchdog.docker) == ("self-exit", False)
    assert watchdog.listen[0] == "0.0.0.0"
    assert worker.watchdog_url == f"http://watchdog:{watchdog.listen[1]}"
