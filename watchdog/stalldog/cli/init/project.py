"""The project's services: what the Compose files say of each, over what its image says."""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import docker

from stalldog_agent.values import ConfigError

from ..output import say
from .compose import OVERRIDE, Compose, Json

OUR_LABEL = "watchdog.init"


@dataclass
class Service:
    name: str
    spec: Json
    written: dict[str, str | None]
    """Its `environment`, before interpolation."""
    active: bool
    image: Json | None = None
    """The image's own settings, if the engine has it."""

    @property
    def image_name(self) -> str:
        """With no tag."""
        return re.sub(r"(:[^/@]*)?(@.*)?$", "", self.spec.get("image", ""), count=1).lower()

    @property
    def variables(self) -> dict[str, str]:
        both = _as_mapping((self.image or {}).get("Env")) | self.spec.get("environment", {})
        return {name: str(value or "") for name, value in both.items()}

    @property
    def command(self) -> str:
        entrypoint, command = self.spec.get("entrypoint"), self.spec.get("command")
        if entrypoint is None:  # Setting one also drops the image's command.
            image = self.image or {"Cmd": re.findall(r"(?im)^CMD (.*)", self.dockerfile)[-1:]}
            entrypoint, command = image.get("Entrypoint"), command or image.get("Cmd")
        return " ".join(map(str, [*(entrypoint or ()), *(command or ())]))

    @property
    def dockerfile(self) -> str:
        build = self.spec.get("build", {})
        with suppress(OSError, KeyError):
            return Path(build["context"], build["dockerfile"]).read_text(errors="replace")
        return str(build.get("dockerfile_inline", ""))

    @property
    def networks(self) -> list[str]:
        return list(self.spec.get("networks", {}))

    @property
    def host_names(self) -> set[str]:
        aliases = [(it or {}).get("aliases", []) for it in self.spec.get("networks", {}).values()]
        names = {self.spec.get(key) for key in ("container_name", "hostname")}
        return {self.name, *filter(None, names)}.union(*aliases)

    @property
    def numbers(self) -> set[int]:
        """Any of these may be a port that it uses."""
        text = f"{self.spec} {self.image}"
        return {int(number) for number in re.findall(r"(?<![\w.])\d{4}(?![\w.])", text)}

    def has_secret_in(self, text: str) -> bool:
        """A plain word such as `airflow` is often both a password and part of a path."""
        secrets = [
            unquote(value)
            for name, value in self.variables.items()
            if re.search("PASS|SECRET|TOKEN|KEY", name.upper()) and not value.startswith("/")
        ]
        return any(it in text for it in secrets if len(it) > (11 if it.isalpha() else 5))


@dataclass
class Project:
    compose: Compose
    document: Json
    services: dict[str, Service]
    has_engine: bool = False

    def network(self, name: str) -> Json:
        return dict(self.document.get("networks", {}).get(name) or {})

    def network_owner(self, service: Service) -> Service:
        """Itself, unless it has the address of another service."""
        kind, _, name = service.spec.get("network_mode", "").partition(":")
        shares = kind == "service" and name in self.services
        return self.network_owner(self.services[name]) if shares else service

    def at(self, host: str) -> Service | None:
        return next(
            (it for it in self.services.values() if it.active and host in it.host_names), None
        )


def read_project(compose: Compose, named: Sequence[str]) -> Project:
    document, written = compose.resolved(), compose.as_written().get("services", {})
    specs: Json = document.get("services") or {}
    if any(OUR_LABEL in spec.get("labels", {}) for spec in specs.values()):
        raise ConfigError(f"the project has {OVERRIDE} in it already; give only your own files")
    for name in named:
        if name not in specs:
            raise ConfigError(f"--service: there is no {name}; there are {', '.join(specs)}")
        if not _is_active(specs[name], compose.profiles):
            compose.profiles.append(specs[name]["profiles"][0])
    services = {
        name: Service(
            name,
            spec,
            written=_as_mapping(written.get(name, {}).get("environment")),
            active=compose.program is None or _is_active(spec, compose.profiles),
        )
        for name, spec in specs.items()
    }
    project = Project(compose, document, services)
    _inspect_images(project)
    return project


def _is_active(spec: Json, profiles: list[str]) -> bool:
    return not spec.get("profiles") or bool({"*", *spec["profiles"]} & {*profiles})


def _inspect_images(project: Project) -> None:
    with (
        suppress(docker.errors.DockerException, OSError),
        closing(docker.from_env(version="auto", timeout=10)) as engine,
    ):
        for name, service in project.services.items():
            image = service.spec.get("image") or f"{project.document['name']}-{name}"
            with suppress(docker.errors.APIError):
                service.image = engine.images.get(image).attrs.get("Config") or {}
        project.has_engine = True


def pull_images(project: Project, services: Sequence[Service]) -> None:
    """Their own variables cannot be kept unseen. `up` would pull them too."""
    names = [
        it.name
        for it in services
        if it.image is None and "build" not in it.spec and it.spec.get("pull_policy") != "never"
    ]
    if names and project.has_engine:
        say(f"Pulling the images of {', '.join(names)}, to keep the variables that they set.")
        project.compose.pull(names)
        _inspect_images(project)


def _as_mapping(variables: Json | list[str] | None) -> dict[str, str | None]:
    if isinstance(variables, dict):
        return {name: value if value is None else str(value) for name, value in variables.items()}
    pairs = (item.partition("=") for item in variables or ())
    return {name: value if equals else None for name, equals, value in pairs}
