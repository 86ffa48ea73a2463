"""The release and today's code, each of which can be run as a user runs it.

The tests beside this file use only what the release documents: commands, imports, HTTP and files.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

from release.polling import eventually
from support.javascript import MODULES, program
from support.net import get, reserve_port
from support.processes import BIN, Process

COMMIT = "249644369753736d7dfac63802f78d1bd526d371"
CLONE = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")

_LAUNCHER = """#!{python}
import sys

import {module} as module

assert module.__file__.startswith({root!r}), module.__file__ + " is not the release's"
sys.exit(module.{function}())
"""


@dataclass(frozen=True)
class Version:
    name: str
    root: Path
    bin: Path
    python_path: tuple[Path, ...]

    def command(self, name, *arguments):
        """`env` gives it its own path, whichever version starts it."""
        path = ":".join(map(str, [*self.python_path, PROGRAMS]))
        executable = sys.executable if name == "python" else self.bin / name
        return ["env", f"PYTHONPATH={path}", str(executable), *map(str, arguments)]

    def run(self, stack, name, *arguments, input=None, **variables):
        """Its output, once it has succeeded."""
        done = subprocess.run(
            self.command(name, *arguments),
            cwd=stack.folder,
            env=stack.environment(**no_engine(stack) | variables),
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, f"{self.name}: {name} {arguments}: {done.stdout}{done.stderr}"
        return done.stdout

    def run_each(self, stack, name, calls, **variables):
        """For each line of arguments, or pair of that and more variables: code, out and err."""
        pairs = [(call, {}) if isinstance(call, str) else call for call in calls]
        asked = json.dumps([(shlex.split(line), more) for line, more in pairs])
        runner = [PROGRAMS / "run_each.py", self.bin / name]
        answers = self.run(stack, "python", *runner, input=asked, **variables)
        return [subprocess.CompletedProcess(*it) for it in json.loads(answers)]

    def documents(self, stack, name, lines, **variables):
        """The JSON that each line of arguments prints."""
        results = self.run_each(stack, name, lines, **variables)
        for result in results:
            assert result.stdout, f"{self.name}: {result}"
        return {line: json.loads(it.stdout) for line, it in zip(lines, results, strict=True)}

    def watchdog(self, stack, *flags, **variables):
        defaults = no_engine(stack) | {"WATCHDOG_LISTEN": f"127.0.0.1:{reserve_port()}"}
        words = self.command("watchdog", "run", *flags)
        return stack.start(f"watchdog-{self.name}", words, Watchdog, **defaults | variables)

    def replica_command(self, stack, kind):
        if kind == "worker":
            return self.command("stalldog-worker", "released_app:app")
        if kind == "loop":
            return self.command("python", PROGRAMS / "released_loop.py")
        folder = stack.folder / f"node-{self.name}"
        if not folder.exists():
            (folder / "node_modules").mkdir(parents=True)
            (folder / "node_modules/stalldog").symlink_to(self.root / "worker/js")
            (folder / "node_modules/bullmq").symlink_to(MODULES / "bullmq5")
            shutil.copy(PROGRAMS / "released_app.mjs", folder)
        # Node spends a quarter of its start on extra certificates, where a machine names any.
        return ["env", "-u", "NODE_EXTRA_CA_CERTS", program("node"), folder / "released_app.mjs"]

    def replica(self, stack, kind, name="worker-1", **variables):
        replica = stack.worker(name, command=self.replica_command(stack, kind), **variables)
        loaded = Path(re.search("^loaded (.*)", replica.log, re.MULTILINE)[1])
        assert loaded.is_relative_to(self.root.resolve()), f"{loaded} is not of {self.name}"
        return replica

    def page(self, name):
        return (self.root / "docs" / name).read_text()


TODAY = Version("today", CLONE, BIN, ())


class Watchdog(Process):
    """Seen over HTTP alone, since today's code must not open a running release's state."""

    def __init__(self, name, command, folder, environment):
        super().__init__(name, command, folder, environment)
        self.url = f"http://{environment.get('WATCHDOG_LISTEN')}"

    @property
    def metrics(self):
        assert self.alive, self.log
        return get(self.url + "/metrics")[1]

    def count(self, metric, **labels):
        """The sum of the series that have these labels."""
        return sum(
            value
            for name, own, value in series(self.metrics)
            if name == f"stalldog_{metric}" and labels.items() <= own.items()
        )

    def wait_for(self, metric, at_least=1, **labels):
        eventually(lambda: self.count(metric, **labels) >= at_least)

    def wait_until_well(self, service="worker"):
        def is_well():
            own = [it for _, it, _ in series(self.metrics) if it.get("service") == service]
            return any(it.get("verdict") in ("idle", "working") for it in own)

        eventually(is_well)


def series(metrics):
    for name, labels, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", metrics, re.MULTILINE):
        yield name, dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value)


def no_engine(stack):
    """So that no broken setting can lead a test to the machine's own containers."""
    return {"DOCKER_HOST": f"unix://{stack.folder}/no-engine.sock"}


def unpack_release(root):
    archive = subprocess.run(["git", "-C", CLONE, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"these tests run the release, commit {COMMIT}, which is not in this clone's history; "
            "fetch it with `git fetch --unshallow`, or set `fetch-depth: 0` in CI "
            f"({archive.stderr.decode().strip()})",
            pytrace=False,
        )
    subprocess.run(["tar", "-x", "-C", root], input=archive.stdout, check=True)
    (root / "bin").mkdir()
    scripts = tomllib.loads((root / "pyproject.toml").read_text())["project"]["scripts"]
    for name, entry in scripts.items():
        module, function = entry.split(":")
        launcher = root / "bin" / name
        words = {"python": sys.executable, "root": str(root), "function": function}
        launcher.write_text(_LAUNCHER.format(module=module, **words))
        launcher.chmod(0o755)


def release_in(root):
    return Version("release", root, root / "bin", (root / "watchdog", root / "worker"))
