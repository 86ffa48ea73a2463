"""What deploy/ ships, checked without a cluster. `python -m bench.swarm` runs the Swarm stack."""

import re

import kubernetes_validate
import pytest
import yaml

from stalldog import config
from stalldog_agent.local_fault import Timings
from stalldog_agent.settings import Settings
from stalldog_agent.values import as_duration
from support.engine import ROOT

KUBERNETES = ROOT / "deploy/kubernetes"
SECRET = {"redis-url": "redis://redis", "postgres-url": "postgresql://postgres", "webhook-url": ""}


@pytest.fixture(scope="module")
def objects():
    files = yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["resources"]
    found = [it for name in files for it in yaml.safe_load_all((KUBERNETES / name).read_text())]
    return {(it["kind"], it["metadata"]["name"]): it for it in found}


def pod_of(workload):
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    environment = {
        it["name"]: it.get("value") or SECRET[it["valueFrom"]["secretKeyRef"]["key"]]
        for it in container["env"]
    }
    return pod, container, environment


def leaves_time_to_alert(every_s, failures):
    """The engine and the watchdog see the same fault at once. The watchdog must confirm first."""
    timings = Timings()
    return (failures - 1) * every_s > timings.failures * timings.interval_s


def test_the_manifests_fit_the_kubernetes_schemas(objects):
    version = kubernetes_validate.latest_version()
    assert len(objects) == 4
    for manifest in objects.values():
        kubernetes_validate.validate(manifest, version, strict=True)

    misspelt = objects["Service", "worker"] | {"spec": {"publishNotReadyAdresses": True}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_no_probe_that_kills_a_pod_depends_on_a_shared_signal(objects):
    pod, container, environment = pod_of(objects["Deployment", "worker"])
    paths = [container[f"{it}Probe"]["httpGet"]["path"] for it in ("startup", "liveness")]
    assert paths == ["/health", "/health"]
    assert container["readinessProbe"]["httpGet"]["path"] == "/health/ready"

    liveness, settings = container["livenessProbe"], Settings.from_environment(environment)
    assert leaves_time_to_alert(liveness["periodSeconds"], liveness["failureThreshold"])
    assert settings.stop_grace_s == pod["terminationGracePeriodSeconds"]
    assert settings.health_port == container["ports"][0]["containerPort"]


def test_the_watchdog_finds_every_pod_ready_or_not(objects):
    service, workers = objects["Service", "worker"]["spec"], objects["Deployment", "worker"]
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    assert service["selector"] == workers["spec"]["template"]["metadata"]["labels"]

    _, container, environment = pod_of(objects["StatefulSet", "watchdog"])
    settings = config.load({}, environment)
    port = pod_of(workers)[1]["ports"][0]["containerPort"]
    assert [it.url for it in settings.target] == [f"http://worker:{port}/health"]
    assert settings.listen == ("0.0.0.0", container["ports"][0]["containerPort"])
    assert settings.mode == "alert-only"


def test_the_swarm_stack_leaves_the_replacing_to_swarm():
    text = (ROOT / "deploy/swarm/stack.yaml").read_text()
    services = yaml.safe_load(re.sub(r"\$\{\w+:-(.*?)\}", r"\1", text))["services"]
    worker, watchdog = services["worker"], services["watchdog"]

    check = worker["healthcheck"]
    assert check["test"] == ["CMD", "stalldog-health"]
    assert leaves_time_to_alert(as_duration(check["interval"]), check["retries"])
    grace_s = Settings.from_environment(worker["environment"]).stop_grace_s
    assert grace_s == as_duration(worker["stop_grace_period"])

    settings = config.load({}, {name: it or "" for name, it in watchdog["environment"].items()})
    assert [it.url for it in settings.target] == ["http://tasks.worker:4002/health"]
    assert (settings.mode, settings.docker) == ("alert-only", False)
