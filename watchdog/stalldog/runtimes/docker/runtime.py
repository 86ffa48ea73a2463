"""Keeps a picture of the engine's containers: events for speed, and a full list for truth."""

import asyncio
import contextlib
import math
import re
import signal
import socket
import threading
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from stalldog_agent.text import redact

from ... import log
from ...background import in_thread
from ...config import Config
from ...decide.facts import Replica, RestartReport, Stop
from .. import LOG_LINES, Runtime, RuntimeContext
from .containers import (
    PROJECT_LABEL,
    EngineSnapshot,
    Signalled,
    labels_of,
    networks_of,
    read_container,
)
from .engine import Engine, EngineError, Json
from .neighbours import Neighbours
from .restart import restart_container

_FULL_LIST_EVERY_S = 30.0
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
        self._signalled: dict[str, Signalled] = {}
        self._exit_codes: dict[str, int] = {}
        """From events: a container that runs again no longer shows its last one."""
        self._asked_to_stop: set[str] = set()
        """With a signal that lets a container drain. `docker kill` stands for a death."""
        self._stopped: dict[str, str | None] = {}
        """The project of each service whose last replica to end had been asked to."""
        self._restarting: set[str] = set()
        self._stale: set[str] = set()
        self._listed_at = -math.inf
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
        elif self._signalled or not self.replicas:  # Those states run out with time.
            self._publish()

    async def inspect(self, key: str) -> None:
        await self._read({key})

    async def logs(self, key: str) -> str:
        try:
            return redact(await in_thread(lambda: self.engine.logs(key, LOG_LINES)))
        except EngineError as error:
            return f"({error})"

    async def restart(
        self, replica: Replica, stop_s: float, may_follow: Collection[str]
    ) -> RestartReport:
        self._restarting.add(replica.key)
        try:
            call = partial(
                restart_container, self.engine, replica, stop_s, self.snapshot, may_follow
            )
            return await in_thread(call)
        finally:
            await self._read({replica.key})
            self._restarting.discard(replica.key)
            self._publish()
            if self._options.after_restart:
                self._options.after_restart(replica, stop_s)

    async def close(self) -> None:
        self._closed.set()
        self._reaction.cancel()

    async def _read(self, changed: Collection[str] | None) -> None:
        """List the containers, and inspect the changed and the new ones. None stands for all."""
        async with self._reading:  # So that an older picture never replaces a newer one.
            at = self._clock()
            try:
                self.snapshot = await in_thread(lambda: self._fetch(changed))
                self.problem = None
                self._listed_at = at if changed is None else self._listed_at
            except EngineError as error:
                self.problem = str(error)
            for key in self._signalled.keys() - self.snapshot.listed.keys():
                del self._signalled[key]
            self._publish()

    def _fetch(self, changed: Collection[str] | None) -> EngineSnapshot:
        listed = {container["Id"]: container for container in self.engine.containers()}
        own = _own_container(listed) or {}
        snapshot = EngineSnapshot(
            own_id=own.get("Id"),
            own_networks=set(networks_of(own)),
            remote_host=self.engine.remote_host,
            project=self._config.project or labels_of(own).get(PROJECT_LABEL, "*"),
            listed=listed,
        )
        for key, container in listed.items():
            if snapshot.in_project(container) and (
                settings := self._options.read_labels(labels_of(container))
            ):
                snapshot.watched[key] = settings
        needed = {key for keys in self._neighbours.find(snapshot).values() for key in keys}
        for key in {*snapshot.watched, *needed}:
            at, before = self._clock(), self.snapshot.inspected.get(key)
            if changed is not None and before and key not in {*changed, *needed}:
                snapshot.inspected[key] = before
            elif found := self.engine.inspect(key):
                snapshot.inspected[key] = found, at
        return snapshot

    def _publish(self) -> None:
        now, snapshot, replicas = self._clock(), self.snapshot, {}
        for key, settings in snapshot.watched.items() if now >= self._watch_from else ():
            if key not in snapshot.inspected:
                continue
            health = snapshot.inspected[key][0]["State"].get("Health") or {}
            if settings.only_with_check and not health.get("Status"):
                continue
            replica = read_container(key, snapshot, self._signalled.get(key), now)
            replica = replace(replica, exit_code=self._exit_codes.get(key, replica.exit_code))
            if key in self._restarting and replica.ignored == "stopped":
                replica = replace(replica, ignored=None)  # By us, and for a moment.
            if problem := self.problem:
                # Its restart policy is the engine's too, so an exit is no safer than a restart.
                replica = replace(replica, cannot_restart=problem, cannot_exit=problem)
            replicas[key] = replica
        self.replicas = _apart_by_project(replicas, snapshot)
        running = {
            labels_of(container).get(PROJECT_LABEL)
            for key, container in snapshot.listed.items()
            if container.get("State") == "running" and key != snapshot.own_id
        } - {None}
        self.stops = {
            service: Stop.ALONE if project in running else Stop.WITH_ITS_PROJECT
            for service, project in self._stopped.items()
        }
        self.declared = {need for need in snapshot.declared if need.container is None}
        self.readings = self._neighbours.read(snapshot, self._signalled)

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
        actor = event.get("Actor") or {}
        key, attributes = actor.get("ID", ""), actor.get("Attributes") or {}
        # A container that waits for its next start is stopped with no `kill` and no `die`.
        if event.get("Action") in ("kill", "stop") and key not in self._restarting:
            number, time_s = str(attributes.get("signal", "")), event.get("timeNano", 0) / 1e9
            if key not in self._signalled or time_s > self._signalled[key].engine_time_s:
                self._signalled[key] = Signalled(
                    int(number) if number.isdigit() else 15, time_s, self._clock()
                )
                self._publish()
        if replica := self.replicas.get(key):
            self._note_stop(replica, event.get("Action"), attributes)
        if event.get("Action") == "die" and key in self.snapshot.inspected:
            self._exit_codes[key] = int(attributes.get("exitCode") or 0)
        elif event.get("Action") == "destroy":
            self._exit_codes.pop(key, None)
        self._stale.add(key)
        self._on_event.set()

    def _note_stop(self, replica: Replica, action: str | None, attributes: Json) -> None:
        if replica.ignored == "one_off":
            return
        if action == "kill" and replica.told_to_stop:
            if attributes.get("signal") != str(signal.SIGKILL.value):
                self._asked_to_stop.add(replica.key)
        elif action == "die" and replica.key in self._asked_to_stop:
            self._asked_to_stop.discard(replica.key)
            self._stopped[replica.service] = attributes.get(PROJECT_LABEL)
        elif action == "stop" and replica.told_to_stop:
            self._stopped[replica.service] = attributes.get(PROJECT_LABEL)
        elif action in ("die", "start"):
            self._stopped.pop(replica.service, None)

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
