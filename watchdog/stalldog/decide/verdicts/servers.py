"""Which server a replica means by `redis` and by `postgres`, since a service may have its own."""

import dataclasses
from collections.abc import Mapping

from msgspec.structs import replace

from stalldog_agent.contract import Health

from ..facts import Observation, ServiceLimits
from .tracks import Track


def name_servers(
    seen: Observation, tracks: Mapping[str, Track], limits: ServiceLimits
) -> Observation:
    """Give each replica its service's dependencies, and call them so in its answer too."""
    replicas, samples = [], dict(seen.samples)
    for replica in seen.replicas:
        own, sample = limits.of(replica.service), samples.get(replica.key)
        health = sample.health if sample else None
        servers, orders_via = own.servers, own.servers.get("redis")
        foreign = f"redis:{replica.service}"
        foreign += ":other" if foreign == orders_via else ""
        said = health.shared.dependencies.get("redis") if health else None
        last_named = tracks[replica.key].reports if replica.key in tracks else ()
        if said.foreign if said else foreign in last_named:
            servers, orders_via = {**servers, "redis": foreign}, None
        if health and health.replica.orders_via == "url":
            orders_via = "url"
        if sample and health and any(kind != name for kind, name in servers.items()):
            samples[replica.key] = replace(sample, health=_renamed(health, servers))
        needs = replica.depends_on + own.depends_on
        replicas.append(replace(replica, servers=servers, orders_via=orders_via, depends_on=needs))
    return replace(seen, replicas=tuple(replicas), samples=samples)


def _renamed(health: Health, names: Mapping[str, str]) -> Health:
    def name(kind: str) -> str:
        return names.get(kind, kind)

    said = {name(kind): word for kind, word in health.shared.dependencies.items()}
    consumers = tuple(
        dataclasses.replace(consumer, needs=consumer.needs and tuple(map(name, consumer.needs)))
        for consumer in health.local.consumers
    )
    local = dataclasses.replace(health.local, consumers=consumers)
    shared = dataclasses.replace(health.shared, dependencies=said)
    return dataclasses.replace(health, local=local, shared=shared)
