"""Names the replicas that are known only by address, since an address can change hands."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from ...text import command_on
from ..facts import Observation


def identify(seen: Observation, names: Mapping[str, str]) -> tuple[Observation, dict[str, str]]:
    """Key such replicas by the id in their last answer.

    `names` holds that id for each address. Returns the observation and the new `names`.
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
    samples, new_names = dict(seen.samples), {}
    for replica in nameless:
        name, known = answered.get(replica.key), names.get(replica.key)
        if name is None:
            name = None if live[replica.service, known or ""] else known  # It may have moved.
        elif live[replica.service, name] > 1 or known == f"{name}@{replica.name}":
            name = f"{name}@{replica.name}"  # Two processes on one host, with no REPLICA_ID.
        if name is None:
            replicas.append(replica)
            continue
        new_names[replica.key] = name
        key, words = f"{replica.service}/{name}", replica.restart_by_id
        host = name.rpartition(":")[0] or name if replica.part_of else name
        command = command_on(words, host) if words else None
        replicas.append(replace(replica, key=key, name=name, restart_command=command))
        if replica.key in samples:
            samples[key] = samples.pop(replica.key)
    return replace(seen, replicas=tuple(replicas), samples=samples), new_names
