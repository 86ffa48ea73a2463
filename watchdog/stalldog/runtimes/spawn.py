"""`--spawn`: replicas as child processes, for a host with no Docker. It is their restart policy."""

import asyncio
import contextlib
import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from stalldog_agent.contract import SELF_EXIT_CODE
from stalldog_agent.settings import DOCKER_STOP_GRACE_S, timing_variables
from stalldog_agent.text import printable, redact
from stalldog_agent.values import ConfigError, as_name, as_port, setting, variable

from .. import log
from ..background import in_thread
from ..config import REPLICA_SERVERS, Config
from ..decide.facts import Endpoint, Replica, RestartReport
from . import LOG_LINES, Runtime, RuntimeContext

_SHORT_LIFE_S = 10.0
_LONGEST_DELAY_S = 30.0
_PR_SET_PDEATHSIG = 1
_PORTS = ("WATCHDOG_HEALTH_PORT", "HEALTH_PORT")


class Plan:
    """What to run, checked before anything starts."""

    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        assert config.spawn
        self.config = config
        self.command = config.spawn
        self.service = setting(
            "WATCHDOG_SERVICE", as_name, variable(environ, "WATCHDOG_SERVICE") or "worker"
        )
        ports = (
            setting(name, as_port, port) for name in _PORTS if (port := variable(environ, name))
        )
        self.first_port = next(ports, None)

        # Finds `stalldog-worker` beside us, also in a virtual environment that is not activated.
        path = os.pathsep.join([environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
        if not shutil.which(self.command[0], path=path):
            raise ConfigError(
                f"--spawn: no program is named {self.command[0]!r}; for shell syntax, use sh -c"
            )
        own = config.of(self.service)
        self._inherited = environ
        self._given = {
            **timing_variables(own.timings),
            "PATH": path,
            "PYTHONUNBUFFERED": "1",
            "WATCHDOG_MODE": own.mode.value,
            "WATCHDOG_NAMESPACE": config.namespace,
            "WATCHDOG_STOP_GRACE": config.stop_grace_s,
            "WATCHDOG_TOKEN": config.token,
        }
        for name, theirs in REPLICA_SERVERS.items():
            if getattr(own, name) and not variable(environ, theirs):
                self._given[theirs] = getattr(own, name)

    def environment(self, key: str, port: int, watchdog_url: str | None) -> dict[str, str]:
        ports = dict.fromkeys(_PORTS, port)
        wanted = {**self._given, **ports, "REPLICA_ID": key, "WATCHDOG_URL": watchdog_url}
        given = {name: str(value) for name, value in wanted.items() if value}
        # A replica refuses a variable that is set beside its _FILE form.
        return {
            name: value
            for name, value in self._inherited.items()
            if name.removesuffix("_FILE") not in given
        } | given


class Spawner(Runtime):
    name = "--spawn"

    def __init__(self, plan: Plan, context: RuntimeContext) -> None:
        super().__init__(context)
        self._plan, self._url = plan, context.url
        self._slots = {f"{plan.service}-{n + 1}": n for n in range(plan.config.replicas)}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._output: dict[str, deque[str]] = {key: deque(maxlen=LOG_LINES) for key in self._slots}
        self._started = {key: asyncio.Event() for key in self._slots}
        self._restarting: set[str] = set()
        self._restarts = dict.fromkeys(self._slots, 0)
        self.services = frozenset([plan.service])
        self._keepers = [asyncio.create_task(self._keep_running(key)) for key in self._slots]

    async def refresh(self) -> None:
        await asyncio.sleep(0)  # Lets a keeper that has just been told of an exit note it.
        for key, replica in self.replicas.items():
            self.replicas[key] = replace(replica, seen_at=self._clock())

    async def logs(self, key: str) -> str:
        return "".join(list(self._output[key]))

    async def restart(
        self, replica: Replica, stop_s: float, may_follow: Collection[str]
    ) -> RestartReport:
        key, process = replica.key, self._processes[replica.key]
        if process.pid == replica.pid and process.returncode is None:
            self._started[key].clear()
            self._restarting.add(key)
            await _stop(process, stop_s)
            await self._started[key].wait()
        return RestartReport()

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        grace_s = self._plan.config.stop_grace_s or DOCKER_STOP_GRACE_S
        await asyncio.gather(*(_stop(process, grace_s) for process in self._processes.values()))

    async def _keep_running(self, key: str) -> None:
        delay_s, exit_code = 0.0, None
        while True:
            started_at = self._clock()
            try:
                process = self._start(key, exit_code)
            except OSError as error:
                self.problem = f"cannot start {key}: {error.strerror}"
            else:
                self.problem = None
                exit_code = await in_thread(process.wait)
                _signal_group(process, signal.SIGKILL)  # Whatever a wrapper script left behind.
                self._restarts[key] += key not in self._restarting
                self.replicas[key] = replace(
                    self.replicas[key],
                    exited=True,
                    exit_code=exit_code,
                    restarts=self._restarts[key],
                )
                log.info("%s ended with exit code %d", key, exit_code)
                self._wake()
            healed = exit_code == SELF_EXIT_CODE or key in self._restarting
            crashed_early = not healed and self._clock() - started_at < _SHORT_LIFE_S
            delay_s = min(max(0.1, 2 * delay_s), _LONGEST_DELAY_S) if crashed_early else 0.0
            self._restarting.discard(key)
            await asyncio.sleep(delay_s)

    def _start(self, key: str, last_exit_code: int | None) -> subprocess.Popen[bytes]:
        plan = self._plan
        port = plan.first_port + self._slots[key] if plan.first_port else free_port()
        self._processes[key] = process = subprocess.Popen(
            plan.command,
            env=plan.environment(key, port, self._url),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=_die_with_parent(),
        )
        self.replicas[key] = Replica(
            key=key,
            service=plan.service,
            name=key,
            endpoint=Endpoint(f"http://127.0.0.1:{port}/health", "127.0.0.1", port),
            incarnation=f"{process.pid}@{self._clock():.3f}",
            pid=process.pid,
            seen_at=self._clock(),
            exit_code=last_exit_code,
            restarts=self._restarts[key],
            stop_grace_s=plan.config.stop_grace_s,
            restart_command=f"kill -9 {process.pid}",
        )
        threading.Thread(target=self._relay, args=(key, process), daemon=True).start()
        self._started[key].set()
        return process

    def _relay(self, key: str, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout as output:
            while line := output.readline(8192):
                text = printable(redact(line.decode(errors="replace").rstrip("\r\n")))
                self._output[key].append(text + "\n")
                with contextlib.suppress(OSError):
                    os.write(2, f"{key} | {text}\n".encode())


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


async def _stop(process: subprocess.Popen[bytes], stop_s: float) -> None:
    for number, wait_s in ((signal.SIGTERM, stop_s), (signal.SIGKILL, 5.0)):
        if process.poll() is None:
            _signal_group(process, number)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(in_thread(process.wait), wait_s)


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def _die_with_parent() -> Callable[[], object] | None:
    """If the watchdog is killed, its replicas drain and go, so the next does not double them."""
    prctl = getattr(ctypes.CDLL(None), "prctl", None)
    return prctl and (lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM)))
