"""Reads the settings from flags, from variables and from the file, each as a plain dictionary."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from stalldog_agent.values import ConfigError, as_name, as_text, setting, variable

from .file import ConfigFile
from .settings import BY_NAME, DEFAULT_FILE, OPTIONS, PER_SERVICE, SECRET, Option

FILE_VERSION = 1
_NOT_OURS = re.compile(r"service|url|health_port|heartbeat_lease|usec|pid|port|(service|port)_.*")
"""WATCHDOG_ variables that belong to a replica, to systemd or to Kubernetes."""
_BETWEEN_LIMITS = re.compile(r"\s*(?:\n|,(?=[^,]*=)|(?<=\D),)\s*|(?<=\d[smhd])\s+(?=[^\s=]+\s*=)")


def parse(option: Option, place: str, value: object) -> Any:
    if option.name == "services":
        return [_for_service(place, item) for item in _items(value, r"[^\s,=]+\.[\w-]+\s*=")]
    if option.name == "job_timeout":
        return [setting(place, option.parse, item) for item in _limits(value)]
    if option.many:
        one = option._replace(many=False)
        start = r"(?:[^\s,=]+\s*=\s*)?\w+://|container:"
        return [parse(one, place, item) for item in _items(value, start)]
    return setting(place, option.parse, value, secret=option.name in SECRET)


def _items(value: object, start: str) -> list[object]:
    """A comma or a space separates only before the `start` of an item, since a URL may hold one."""
    if isinstance(value, dict):
        pairs = [(key, own if isinstance(own, list) else [own]) for key, own in value.items()]
        return [f"{key}={item}" for key, items in pairs for item in items]
    if isinstance(value, list):
        return [part for item in value if not _is_empty(item) for part in _items(item, start)]
    return list(re.split(rf"(?<![=\s,])[\s,]+(?=['\"]?(?:{start}))", as_text(value).rstrip(", ")))


def _limits(value: object) -> list[str]:
    """A task's name may hold a space, and in TOML its dots make tables unless it is in quotes."""
    if isinstance(value, dict):
        joint = {key: "." if isinstance(own, dict) else "=" for key, own in value.items()}
        return [f"{key}{joint[key]}{item}" for key in value for item in _limits(value[key])]
    if isinstance(value, list):
        return [part for item in value if not _is_empty(item) for part in _limits(item)]
    return _BETWEEN_LIMITS.split(as_text(value).rstrip(", "))


def _is_empty(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_empty, value))
    return value is None or (isinstance(value, str) and not as_text(value))


def _for_service(place: str, item: object) -> tuple[str, str, Any]:
    written = re.fullmatch(r"([^=]+)\.([\w-]+)\s*=(.*)", setting(place, as_text, item))
    if written is None:
        raise ConfigError(f"{place}: write NAME.KEY=VALUE, such as mail.stall_after=1m")
    return _service_setting(place, written[1], written[2], written[3])


def _service_setting(place: str, service: str, key: str, value: object) -> tuple[str, str, Any]:
    if _spelled(key) in BY_NAME and _spelled(key) not in PER_SERVICE:
        raise ConfigError(
            f"{place}: {key} is the same for all services, so it belongs at the top of the file; "
            f"a service can have its own {', '.join(PER_SERVICE)}"
        )
    name = _known(place, key, PER_SERVICE)
    parsed = parse(BY_NAME[name], f"{place}: {service}.{key}", value)
    return setting(place, as_name, service), name, parsed


def _spelled(key: str) -> str:
    return re.sub("[- ]", "_", key.strip().lower())


def _known(place: str, key: str, known: Collection[str]) -> str:
    if (name := _spelled(key)) not in known:
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
        raise ConfigError(f"{place}: there is no key {key!r}; the nearest is {nearest}")
    return name


def from_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: parse(BY_NAME[name], BY_NAME[name].flag, value)
        for name, value in flags.items()
        if not _is_empty(value)
    }


def unknown_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Each WATCHDOG_ variable that nothing reads, and the setting that it seems to name."""
    names = {
        key: _spelled(key).removeprefix("watchdog_").removesuffix("_file")
        for key, value in environ.items()
        if key.upper().startswith("WATCHDOG_") and not _is_empty(value)
    }
    return {
        key: name
        for key, name in names.items()
        if not (key.isupper() and (name in BY_NAME or _NOT_OURS.fullmatch(name)))
    }


def from_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    for key, name in unknown_variables(environ).items():
        # The prefix is not ours alone, so only a near miss is surely a mistake.
        if near := difflib.get_close_matches(name.removesuffix("_url"), BY_NAME, 1, cutoff=0.75):
            nearest = BY_NAME[near[0]].variable
            raise ConfigError(f"there is no variable {key}; the nearest is {nearest}")
    environ = dict(environ)
    if path := environ.pop("WATCHDOG_CONFIG_FILE", None):  # Nobody means a file that names a file.
        environ["WATCHDOG_CONFIG"] = path
    return {
        option.name: parse(option, option.variable, value)
        for option in OPTIONS
        if (value := variable(environ, option.variable))
    }


def from_file(named: Path | None) -> dict[str, Any]:
    path = named or Path(DEFAULT_FILE)
    if named is None and not path.exists():
        return {}
    file = ConfigFile(path)
    version = next((given for key, given in file.table.items() if _spelled(key) == "version"), 1)
    if str(version).strip() not in (f"{FILE_VERSION}", f"{FILE_VERSION}.0"):
        raise ConfigError(f"{path} has version {version!r}; this release reads {FILE_VERSION}")

    known = ["version", *(name for name in BY_NAME if name != "config")]
    values: dict[str, Any] = {}
    for key, value in file.table.items():
        name = _known(place := file.place(key), key, known)
        if name in values:
            raise ConfigError(f"{place}: {name} is set twice; keep one")
        if name == "services" and isinstance(value, dict):
            values[name] = list(_service_tables(file, key))
        elif name != "version" and not _is_empty(value):
            values[name] = parse(BY_NAME[name], f"{place}: {key}", value)
    return values


def _service_tables(file: ConfigFile, heading: str) -> Iterator[tuple[str, str, Any]]:
    for service, table in file.table[heading].items():
        if not isinstance(table, dict):
            place = file.place(heading, service)
            raise ConfigError(f"{place}: put a service's settings under [services.NAME]")
        for key, value in table.items():
            if not _is_empty(value):
                yield _service_setting(file.place(heading, service, key), service, key, value)
