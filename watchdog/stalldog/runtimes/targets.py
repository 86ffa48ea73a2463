"""`--target`: replicas known only by address. No socket is needed, and none can be restarted."""

import os
import socket
from collections.abc import Sequence
from functools import partial
from ipaddress import ip_address
from itertools import chain
from urllib.parse import urlsplit

from ..background import KeyedTasks, in_thread, wait_briefly
from ..config.values import Target
from ..decide.facts import Endpoint, Replica
from . import Runtime, RuntimeContext

_LOOKUPS_AT_ONCE = 11
"""For each name."""


class Targets(Runtime):
    name = "--target"
    can_restart = False

    def __init__(self, targets: Sequence[Target], context: RuntimeContext) -> None:
        super().__init__(context)
        self._names = [target for target in targets if not _literal(target)]
        self._found = {each: _replicas(each, [ip]) for each in targets if (ip := _literal(each))}
        self.services = frozenset(target.service for target in targets)
        self._problems: dict[Target, str | None] = {}
        self._asked_at: dict[Target, float] = {}
        self._lookups = KeyedTasks()
        self._publish()

    async def refresh(self) -> None:
        # With no outside DNS, Docker takes ten seconds to deny a name whose containers are down.
        # One that crashes at its start would come and go meanwhile, so look-ups may overlap.
        turn, slow = int(self._clock()) % _LOOKUPS_AT_ONCE, bool(self._lookups.running)
        lookups = [
            self._lookups.start(f"{target} {turn}", partial(self._look_up, target))
            for target in self._names
        ]
        await wait_briefly(lookups, patience_s=0.1 if slow else 1)

    async def close(self) -> None:
        self._lookups.cancel()

    async def _look_up(self, target: Target) -> None:
        host, asked_at, problem = urlsplit(target.url).hostname or "", self._clock(), None
        try:
            found = _replicas(target, await in_thread(partial(_addresses, host)))
        except OSError as error:
            found, problem = [], f"{host} has no address ({error.strerror})"
        if asked_at < self._asked_at.get(target, asked_at):
            return
        self._asked_at[target] = asked_at
        if (found, problem) != (self._found.get(target), self._problems.get(target)):
            self._found[target], self._problems[target] = found, problem
            self._publish()

    def _publish(self) -> None:
        self.replicas = {replica.key: replica for replica in chain(*self._found.values())}
        self.problem = "; ".join(filter(None, self._problems.values())) or None
        self.unresolved = {target.service: why for target, why in self._problems.items() if why}


def _replicas(target: Target, addresses: Sequence[str]) -> list[Replica]:
    url = urlsplit(target.url)
    port = url.port or (443 if url.scheme == "https" else 80)
    # A replica's id is its host name, by which Kubernetes knows a pod and Docker a container.
    in_a_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    restart = "kubectl delete pod" if in_a_pod else "docker restart"
    # An engine's DNS names only the containers that run. A pod keeps its address while it crashes.
    in_a_container = any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv")))
    by_engine = in_a_container and not (in_a_pod or _literal(target))
    return [
        Replica(
            key=f"{target.service}@{address}:{port}",
            service=target.service,
            name=f"{address}:{port}",
            endpoint=Endpoint(target.url, address, port),
            cannot_restart="the watchdog has no Docker socket through which to restart it",
            restart_by_id=tuple(restart.split()),
            runs=by_engine and not ip_address(address).is_loopback,
        )
        for address in addresses
    ]


def _literal(target: Target) -> str | None:
    try:
        return str(ip_address(urlsplit(target.url).hostname or ""))
    except ValueError:
        return None


def _addresses(host: str) -> list[str]:
    """Of one IP version only: a replica with an address of each is still one replica."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    preferred = [entry for entry in found if entry[0] == socket.AF_INET] or found
    return sorted({str(entry[4][0]) for entry in preferred})
