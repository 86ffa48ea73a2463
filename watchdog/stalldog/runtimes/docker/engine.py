"""The Docker Engine API, with each way of failing put in words that say what to fix.

Every method blocks, and raises only `EngineError`.
"""

import os
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import docker
from docker.errors import APIError, DockerException
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env, parse_host

from stalldog_agent.text import clean, describe
from stalldog_agent.values import ConfigError

from ...config.docker import DockerOptions

Json = dict[str, Any]

_DEFAULT_SOCKET = "/var/run/docker.sock"
_USUAL = DockerOptions()
_EVENTS = [
    *("start", "die", "kill", "stop", "pause", "unpause"),
    *("destroy", "rename", "update", "health_status"),
    *("remove", "cleanup"),  # Podman's.
]
_PODMAN_HISTORY_S = 3600
"""Docker keeps 256 events. Podman's journal may hold one for each health check of months."""


class EngineError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, if the engine or a proxy answered."""


class _Client(docker.APIClient):
    is_podman = False

    def request(self, *arguments: Any, **options: Any) -> Any:
        # Else REQUESTS_CA_BUNDLE would replace the engine's CA, and HTTP_PROXY divert the calls.
        self.trust_env = False
        response = super().request(*arguments, **options)
        self.is_podman |= "Libpod-Api-Version" in response.headers
        if options.get("stream") and not response.ok:  # Else it would seem to have ended.
            raise APIError(response.reason, response, response.text)
        return response


class Engine:
    def __init__(self, environ: Mapping[str, str], options: DockerOptions = _USUAL) -> None:
        environ = {**environ, "DOCKER_HOST": options.host} if options.host else dict(environ)
        try:
            self._options: Json = {**kwargs_from_env(environ), "timeout": options.timeout_s}
            if options.tls_files:
                authority, certificate, key = options.tls_files
                self._options["tls"] = TLSConfig((certificate, key), authority, verify=True)
            self.host: str = self._options.setdefault("base_url", _default_host(environ))
            parse_host(self.host)
        except (DockerException, ValueError) as error:
            raise ConfigError(f"DOCKER_HOST: {describe(error)}") from None
        self._api: _Client | None = None
        self.is_podman = False
        """Known once the engine has answered."""

    @property
    def remote_host(self) -> str | None:
        return None if self.host.startswith("unix:") else urlsplit(self.host).hostname

    def containers(self) -> list[Json]:
        with self._call("list containers") as api:
            return list(api.containers(all=True))

    def inspect(self, container_id: str) -> Json | None:
        try:
            with self._call("inspect a container") as api:
                return dict(api.inspect_container(container_id))
        except EngineError as error:
            if error.status == 404:
                return None
            raise

    def podman_state(self, container_id: str) -> Json:
        """From Podman's own API. Empty if the container has gone, or a socket proxy denies it."""
        with self._call("inspect a container") as api:
            url = f"{api.base_url}/v4.0.0/libpod/containers/{container_id}/json"
            response = api.get(url, timeout=api.timeout)
            return dict(response.json()["State"]) if response.ok else {}

    def logs(self, container_id: str, lines: int) -> str:
        with self._call("read logs") as api:
            return api.logs(container_id, tail=lines, timestamps=True).decode(errors="replace")

    def restart(self, container_id: str, stop_s: int) -> None:
        with self._call("restart a container") as api:
            api.restart(container_id, timeout=stop_s)

    def start(self, container_id: str) -> None:
        with self._call("start a container") as api:
            api.start(container_id)

    def events(self) -> Iterator[Json | None]:
        """None once connected, then what the engine still remembers, then events as they come."""
        with self._call("follow events") as api:
            since = int(time.time()) - _PODMAN_HISTORY_S if self.is_podman else 1
            stream = api.events(
                since=since, filters={"type": "container", "event": _EVENTS}, decode=True
            )
            yield None
            yield from stream

    @contextmanager
    def _call(self, purpose: str) -> Iterator[docker.APIClient]:
        try:
            # "auto" asks the engine for its API version, again after each loss of the connection.
            api = self._api or _Client(version="auto", **self._options)
            self._api, self.is_podman = api, api.is_podman
            yield api
        except (DockerException, OSError, ValueError) as error:
            causes = list(_causes(error))
            refusal = next((cause for cause in causes if isinstance(cause, APIError)), None)
            if refusal is None or refusal.status_code == 400:
                self._api = None
            if refusal is None:
                raise EngineError(self._explain(causes)) from None
            raise EngineError(_refused(refusal, purpose), refusal.status_code) from None

    def _explain(self, causes: list[BaseException]) -> str:
        def caused_by(kind: type[BaseException]) -> bool:
            return any(isinstance(cause, kind) for cause in causes)

        if self.remote_host is None:
            path = "/" + self.host.removeprefix("unix:").lstrip("/")
            try:
                found = os.stat(path)
            except PermissionError:
                return f"this user may not look into the folder of {path}"
            except OSError:
                return f"there is no Docker socket at {path}; mount it, or set DOCKER_HOST"
            if stat.S_ISDIR(found.st_mode):
                return f"{path} is a directory, as Docker makes when a mount's source is missing"
            if caused_by(PermissionError):
                return f"this user may not open {path}; add it to group {found.st_gid}"
        if caused_by(ConnectionRefusedError):
            return f"{clean(self.host)} refuses connections; is the engine running?"
        if caused_by(TimeoutError):
            return f"{clean(self.host)} did not answer in time"
        return f"the connection to {clean(self.host)} failed: {describe(causes[-1])}"


def _refused(error: APIError, purpose: str) -> str:
    words = clean(str(error.explanation or "no message"), 400)
    if error.status_code in (401, 403, 405):
        return f"not allowed to {purpose} (HTTP {error.status_code}); is a socket proxy denying it?"
    return f"the engine could not {purpose}: {words}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _default_host(environ: Mapping[str, str]) -> str:
    """The usual socket, or else a rootless Docker's or Podman's."""
    own = environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    paths = (_DEFAULT_SOCKET, f"{own}/docker.sock", f"{own}/podman/podman.sock")
    return "unix://" + next(filter(os.path.exists, paths), _DEFAULT_SOCKET)
