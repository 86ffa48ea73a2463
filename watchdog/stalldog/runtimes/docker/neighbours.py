"""Dependencies that are containers: declared as `container:NAME`, or hinted by `depends_on`."""

from collections.abc import Collection, Iterable

from ...config.declared import Declared
from ...decide.facts import Reading, Scope
from .containers import (
    PROJECT_LABEL,
    SERVICE_LABEL,
    EngineSnapshot,
    hints,
    is_one_off,
    labels_of,
    name_of,
)
from .engine import Json

_PREFIX = "container:"


class Neighbours:
    def __init__(self, configured: Iterable[Declared]) -> None:
        self._configured = list(configured)
        self._seen_running: set[str] = set()

    def find(self, snapshot: EngineSnapshot) -> dict[str, list[str]]:
        """For each such dependency, the ids of its containers."""
        listed = snapshot.listed
        hinted = {name for key in snapshot.watched for name in hints(listed[key], snapshot)}
        # What waits for the watchdog to start does not need it in order to work.
        others = [key for key in listed if key != snapshot.own_id]
        return {
            name: [key for key in others if name.removeprefix(_PREFIX) in _names(key, snapshot)]
            for name in self._declared(snapshot) | hinted
        }

    def read(self, snapshot: EngineSnapshot, signalled: Collection[str]) -> dict[str, Reading]:
        declared, readings = self._declared(snapshot), {}
        for name, keys in self.find(snapshot).items():
            found = [snapshot.inspected[key][0] for key in keys if key in snapshot.inspected]
            if any(details["State"].get("Running") for details in found):
                self._seen_running.add(name)
            elif all(map(_ran_to_its_end, found)) and not any(key in signalled for key in keys):
                self._seen_running.discard(name)
            if name not in declared and name not in self._seen_running:
                continue  # A hint at a set-up job, or at what is not there, holds nothing.
            troubles = [_trouble(details["State"]) for details in found] or ["it does not exist"]
            readings[name] = Reading(
                at=0.0,
                error=troubles[0] if all(troubles) else None,
                scope=Scope.DECLARED if name in declared else Scope.HINTED,
                host=name.removeprefix(_PREFIX).rpartition("/")[2],
                by_engine=True,
            )
        return readings

    def _declared(self, snapshot: EngineSnapshot) -> set[str]:
        return {need.name for need in (*self._configured, *snapshot.declared) if need.container}


def _names(key: str, snapshot: EngineSnapshot) -> list[str]:
    labels = labels_of(container := snapshot.listed[key])
    service = labels.get(SERVICE_LABEL, "")
    if is_one_off(container):
        return [name_of(container)]
    in_reach = [service] if snapshot.in_project(container) else []
    return [name_of(container), f"{labels.get(PROJECT_LABEL)}/{service}", *in_reach]


def _ran_to_its_end(details: Json) -> bool:
    policy = (details["HostConfig"].get("RestartPolicy") or {}).get("Name")
    by_itself = details["State"].get("ExitCode") == 0 and not details["State"].get("StoppedByUser")
    return by_itself and policy not in ("always", "unless-stopped")


def _trouble(state: Json) -> str | None:
    health = state.get("Health") or {}
    if state.get("Paused") or state.get("Restarting") or not state.get("Running"):
        return f"it is {state.get('Status') or 'not running'}"
    if health.get("Status") in ("starting", "unhealthy"):
        return f"it is {health['Status']}"
    # Its dependents' checks may run out of retries before its own does.
    return "its last health check failed" if health.get("FailingStreak") else None
