"""The container tests, on today's Docker and on Podman."""

import re
import sys

import pytest

from field.platforms.docker28 import docker28
from field.platforms.podman import podman5
from support.engine import ROOT, run

pytest_plugins = ["field.apps.alone"]

FILES = [
    f"tests/containers/{name}.py"
    for name in (
        *("engine_drills", "test_autoheal", "test_crashing_containers", "test_docker_signal"),
        *("test_engine", "test_init", "test_operators", "test_stack"),
    )
]
NOT_ABOUT_THIS_ENGINE = ["outlives_a_restart_of_the_engine", "init_runs_from", "init_pulls"]
ENGINES = {
    "Docker Engine": (docker28, ["on_podman"]),
    "Podman": (podman5, ["while_docker_waits"]),  # It starts a crashed container again at once.
}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", ENGINES, ids=["docker28", "podman"])
def test_the_container_tests_pass(row, alone, name):
    cells = row("engines", {"Engine": name})
    platform, left_out = ENGINES[name]
    with platform() as engine:
        version = engine.client.version()
        cells["Version"] = version["Version"].partition("+")[0]
        cells["API"] = f"{version['MinAPIVersion']} to {version['ApiVersion']}"
        chosen = " and ".join(f"not {words}" for words in NOT_ABOUT_THIS_ENGINE + left_out)
        # A run of its own, whose `engine` fixture finds this one running.
        done = run(
            *("env", "-u", "STALLDOG_TEST_RUN", f"STALLDOG_TEST_ENGINE={engine.folder}"),
            *(sys.executable, "-m", "pytest", "-q", "-n", "2", "-k", chosen, *FILES),
            cwd=ROOT,
            check=False,
        )
    print(done.stdout)
    outcomes = re.findall(r"(\d+) (passed|failed|skipped|error)", done.stdout.splitlines()[-1])
    cells["Tests"] = ", ".join(map(" ".join, outcomes))
    assert done.returncode == 0
    assert [outcome for _, outcome in outcomes] == ["passed"]
