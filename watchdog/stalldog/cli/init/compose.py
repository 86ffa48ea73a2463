"""Compose itself: which files it reads, what it makes of them, and the command that runs them."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from stalldog_agent.values import ConfigError

Json = dict[str, Any]

OVERRIDE = "compose.stalldog.yaml"
_STDIN = Path("-")
_USUAL = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"]
_AUTOMATIC = [
    f"{stem}.override.{ending}"
    for stem in ("compose", "docker-compose")
    for ending in ("yml", "yaml")
]
_PIPE = "docker compose config | watchdog init -f -"


@dataclass
class Compose:
    program: list[str] | None
    """None where the project comes on standard input, as Compose has already read it."""
    files: list[Path]
    options: list[str]
    profiles: list[str]
    unset: set[str] = field(default_factory=set)
    """The variables that the project uses, and that have no value."""
    _interpolated: dict[str, str] = field(default_factory=dict)

    @classmethod
    def find(
        cls, files: list[Path], env_files: list[Path], profiles: list[str], name: str | None
    ) -> "Compose":
        options = _flags("--env-file", env_files) + (["-p", name] if name else [])
        named = [path for path in files if path != _STDIN]
        for path in (*named, *env_files):
            if not path.is_file():
                raise ConfigError(f"there is no file {path}")
        compose = cls(None if _STDIN in files else _program(), named, options, list(profiles))
        compose.files = named or _usual_files()
        settings = "${COMPOSE_FILE:-}\n${COMPOSE_PATH_SEPARATOR:-}\n${COMPOSE_PROFILES:-}"
        listed, separator, active = (compose.interpolate(settings) or "\n\n").split("\n")
        if listed and not named:
            compose.files = [*map(Path, listed.split(separator or os.pathsep))]
            if not env_files and Path(".env").is_file() and compose.folder.resolve() != Path.cwd():
                # With -f, Compose would read only the one beside the first file.
                both = filter(Path.is_file, (Path(".env"), compose.folder / ".env"))
                compose.options += _flags("--env-file", both)
        compose.profiles = compose.profiles or active.replace(",", " ").split()
        compose.files = [path for path in compose.files if path.name != OVERRIDE]
        if not compose.files:
            raise ConfigError("there is no Compose file here; name yours with -f COMPOSE_FILE")
        return compose

    @property
    def folder(self) -> Path:
        return self.files[0].parent if self.files else Path()

    @property
    def command(self) -> str:
        """With every file named, since one -f makes Compose drop those that it would have found."""
        profiles = _flags("--profile", self.profiles)
        files = _flags("-f", [*self.files, self.folder / OVERRIDE])
        program = self.program or ["docker", "compose"]
        return shlex.join([*program, *self.options, *profiles, *files])

    def resolved(self) -> Json:
        if self.program is None:
            return _from_stdin()
        try:
            text = self._config("--profile", "*", *_flags("-f", self.files))
        except ConfigError:  # A profile that is never used may lack its files.
            text = self._config(*_flags("--profile", self.profiles), *_flags("-f", self.files))
        return dict(json.loads(text.replace("$$", "$")))

    def as_written(self) -> Json:
        """With each `${VARIABLE}` left in place. Empty where that cannot be had."""
        if self.program is None:
            return {}
        try:
            files = _flags("-f", self.files)
            return dict(json.loads(self._config("--profile", "*", *files, interpolate=False)))
        except ConfigError:  # Such as a variable in the path of an `include`.
            return {}

    def interpolate(self, text: str) -> str | None:
        """What this would come to in our own file. An included file may have other variables."""
        if self.program and text not in self._interpolated:
            document = json.dumps({"name": "stalldog", "services": {}, "x-text": text})
            place = ("--project-directory", str(self.folder), "-f", "-")
            answer = json.loads(self._config(*place, stdin=document))
            self._interpolated[text] = answer["x-text"].replace("$$", "$")
        return self._interpolated.get(text)

    def pull(self, services: list[str]) -> None:
        """An image that cannot be had is left out."""
        if self.program:
            options = [
                *self.options,
                *_flags("--profile", self.profiles),
                *_flags("-f", self.files),
            ]
            pull = ["pull", "--ignore-pull-failures", *services]
            subprocess.run([*self.program, *options, *pull], capture_output=True)

    def _config(self, *options: str, stdin: str = "", interpolate: bool = True) -> str:
        command = [*(self.program or ()), *self.options, *options, "config", "--format", "json"]
        command += [] if interpolate else ["--no-interpolate"]
        done = subprocess.run(
            command, input=stdin, capture_output=True, encoding="utf-8", errors="replace"
        )
        if done.returncode:
            raise ConfigError(f"Compose cannot read the project: {_complaint(done.stderr)}")
        if not stdin:
            self.unset.update(re.findall(r'The \\?"(\w+)\\?" variable is not set', done.stderr))
        return done.stdout


def _program() -> list[str]:
    for program in ["docker", "compose"], ["docker-compose"]:
        if shutil.which(program[0]):
            done = subprocess.run([*program, "version", "--short"], capture_output=True, text=True)
            if done.returncode:
                continue
            numbers = [int(number) for number in re.findall(r"\d+", done.stdout)]
            if numbers and numbers < [2, 23, 1]:  # The first with `content` in `configs`.
                raise ConfigError(f"Compose is {done.stdout.strip()}; this needs 2.23.1 or later")
            return program
    raise ConfigError(f"there is no Docker Compose here; from where there is, run: {_PIPE}")


def _usual_files() -> list[Path]:
    """The nearest main file, here or above, and the override that Compose adds to it unasked."""
    for folder in Path.cwd(), *Path.cwd().parents:
        main, automatic = (
            [Path(os.path.relpath(folder / name)) for name in names if (folder / name).is_file()]
            for names in (_USUAL, _AUTOMATIC)
        )
        if main:
            return main[:1] + automatic[:1]
    return []


def _flags(flag: str, values: Iterable[object]) -> list[str]:
    return [word for value in values for word in (flag, str(value))]


def _from_stdin() -> Json:
    try:
        document = yaml.safe_load(sys.stdin.buffer.read().replace(b"$$", b"$"))
        # Only Compose's own output always has these, and has them in this form.
        if document["name"] and all(
            it.get("network_mode") or it["networks"].keys() for it in document["services"].values()
        ):
            return dict(document)
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        pass
    raise ConfigError(f"standard input is not a project as Compose prints it; run: {_PIPE}")


def _complaint(stderr: str) -> str:
    """Its first line, and of an env file only the place: what follows may quote a secret."""
    lines = [it for it in stderr.splitlines() if it.strip() and "level=warning" not in it]
    first = lines[0] if lines else "it gave no reason"
    return re.sub(
        r"(failed to (?:read|load) .*?)(: line \d+)?: (?!.*no such file).*", r"\1\2", first
    )
