"""Private Redis and Postgres servers, run from the programs installed on this machine."""

import os
import pwd
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psycopg
import redis

from stalldog_agent.values import ConfigError

from ...runtimes.spawn import free_port

_START_LIMIT_S = 60.0


def find_redis() -> str:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise ConfigError("redis-server is not installed; scripts/demo in the clone installs it")
    return program


def find_postgres() -> Path:
    """The folder with `initdb` and `postgres`. Distributions keep it off the PATH."""
    on_path = shutil.which("initdb")
    candidates = [
        *([Path(on_path).resolve()] if on_path else []),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True),
        *sorted(Path("/usr").glob("pgsql-*/bin/initdb"), reverse=True),
    ]
    for initdb in candidates:
        if initdb.with_name("postgres").exists():
            return initdb.parent
    raise ConfigError("the Postgres server is not installed; scripts/demo in the clone installs it")


class _Server:
    def __init__(self, folder: Path, port: int | None) -> None:
        self.folder = folder
        self.port = port or free_port()
        self.process: subprocess.Popen[bytes] | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def stop(self, number: int = signal.SIGINT) -> None:
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(number)
            try:
                self.process.wait(10)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
            self.process = None

    def _launch(self, command: Sequence[object], ping: Callable[[], object], **how: Any) -> None:
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **how,
            )
        deadline = time.monotonic() + _START_LIMIT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                ping()
                return
            except (redis.RedisError, psycopg.OperationalError):
                time.sleep(0.02)
        self.stop()
        raise RuntimeError(f"{command[0]} did not start: {log.read_text()[-500:]}")


class RedisServer(_Server):
    """Keeps its data over `stop` and `start`."""

    def __init__(self, folder: Path, port: int | None = None) -> None:
        super().__init__(folder, port)
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self) -> None:
        def ping() -> None:
            with redis.Redis.from_url(self.url, socket_timeout=1) as client:
                client.ping()

        options = ["--bind", "127.0.0.1", "--port", self.port, "--save", "3600 1"]
        self._launch([find_redis(), *options], ping)


class PostgresServer(_Server):
    """As root it runs as `nobody`, who must be able to enter the folders above `folder`."""

    def __init__(self, folder: Path, port: int | None = None) -> None:
        super().__init__(folder, port)
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._programs = find_postgres()
        self._user: dict[str, Any] = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = ["--no-sync", "--auth=trust", "--username=postgres", "--no-locale", "-E", "UTF8"]
        made = subprocess.run(
            [self._programs / "initdb", *options, "data"],
            cwd=folder,
            capture_output=True,
            text=True,
            **self._user,
        )
        if made.returncode:
            raise RuntimeError(f"initdb failed: {made.stderr[-500:]}")

    def start(self) -> None:
        options = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-F", "-N", 300]
        self._launch(
            [self._programs / "postgres", *options],
            lambda: psycopg.connect(self.url, connect_timeout=2).close(),
            **self._user,
        )
