"""The watchdog's configuration: its sources merged, over the defaults in `settings`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stalldog_agent.values import ConfigError, variable

from .settings import BY_NAME, OPTIONS
from .settings import Config as Config
from .sources import from_file, from_flags, from_variables, parse

REPLICA_SERVERS = {"redis": "REDIS_URL", "postgres": "DATABASE_URL"}
"""With `--spawn`, each of these settings and the replicas' variable stand in for each other."""


def usual_state(environ: Mapping[str, str]) -> Path:
    home = environ.get("XDG_STATE_HOME", "").strip()
    return Path(home, "stalldog") if home else Path(os.path.expanduser(BY_NAME["state"].default))


def load(flags: Mapping[str, Any], environ: Mapping[str, str], **defaults: Any) -> Config:
    """Flag over variable over file over `defaults`, which go by the fields of `Config`."""
    variables, flagged = from_variables(environ), from_flags(flags)
    values, services = defaults, dict[str, dict[str, Any]]()
    if environ.get("XDG_STATE_HOME", "").strip():
        values["state"] = usual_state(environ)
    for source in (from_file({**variables, **flagged}.get("config")), variables, flagged):
        values |= {BY_NAME[name].field: value for name, value in source.items()}
        for service, name, value in source.get("services", ()):
            own = services.setdefault(service, {})
            earlier = own.get(name, []) if name == "job_timeout" else None
            own[BY_NAME[name].field] = value if earlier is None else [*earlier, *value]
    for own in services.values():
        own["depends"] = [*values.get("depends", ()), *own.get("depends", ())]
    for name, theirs in REPLICA_SERVERS.items() if "spawn" in values else ():
        if name not in values and (url := variable(environ, theirs)):
            values[name] = parse(BY_NAME[name], theirs, url)
    for option in OPTIONS:
        if option.field not in values:
            unset = () if option.many else None
            values[option.field] = (
                parse(option, option.flag, option.default) if option.default else unset
            )

    values |= {"services": services, "config": None}  # Where the file was makes no difference.
    config = Config(**values)
    for declared in config.declared:
        if declared.container and not config.docker:
            raise ConfigError(f"depends: {declared.name} can be seen only with --docker")
    return config
