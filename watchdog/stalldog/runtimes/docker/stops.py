"""Tells an operator's stop from a death, by the engine's events and Podman's states. No I/O."""

import signal
from collections.abc import Collection

from ...decide.facts import Replica, Stop
from .containers import PROJECT_LABEL, EngineSnapshot, Signalled, labels_of, unix_s
from .engine import Json

_KILLED = 128 + signal.SIGKILL


class Stops:
    def __init__(self) -> None:
        self.signalled: dict[str, Signalled] = {}
        self.exit_codes: dict[str, int] = {}
        """From events: a container that runs again no longer shows its last one."""
        self._asked_to_stop: dict[str, str | None] = {}
        """Which incarnation, with a signal that lets it drain. `docker kill` stands for a death."""
        self._stopped: dict[str, str | None] = {}
        """The project of each service whose last replica to end had been asked to."""

    def by_service(self, snapshot: EngineSnapshot) -> dict[str, Stop]:
        running = {
            labels_of(container).get(PROJECT_LABEL)
            for key, container in snapshot.listed.items()
            if container.get("State") == "running" and key != snapshot.own_id
        } - {None}
        return {
            service: Stop.ALONE if project in running else Stop.WITH_ITS_PROJECT
            for service, project in self._stopped.items()
        }

    def note_signal(self, key: str, event: Json, now: float) -> bool:
        """Was it news? A container that waits for its next start is stopped with no `kill`."""
        time_s, known = event.get("timeNano", 0) / 1e9, self.signalled.get(key)
        if event.get("Action") not in ("kill", "stop") or (known and time_s <= known.engine_time_s):
            return False
        given = str(_attributes(event).get("signal", ""))
        unnamed = signal.SIGTERM if event["Action"] == "stop" else None
        self.signalled[key] = Signalled(int(given) if given.isdigit() else unnamed, time_s, now)
        return True

    def note_event(self, replica: Replica, event: Json) -> None:
        action, attributes, key = event.get("Action"), _attributes(event), replica.key
        if action == "die":
            self.exit_codes[key] = int(attributes.get("exitCode") or 0)
        if replica.ignored == "one_off":
            return
        if action == "kill" and "signal" not in attributes:
            self._asked_to_stop.pop(key, None)  # How it ends will tell.
        elif action == "kill" and replica.told_to_stop:
            if attributes["signal"] != str(signal.SIGKILL.value):
                self._asked_to_stop[key] = replica.incarnation
        elif action == "stop" and replica.told_to_stop:
            self._asked_to_stop[key] = replica.incarnation  # Podman's `die` is still to come.
            self._stopped[replica.service] = attributes.get(PROJECT_LABEL)
        elif action == "die" and self._was_asked(replica, event):
            self._stopped[replica.service] = attributes.get(PROJECT_LABEL)
        elif action in ("die", "start"):
            self._stopped.pop(replica.service, None)

    def note_states(
        self,
        replicas: Collection[Replica],
        before: EngineSnapshot,
        after: EngineSnapshot,
        now: float,
    ) -> None:
        """`podman stop` has no event as it begins, and often none but `die` as it ends."""
        for replica in replicas:
            old, key = before.inspected[replica.key][0], replica.key
            state = after.inspected[key][0]["State"] if key in after.inspected else None
            started_at = (state or old["State"]).get("StartedAt", "")
            started_s, known = unix_s(started_at), self.signalled.get(key)
            if known and known.engine_time_s < started_s:
                known = None
            if state and state["Stopping"]:
                stopped = known is None or known.number is None
            elif replica.ignored == "stopped" or (known and known.number is None):
                stopped = False  # It is old news, or `podman kill`.
            elif state:
                stopped = state["StoppedByUser"] and not state["Running"]
            else:  # Only `--rm` removes a container that has died by itself.
                stopped = key not in after.listed and not old["HostConfig"].get("AutoRemove")
            if not stopped:
                continue
            self.signalled[key] = Signalled(
                signal.SIGTERM, known.engine_time_s if known else started_s, now
            )
            self._asked_to_stop[key] = started_at
            if not (state and state["Running"]) and replica.ignored != "one_off":
                self._stopped[replica.service] = labels_of(old).get(PROJECT_LABEL)

    def keep_only(self, keys: Collection[str]) -> None:
        for known in (self.signalled, self.exit_codes, self._asked_to_stop):
            for key in [key for key in known if key not in keys]:
                del known[key]

    def _was_asked(self, replica: Replica, death: Json) -> bool:
        if self._asked_to_stop.get(replica.key) == replica.incarnation:
            return True
        sent = self.signalled.get(replica.key)
        if sent is None or sent.number is not None:
            return False
        # After `podman kill`, only its end shows which signal that was.
        killed = self.exit_codes[replica.key] == _KILLED
        return not killed and sent.explains(death.get("timeNano", 0) / 1e9, replica.stop_grace_s)


def _attributes(event: Json) -> Json:
    return (event.get("Actor") or {}).get("Attributes") or {}
