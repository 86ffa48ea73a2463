"""`--target`: replicas known only by address. No socket is needed, and none can be restarted."""

from collections.abc import Sequence
from functools import partial
from ipaddress import ip_address
from itertools import chain
from urllib.parse import urlsplit

from msgspec.structs import replace

from ..background import KeyedTasks, in_thread, wait_briefly
from ..config.values import Target
from ..decide.facts import Endpoint, Replica
from ..text import command_on
from . import Runtime, RuntimeContext
from .engine_dns import (
    addresses_of,
    container_at,
    engine_program,
    in_a_container,
    in_a_pod,
    kubectl,
    swarm_service,
)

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
        self._lookups, self._naming = KeyedTasks(), KeyedTasks()
        self._containers: dict[str, str] = {}
        """The name of the container at each address."""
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
        # In each round, since an address may pass to another container.
        slow, name = bool(self._naming.running), self._name
        naming = [self._naming.start(it, partial(name, it)) for it in self._engines_addresses()]
        await wait_briefly(naming, patience_s=0 if slow else 0.2)

    async def close(self) -> None:
        self._lookups.cancel()
        self._naming.cancel()

    def _engines_addresses(self) -> set[str]:
        """A host name with dots is another machine's, but for Swarm's."""
        return {
            replica.endpoint.address
            for target, replicas in self._found.items()
            if "." not in (urlsplit(target.url).hostname or "").removeprefix("tasks.")
            for replica in replicas
            if replica.runs and replica.endpoint
        }

    async def _name(self, address: str) -> None:
        believed = self._containers.get(address)
        name = await in_thread(partial(container_at, address, believed))
        if name and name != believed:
            self._containers[address] = name
            self._publish()

    async def _look_up(self, target: Target) -> None:
        host, asked_at, problem = urlsplit(target.url).hostname or "", self._clock(), None
        try:
            found = _replicas(target, await in_thread(partial(addresses_of, host)))
        except OSError as error:
            found, problem = [], f"{host} has no address ({error.strerror})"
        if asked_at < self._asked_at.get(target, asked_at):
            return
        self._asked_at[target] = asked_at
        if (found, problem) != (self._found.get(target), self._problems.get(target)):
            self._found[target], self._problems[target] = found, problem
            self._publish()

    def _publish(self) -> None:
        addresses = self._engines_addresses()
        self._containers = {it: name for it, name in self._containers.items() if it in addresses}
        self.replicas = {
            replica.key: _named(replica, self._containers.get(replica.endpoint.address))
            for replica in chain(*self._found.values())
            if replica.endpoint
        }
        self.problem = "; ".join(filter(None, self._problems.values())) or None
        self.unresolved = {target.service: why for target, why in self._problems.items() if why}


def _replicas(target: Target, addresses: Sequence[str]) -> list[Replica]:
    url = urlsplit(target.url)
    port = url.port or (443 if url.scheme == "https" else 80)
    # An engine's DNS names only the containers that run. A pod keeps its address while it crashes.
    by_engine = in_a_container() and not (in_a_pod() or _literal(target))
    replicas = [
        Replica(
            key=f"{target.service}@{address}:{port}",
            service=target.service,
            name=f"{address}:{port}",
            endpoint=Endpoint(target.url, address, port),
            cannot_restart="the watchdog has no Docker socket through which to restart it",
            restart_by_id=(engine_program(), "restart"),
            runs=by_engine and not ip_address(address).is_loopback,
        )
        for address in addresses
    ]
    # A replica's id is its host name, by which Kubernetes knows a pod and Docker a container.
    if in_a_pod():
        words = kubectl("delete pod", "" if _literal(target) else url.hostname or "")
        return [_managed(replica, "Kubernetes", words) for replica in replicas]
    if (url.hostname or "").startswith("tasks.") and by_engine:
        return [_managed(replica, "Swarm") for replica in replicas]
    return replicas


def _named(replica: Replica, container: str | None) -> Replica:
    replica = replace(replica, known_as=container)
    if container and (service := swarm_service(container)):
        # `docker restart` works on one node only, and leaves a second container beside Swarm's.
        command = command_on(("docker", "service", "update", "--force"), service)
        return replace(_managed(replica, "Swarm"), restart_command=command)
    return replica


def _managed(replica: Replica, manager: str, restart_by_id: tuple[str, ...] = ()) -> Replica:
    why = f"the watchdog cannot restart what {manager} runs"
    return replace(replica, manager=manager, cannot_restart=why, restart_by_id=restart_by_id)


def _literal(target: Target) -> str | None:
    try:
        return str(ip_address(urlsplit(target.url).hostname or ""))
    except ValueError:
        return None
