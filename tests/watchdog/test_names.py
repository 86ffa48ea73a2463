"""What replicas and commands are called where the watchdog has no socket."""

import socket

import pytest
from msgspec.structs import replace

from simulation.fleet import Process
from simulation.watch import limits_with
from stalldog.config import load
from stalldog.config.values import as_target
from stalldog.contact import cli_of
from stalldog.decide.facts import Observation
from stalldog.decide.verdicts.identity import identify
from stalldog.runtimes import RuntimeContext
from stalldog.runtimes.targets import Targets

HEX = "3f2a9c1d7b05"


def named(ids, known_as=None, part_of=None, **flags):
    """The name and the restart command of the first, where replicas answer with these ids."""
    urls = [as_target(f"worker=http://10.0.0.{n + 1}:4002") for n in range(len(ids))]
    first, *others = Targets(urls, RuntimeContext(lambda: 0)).replicas.values()
    replicas = (replace(first, known_as=known_as, part_of=part_of), *others)
    samples = {
        replica.key: Process("worker", id, by_address=True).answer(0, None)
        for replica, id in zip(replicas, ids, strict=True)
        if id
    }
    seen = Observation(now=0, replicas=replicas, samples=samples)
    found = identify(seen, {}, limits_with(**flags))[0].replicas[0]
    return found.name, found.restart_command


@pytest.mark.parametrize(
    ("ids", "known_as", "name", "command"),
    [
        ([HEX], "shop-worker-1", "shop-worker-1", "docker restart shop-worker-1"),
        ([None], "shop-worker-1", "shop-worker-1", None),
        (["chosen"], "shop-worker-1", "chosen", "docker restart shop-worker-1"),
        (["celery", "celery"], "shop-worker-1", "shop-worker-1", "docker restart shop-worker-1"),
        ([HEX], None, HEX, f"docker restart {HEX}"),
        ([HEX, HEX], None, f"{HEX}@10.0.0.1:4002", f"docker restart {HEX}"),
        (["laptop", "laptop"], None, "laptop@10.0.0.1:4002", None),
        (["chosen"], None, "chosen", None),
    ],
)
def test_a_replica_has_the_name_that_people_know(monkeypatch, ids, known_as, name, command):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert named(ids, known_as) == (name, command)


def test_a_further_process_is_restarted_with_its_container(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    found = named([f"{HEX}:4002"], "shop-worker-1", part_of="another")
    assert found == ("shop-worker-1:4002", "docker restart shop-worker-1")
    assert named([f"{HEX}:4003"], part_of="another")[1] == f"docker restart {HEX}"


def test_a_pod_is_deleted_and_a_stated_command_wins(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "api")
    assert named(["-a"])[1] == "kubectl delete pod -- -a"
    assert named(["a;b"], restart_command="sv restart {name}")[1] == "sv restart 'a;b'"


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ({}, f"docker exec {HEX} watchdog"),
        ({"state": "/other"}, f"docker exec {HEX} env WATCHDOG_STATE=/other watchdog"),
        ({"exec_prefix": "docker compose exec dog"}, "docker compose exec dog watchdog"),
    ],
)
def test_a_command_leads_into_the_watchdogs_container(monkeypatch, flags, line):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("WATCHDOG_STATE", "/state")
    monkeypatch.setattr(socket, "gethostname", lambda: HEX)
    monkeypatch.setattr("stalldog.contact.in_a_container", lambda: True)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert cli_of(load(flags, {"WATCHDOG_STATE": "/state"})) == line
