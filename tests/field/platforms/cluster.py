"""What the drills need of Swarm and of Kubernetes alike."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from field.platforms.box import Box
from support.engine import run

STOCK_IMAGE = "stock-celery:local"
CELERY = "5.5.3"
"""Its fetch stays parked on a dead connection."""
_TASKS = """
import os, redis
from celery import Celery

app = Celery("tasks", broker="redis://redis:6379")

@app.task(name="note")
def note():
    redis.Redis("redis").sadd("workers", os.uname().nodename)
"""
_DOCKERFILE = """
FROM python:3.11-slim
COPY packages /packages
COPY tasks.py /app/
RUN python -c "import site, shutil; \\
    shutil.copytree('/packages', site.getsitepackages()[0], dirs_exist_ok=True)" \\
    && printf '#!/bin/sh\\nexec python -m celery "$@"\\n' >/usr/local/bin/celery \\
    && chmod +x /usr/local/bin/celery
ENV PYTHONPYCACHEPREFIX=/tmp/bytecode
WORKDIR /app
USER 1000
CMD ["celery", "--app", "tasks", "worker"]
"""


class Process(NamedTuple):
    """The first process of a running container."""

    name: str
    """Its host name, by which the watchdog knows a worker."""
    container_id: str
    node: Box
    pid: int
    address: str

    def signal(self, name, **options):
        self.node.run("sh", "-c", f"kill -{name} {self.pid}", **options)


def save_images(engine, image, archive, *more):
    """The nodes reach no registry. In the archive, `image` is named as the manifests name it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tasks.py").write_text(_TASKS)
        Path(folder, "Dockerfile").write_text(_DOCKERFILE)
        install = ("uv", "pip", "install", "--python", sys.executable, "--target", "packages")
        run(*install, f"celery[redis]=={CELERY}", cwd=folder)
        shutil.rmtree(Path(folder, "packages/bin"))
        engine.run("docker", "build", "--tag", STOCK_IMAGE, folder)
    engine.run("docker", "tag", image, "stalldog:local")
    images = ("stalldog:local", STOCK_IMAGE, "redis:7", "postgres:15", *more)
    engine.run("docker", "save", "--output", archive, *images)
