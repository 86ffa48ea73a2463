"""Names the replicas that are known only by address, since an address can change hands."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from ...text import command_on
from ..facts import Observation, Replica, ServiceLimits

CONTAINER_ID = re.compile("[0-9a-f]{12}")
"""The host name of a container that was given none."""
_FURTHER_PORT = re.compile(r"(?=:\d+$)|$")


def identify(
    seen: Observation, ids: Mapping[str, str], limits: ServiceLimits
) -> tuple[Observation, dict[str, str]]:
    """Key such replicas by the id in their last answer.

    `ids` holds that id for each address. Returns the observation and the new `ids`.
    """
    nameless = [replica for replica in seen.replicas if replica.incarnation is None]
    if not nameless:
        return seen, {}

    answered = {
        replica.key: sample.health.replica.id
        for replica in nameless
        if (sample := seen.samples.get(replica.key)) and sample.health
    }
    live = Counter((r.service, answered[r.key]) for r in nameless if r.key in answered)
    replicas = [replica for replica in seen.replicas if replica.incarnation is not None]
    samples, new_ids = dict(seen.samples), {}
    for replica in nameless:
        id, known = answered.get(replica.key), ids.get(replica.key)
        if id is None:
            id = None if live[replica.service, known or ""] else known  # It may have moved.
        elif live[replica.service, id] > 1 or known == f"{id}@{replica.name}":
            id = f"{id}@{replica.name}"  # Two with one host name, and no REPLICA_ID.
        if id is None:
            replicas.append(replace(replica, name=_name(replica, None)))
            continue
        new_ids[replica.key], key = id, f"{replica.service}/{id}"
        command = _command(replica, id, limits.of(replica.service).restart_command)
        replicas.append(replace(replica, key=key, name=_name(replica, id), restart_command=command))
        if replica.key in samples:
            samples[key] = samples.pop(replica.key)
    return replace(seen, replicas=tuple(replicas), samples=samples), new_ids


def _host(replica: Replica, id: str) -> str:
    return _FURTHER_PORT.split(id.removesuffix(f"@{replica.name}"))[0]


def _name(replica: Replica, id: str | None) -> str:
    """An id that somebody chose is kept, if it tells the replica from the others."""
    chosen = id and not (CONTAINER_ID.fullmatch(_host(replica, id)) or "@" in id)
    if chosen or not (replica.known_as and replica.endpoint):
        return id or replica.name
    return replica.known_as + (f":{replica.endpoint.port}" if replica.part_of else "")


def _command(replica: Replica, id: str, stated: str | None) -> str | None:
    """None where nothing shows that the replica is a container, or what its engine calls it."""
    name, words = replica.known_as or _host(replica, id), replica.restart_by_id
    if stated:
        return stated.replace("{name}", shlex.quote(name))
    known = replica.known_as or CONTAINER_ID.fullmatch(name) or replica.manager
    return command_on(words, name) if words and known else replica.restart_command
