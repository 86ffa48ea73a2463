"""From the settings to an engine and what to watch on it."""

import os
from functools import partial

from msgspec.structs import replace

from ...autoheal.labels import read_healer_labels
from ...autoheal.notify import run_post_restart_script
from ...config import Config
from .engine import Engine
from .runtime import DockerOptions

_AUTOHEAL_TLS_FILES = ("/certs/ca.pem", "/certs/client-cert.pem", "/certs/client-key.pem")


def set_up_docker(config: Config) -> tuple[Engine, DockerOptions]:
    options = DockerOptions(project=config.project, depends_on=tuple(config.declared))
    if not (autoheal := config.autoheal):
        return Engine(os.environ), options
    host = {"DOCKER_HOST": autoheal.docker_host} if autoheal.docker_host else {}
    tls_files = _AUTOHEAL_TLS_FILES if autoheal.tls else ()
    script = autoheal.post_restart_script
    return Engine({**os.environ, **host}, autoheal.engine_timeout_s, tls_files), replace(
        options,
        read_labels=partial(read_healer_labels, autoheal),
        start_delay_s=autoheal.start_period_s,
        after_restart=partial(run_post_restart_script, script) if script else None,
    )
