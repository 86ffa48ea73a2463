"""Keeps a picture of the engine's containers: events for speed, and a full list for truth."""

import asyncio
import contextlib
import math
import re
import socket
import threading
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from stalldog_agent.text import describe, redact

from ... import log
from ...background import in_thread
from ...config import Config
from ...decide.facts import Replica, RestartReport
from .. import LOG_LINES, Runtime, RuntimeContext
from . import podman
from .containers import (
    PROJECT_LABEL,
    EngineSnapshot,
    host_address,
    labels_of,
    networks_of,
    read_container,
)
from .engine import Engine, EngineError, Json
from .neighbours import Neighbours
from .restart import restart_container
from .stops import Stops

_FULL_LIST_EVERY_S = 30.0
_PODMAN_LIST_EVERY_S = 3.0
"""No event says that a `podman stop` has begun. Its list locks each container, so is not cheap."""
_SLOW_ANSWER_S = 0.4
"""The round that asked may have gone on by then, and its heal must not wait for the next."""
_RECONNECT_S = 1.0


class Docker(Runtime):
    name = "Docker"

    def __init__(self, engine: Engine, config: Config, context: RuntimeContext) -> None:
        super().__init__(context)
        self.engine = engine
        self._config, self._options = config, config.docker_options
        self._neighbours = Neighbours(config.declared)
        self._watch_from = self._clock() + self._options.start_delay_s
        self._loop = asyncio.get_running_loop()
        self.snapshot = EngineSnapshot()
        self._stops = Stops()
        self._restarting: dict[str, Replica] = {}
        """Each as it was when our call began, but marked once its process has ended."""
        self._stale: set[str] = set()
        self._listed_at = self._read_at = -math.inf
        self._following = False
        self._reading = asyncio.Lock()
        self._on_event = asyncio.Event()
        self._closed = threading.Event()
        self._reaction = asyncio.create_task(self._react_to_events())
        threading.Thread(target=self._follow_events, name="docker-events", daemon=True).start()

    async def refresh(self) -> None:
        due = self._clock() - self._listed_at > _FULL_LIST_EVERY_S
        if due or self.problem or not self._following:
            await self._read(None)
        elif any(reading.error for reading in self.readings.values()):
            await self._read(())  # No event says that a failing check has passed again.
        elif self.snapshot.podman and self._clock() - self._read_at > _PODMAN_LIST_EVERY_S:
            await self._read(())
        elif self._stops.signalled or not self.replicas:  # Those states run out with time.
            self._publish()

    async def inspect(self, key: str) -> None:
        asked_at = self._clock()
        await self._read({key})
        if self._clock() - asked_at > _SLOW_ANSWER_S:
            self._wake()

    async def logs(self, key: str) -> str:
        try:
            return redact(await in_thread(lambda: self.engine.logs(key, LOG_LINES)))
        except EngineError as error:
            return f"({error})"

    async def restart(
        self, replica: Replica, stop_s: float, may_follow: Collection[str]
    ) -> RestartReport:
        def still_may(key: str) -> bool:  # An operator may stop it while the first one drains.
            return key in may_follow and not self.replicas.get(key, replica).told_to_stop

        self._restarting[replica.key] = replica
        try:
            call = partial(
                restart_container, self.engine, replica, stop_s, self.snapshot, still_may
            )
            return await in_thread(call)
        finally:
            await self._read({replica.key})
            self._restarting.pop(replica.key, None)
            self._publish()
            if self._options.after_restart:
                self._options.after_restart(replica, stop_s)

    async def close(self) -> None:
        self._closed.set()
        self._reaction.cancel()

    async def _read(self, changed: Collection[str] | None) -> None:
        """List the containers, and inspect the changed and the new ones. None stands for all."""
        async with self._reading:  # So that an older picture never replaces a newer one.
            at, before, ours = self._clock(), self.snapshot, set(self._restarting)
            try:
                self.snapshot = await in_thread(lambda: self._fetch(changed))
                self.problem, self._read_at = None, self._clock()
                self._listed_at = at if changed is None else self._listed_at
            except EngineError as error:
                self.problem = str(error)
            except (AttributeError, KeyError, TypeError) as error:
                # The log alone would leave it silent, as if all were well.
                self.problem = f"the engine's answer is not understood: {describe(error)}"
            if self.snapshot.podman and before.podman:
                ours.update(self._restarting)
                others = [replica for key, replica in self.replicas.items() if key not in ours]
                self._stops.note_states(others, before, self.snapshot, self._clock())
            self._stops.keep_only(self.snapshot.listed)
            self._publish()

    def _fetch(self, changed: Collection[str] | None) -> EngineSnapshot:
        listed = {container["Id"]: container for container in self.engine.containers()}
        if self.engine.is_podman:
            self._add_network_modes(listed)
        own = _own_container(listed) or {}
        snapshot = EngineSnapshot(
            own_id=own.get("Id"),
            own_networks=set(networks_of(own)),
            host_address=host_address(own, listed, self.engine.remote_host),
            podman=self.engine.is_podman,
            project=self._config.project or labels_of(own).get(PROJECT_LABEL, "*"),
            listed=listed,
        )
        for key, container in listed.items():
            settings = snapshot.in_project(container) and self._options.read_labels(
                labels_of(container)
            )
            # Watching all the containers of the host does not mean watching its own.
            if settings and not (settings.only_with_check and key == snapshot.own_id):
                snapshot.watched[key] = settings
        needed = {key for keys in self._neighbours.find(snapshot).values() for key in keys}
        for key in {*snapshot.watched, *needed}:
            at, before = self._clock(), self.snapshot.inspected.get(key)
            same = listed[key].get("State") == self.snapshot.listed.get(key, {}).get("State")
            if changed is not None and before and same and key not in {*changed, *needed}:
                snapshot.inspected[key] = before
            elif found := self._inspect(key, snapshot):
                snapshot.inspected[key] = found, at
            else:
                del listed[key]
                snapshot.watched.pop(key, None)
        return snapshot

    def _inspect(self, key: str, snapshot: EngineSnapshot) -> Json | None:
        found = self.engine.inspect(key)
        if not (found and snapshot.podman):
            return found
        ended = not found["State"].get("Running")
        native_state = self.engine.podman_state(key) if ended or key in snapshot.watched else {}
        if ended and not native_state and not self.engine.inspect(key):
            return None  # Removed between the calls. Without that state it would seem to have died.
        return podman.as_docker(found, native_state)

    def _add_network_modes(self, listed: dict[str, Json]) -> None:
        """Podman's list lacks them. A container keeps its own for life, so it is asked once."""
        for key, container in listed.items():
            known = self.snapshot.listed.get(key) or self.engine.inspect(key) or {}
            mode = (known.get("HostConfig") or {}).get("NetworkMode", "")
            container["HostConfig"] = {"NetworkMode": mode}

    def _publish(self) -> None:
        now, snapshot, replicas = self._clock(), self.snapshot, {}
        for key, settings in snapshot.watched.items() if now >= self._watch_from else ():
            health = snapshot.inspected[key][0]["State"].get("Health") or {}
            if settings.only_with_check and not health.get("Status"):
                continue
            replica = read_container(key, snapshot, self._stops.signalled.get(key), now)
            replica = replace(replica, exit_code=self._stops.exit_codes.get(key, replica.exit_code))
            if old := self._restarting.get(key):
                if replica.ignored == "stopped":  # By us, and for a moment.
                    replica = replace(replica, ignored=None)
                if old.exited and old.incarnation == replica.incarnation:
                    replica = replace(replica, exited=True)
            if problem := self.problem:
                # Its restart policy is the engine's too, so an exit is no safer than a restart.
                replica = replace(replica, cannot_restart=problem, cannot_exit=problem)
            replicas[key] = replica
        self.replicas = _apart_by_project(replicas, snapshot)
        self.stops = self._stops.by_service(snapshot)
        self.declared = {need for need in snapshot.declared if need.container is None}
        self.readings = self._neighbours.read(snapshot, self._stops.signalled)

    def _follow_events(self) -> None:
        reported = None
        while not self._closed.is_set():
            try:
                for event in self.engine.events():
                    reported = None
                    if self._closed.is_set():
                        return
                    self._post(self._note_event, event)
                problem = "the stream ended"
            except EngineError as error:
                problem = str(error)
            if problem != reported and not self._closed.is_set():
                log.warning("no Docker events, so each round lists the containers: %s", problem)
            reported = problem
            self._post(setattr, self, "_following", False)
            self._closed.wait(_RECONNECT_S)

    def _post(self, call: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(call, *arguments)

    def _note_event(self, event: Json | None) -> None:
        if event is None:  # Just connected, and anything may have happened meanwhile.
            self._following, self._listed_at = True, -math.inf
            return
        key = (event.get("Actor") or {}).get("ID", "")
        if event.get("HealthStatus") and not self._is_other_health(key, event["HealthStatus"]):
            return  # Podman tells of every check, and Docker only of a change.
        if key not in self._restarting:
            if self._stops.note_signal(key, event, self._clock()):
                self._publish()
        elif event.get("Action") == "die":  # Podman answers nothing more until it has started it.
            self._restarting[key] = replace(self._restarting[key], exited=True)
            self._publish()
        if replica := self.replicas.get(key):
            self._stops.note_event(replica, event)
        self._stale.add(key)
        self._on_event.set()

    def _is_other_health(self, key: str, status: str) -> bool:
        if key not in self.snapshot.inspected:
            return False
        health = self.snapshot.inspected[key][0]["State"].get("Health") or {}
        return status != health.get("Status")

    async def _react_to_events(self) -> None:
        while True:
            await self._on_event.wait()
            self._on_event.clear()
            stale, self._stale = self._stale, set()
            watched = not stale.isdisjoint(self.snapshot.inspected)
            await self._read(stale)
            if watched:
                self._wake()


def _apart_by_project(replicas: dict[str, Replica], snapshot: EngineSnapshot) -> dict[str, Replica]:
    """Two projects' services of one name must not share a budget, or wait for each other."""
    project = {key: labels_of(snapshot.listed[key]).get(PROJECT_LABEL) for key in replicas}
    namesakes = Counter(
        name for name, _ in {(replica.service, project[key]) for key, replica in replicas.items()}
    )
    return {
        key: replace(replica, service=f"{project[key]}/{replica.service}")
        if namesakes[replica.service] > 1 and project[key]
        else replica
        for key, replica in replicas.items()
    }


def _own_container(listed: dict[str, Json]) -> Json | None:
    """Docker mounts /etc/hostname from a folder named for the container, whatever its host name."""
    mounts = ""
    with contextlib.suppress(OSError):
        mounts = Path("/proc/self/mountinfo").read_text()
    ids = re.findall(r"containers/([0-9a-f]{64})/\S*hostname /etc/hostname ", mounts)
    host_name = socket.gethostname()
    if re.fullmatch("[0-9a-f]{12}", host_name):
        ids += [key for key in listed if key.startswith(host_name)]
    return next((listed[key] for key in ids if key in listed), None)
