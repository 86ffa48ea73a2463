"""`watchdog init` on the Compose files that well-known apps publish.

They are not ours to keep. Put each in a folder of that app's name, under one of Compose's usual
names and with the env files that it needs. Name the folder above them in STALLDOG_COMPOSE_FILES.
A file SOURCE beside it may say where it came from.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from support.engine import run
from support.processes import BIN

WORKERS = {
    "Airflow": ["airflow-worker"],
    "Authentik": ["worker"],
    "Dify": ["worker"],
    "Immich": ["immich-server"],
    "Langfuse": ["langfuse-worker"],
    "n8n": ["n8n-worker"],
    "NetBox": ["netbox-worker"],
    "Novu": ["worker"],
    "Outline": ["outline"],
    "paperless-ngx": ["webserver"],
    "Plane": ["worker"],
    "Redash": ["adhoc_worker", "scheduled_worker", "worker"],
    "Superset": ["superset-worker"],
    "Twenty": ["twenty-worker"],
}


@pytest.mark.parametrize("app", WORKERS)
def test_init_finds_the_workers_and_compose_accepts_the_result(app, row, tmp_path):
    source = Path(os.environ.get("STALLDOG_COMPOSE_FILES", tmp_path), app)
    if not source.is_dir():
        pytest.skip(f"STALLDOG_COMPOSE_FILES names no folder that holds {app}")
    cells = row("compose", {"App": app})
    cells["File"] = "".join(path.read_text().strip() for path in source.glob("SOURCE"))
    folder = shutil.copytree(source, tmp_path / "project")
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/no-engine"}

    said = run(BIN / "watchdog", "init", cwd=folder, env=no_engine).stdout

    override = yaml.safe_load((folder / "compose.stalldog.yaml").read_text())["services"]
    watchdog = override.pop("watchdog")["environment"]
    cells["Workers found"] = ", ".join(f"`{name}`" for name in override)
    assert list(override) == WORKERS[app]
    run(*shlex.split(re.search(r"(.*) up -d", said)[1]), "config", "--quiet", cwd=folder)
    assert watchdog["WATCHDOG_SERVICES"]
    assert not re.search(r"://[^\s@/]*:(?!\$\{)[^\s@]+@", watchdog["WATCHDOG_SERVICES"])
