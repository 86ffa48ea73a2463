"""From the settings to the runtimes. Each is imported only if it is used, since some are large."""

import os
from collections.abc import Callable
from functools import partial

from ..config import Config
from . import Runtime, RuntimeContext

RuntimeMaker = Callable[[RuntimeContext], Runtime]


def runtime_makers(config: Config) -> list[RuntimeMaker]:
    """Raises `ConfigError` for what could never work. Nothing starts until a maker is called."""
    makers: list[RuntimeMaker] = []
    if config.target:
        from .targets import Targets

        makers.append(partial(Targets, config.target))
    if config.docker:
        from .docker.engine import Engine
        from .docker.runtime import Docker

        makers.append(partial(Docker, Engine(os.environ, config.docker_options), config))
    if config.spawn:
        from .spawn import Plan, Spawner

        makers.append(partial(Spawner, Plan(config, os.environ)))
    return makers
