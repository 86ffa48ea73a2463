"""The running watchdog's state, as a command sees it."""

import contextlib
import difflib
import getpass
import os
import socket
import unicodedata
from typing import Any

from msgspec.structs import replace

from stalldog_agent.text import clean
from stalldog_agent.values import ConfigError, as_name, setting

from ..config import Config
from ..contact import cli_of
from ..decide.policy import Change, Policy, Verb, in_force
from ..decide.verdicts.rules import Case
from ..status import ReplicaStatus, Status
from ..store import records
from ..store.database import Database
from ..store.policy import COPY_NAME, StoredPolicy, read_copy, write_change, write_copy
from ..text import listed, span
from .output import Failure

POLL_S = 0.25
_PATIENCE_S = 5.0
_NAMED = 20


class State:
    """Reading creates nothing, so a mistyped folder is not mistaken for an empty one later."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.database = Database(config.state, patience_s=_PATIENCE_S)
        self._stored = StoredPolicy(self.database)
        self.refresh()

    def refresh(self) -> None:
        config, database = self._config, self.database
        exists = database.path.exists()
        self.status, self.damage = None, None
        if exists:
            self._stored.refresh()
            try:
                self.status = records.read_status(database)
            except records.Damaged as error:
                self.damage = f"{error}. The next watchdog to run sets it aside"
        self.services = records.read_services(database) if exists else []
        self.policy = Policy(
            configured=self.status.configured_mode if self.status else config.mode,
            configured_for=(self.status or config).service_modes,
            changes=self._stored.changes,
        )
        self.now = database.clock()
        self.stopped = not exists or database.read("SELECT holder FROM lease") == [(None,)]
        self.running = (
            self.status is not None
            and self.now - self.status.at < 3 * self.status.interval_s + 5
            and not self.stopped
        )

    @property
    def absence(self) -> str | None:
        """If no watchdog is running on this state, a sentence that says so."""
        folder = self.database.path.parent
        if self.damage:
            return self.damage
        if self.status is None and (folder / COPY_NAME).exists():
            return f"{self.database.path} has been emptied; the next round puts the policy back"
        if self.status is None:
            return f"no watchdog has run with its state in {folder}; is WATCHDOG_STATE the same?"
        if not self.running:
            ago = span(self.now - self.status.at)
            doubt = "" if self.stopped else ", or it cannot write there"
            return f"no watchdog is running on {folder}{doubt}; the last stored round was {ago} ago"
        return None

    def command(self, words: str) -> str:
        """A line that works where the operator types."""
        return f"{self.status.cli if self.status else cli_of(self._config)} {words}"

    def never_seen(self, service: str | None) -> str | None:
        """If a service is named that the watchdog does not know, a sentence that says so."""
        if not service or service in self.services:
            return None
        nearest = difflib.get_close_matches(service, self.services, n=1)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        return f"no service named {service} has ever been seen{hint}"

    @property
    def last_round(self) -> Status:
        if self.status is None:
            raise Failure(self.absence)
        return self.status

    def replica(self, name: str, service: str | None) -> ReplicaStatus:
        """The one that is named so exactly. A guess could end in a restart of another."""
        known = self.last_round.of(service)
        spellings = {name, unicodedata.normalize("NFKC", name)}  # A chat shows look-alike signs.
        found = [it for it in known if spellings & {it.replica, clean(it.replica)}]
        if not found and len(by_id := [it for it in known if it.replica_id in spellings]) == 1:
            found = by_id
        if len(found) > 1:
            services = " and ".join(replica.service for replica in found)
            raise ConfigError(f"{services} each have a replica named {name}; give --service")
        if not found:
            names = [replica.replica for replica in known]
            hint = (
                f"the replicas are: {listed(names, _NAMED)}" if names else "the watchdog sees none"
            )
            raise ConfigError(f"no replica is named {name!r}; {hint}")
        return found[0]

    def replicas(self, service: str | None = None) -> list[ReplicaStatus]:
        """Those that are judged."""
        known = self.status.of(service) if self.status else []
        return [replica for replica in known if replica.verdict != "ignored"]

    def record(
        self, verb: Verb, service: str | None, why: str, for_s: float = 0, **more: Any
    ) -> Change:
        if service not in (None, *self.services):
            service = setting("--service", as_name, service)
        with self.database.write() as connection:
            self.now = at = self.database.clock()
            more |= {"until": at + for_s if for_s else None, "who": _who(), "why": clean(why)}
            change = Change(verb=verb, service=service, at=at, **more)
            write_change(connection, change)
        # With no watchdog running, an older copy could put back a mode that heals more.
        if (copied := read_copy(folder := self.database.path.parent)) is not None:
            with contextlib.suppress(OSError):
                write_copy(folder, in_force([*copied, change], at))
        self.policy = replace(self.policy, changes=(*self.policy.changes, change))
        return change

    def case(self, replica: ReplicaStatus) -> Case:
        for case in records.read_cases(self.database):
            if (case.replica.service, case.replica.name) == (replica.service, replica.replica):
                return case
        raise Failure(f"{replica.replica} has just gone")


def _who() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return clean(f"{user}@{socket.gethostname()}")
