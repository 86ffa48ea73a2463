"""Installs each app under .tools/field, once. The engine has no registry, so it mounts them."""

import shutil
import sys
from pathlib import Path

from support.engine import ROOT, run

HERE = Path(__file__).parent
FIELD = ROOT / ".tools/field"
VERSIONS = {"superset": "6.1.0", "n8n": "2.41.1", "nestjs": "11.1.6"}
# Superset's own image has these versions. Its package leaves them open, or does not name them.
BESIDE_SUPERSET = [
    *("celery==5.5.2", "kombu==5.5.3", "flask==2.3.3", "flask-sqlalchemy==2.5.1"),
    *("flask-caching==2.3.1", "rich", "cachetools", "psycopg2-binary"),
]


def superset():
    """With its metadata database, whose migrations take minutes."""
    packages, home = FIELD / "superset", FIELD / "superset-home"
    if (home / "ready").exists():
        return
    wanted = [f"apache-superset=={VERSIONS['superset']}", *BESIDE_SUPERSET]
    run("uv", "pip", "install", "--python", sys.executable, "--target", packages, *wanted)
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    config = (HERE / "superset/superset_config.py").read_text()
    (home / "config.py").write_text(config.replace("/home/", f"{home}/"))
    variables = {"SUPERSET_CONFIG_PATH": f"{home}/config.py", "SUPERSET_HOME": str(home)}
    variables |= {"PYTHONPATH": str(packages), "FLASK_APP": "superset.app:create_app()"}
    names = "--username admin --firstname A --lastname B --email a@example.com --password admin"
    for command in "db upgrade", f"fab create-admin {names}", "init":
        run(sys.executable, "-S", packages / "bin/superset", *command.split(), env=variables)
    (home / "ready").touch()


def n8n():
    if not (FIELD / "n8n/package-lock.json").exists():
        (FIELD / "n8n").mkdir(parents=True, exist_ok=True)
        _npm_install(FIELD / "n8n", f"n8n@{VERSIONS['n8n']}")
    _node()


def nestjs():
    folder = shutil.copytree(HERE / "nestjs", FIELD / "nestjs", dirs_exist_ok=True)
    _npm_install(folder)
    flags = ("--experimentalDecorators", "--emitDecoratorMetadata", "--skipLibCheck")
    flags += ("--module", "nodenext", "--target", "es2022", "--outDir", "dist")
    run(_node() / "node", "node_modules/typescript/bin/tsc", *flags, "main.ts", cwd=folder)


def _node():
    if not (FIELD / "node/bin/node").exists():
        place = ("--prefix", FIELD / "node", "--channel", "conda-forge")
        run("micromamba", "create", "--quiet", "--yes", *place, "nodejs=24")
    return FIELD / "node/bin"


def _npm_install(folder, *packages):
    flags = ("--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder)
    run(_node() / "node", _node() / "npm", "install", *flags, *packages)
