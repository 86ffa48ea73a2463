"""Stands in for a restart-on-unhealthy container: it polls, and restarts what is unhealthy."""

import contextlib
import os
import time

import docker

if __name__ == "__main__":
    api = docker.APIClient("unix:///var/run/docker.sock", version="auto")
    label = f"{os.environ['AUTOHEAL_CONTAINER_LABEL']}=true"
    while True:
        for container in api.containers(filters={"health": "unhealthy", "label": label}):
            with contextlib.suppress(docker.errors.APIError):
                api.restart(container["Id"], int(os.environ["AUTOHEAL_DEFAULT_STOP_TIMEOUT"]))
        time.sleep(int(os.environ["AUTOHEAL_INTERVAL"]))
