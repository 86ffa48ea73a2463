"""What a heal may end, in a container that runs more than the one replica."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from ...text import listed
from ..facts import Observation, Replica, ServiceLimits
from .tracks import Track

_WRAPPER = re.compile(
    r"(ba|da|a|z)?sh|.*\.sh|(docker-|dumb-)?init|(tini|catatonit)(-.*)?|(docker-)?entryp.*"
    r"|su|sudo|runuser|timeout|(npm|pnpm|yarn)( .*)?|uv|s6-svscan|runsvdir|rc\.init"
)
"""It ends when its child does. The kernel keeps 15 characters of a name."""
_SUPERVISOR = re.compile(r"supervisord|s6-supervise|runsv|circusd|systemd|(PM2|pm2).*")
_WEB_SERVER = re.compile(r"(uvi|guni|hyper)corn.*|granian.*|daphne|uwsgi|nginx|apache2|httpd|caddy")
"""After `worker & exec web` it is the worker's parent, and would never start it again."""
_PLUMBING = re.compile(r"s6-.*|tee|cat|tail|sleep|logger|svlogd|esbuild")


def mind_containers(
    seen: Observation, tracks: Mapping[str, Track], limits: ServiceLimits
) -> Observation:
    replicas = []
    for replica in seen.replicas:
        sample, track = seen.samples.get(replica.key), tracks.get(replica.key)
        health = sample.health if sample else None
        container = health.replica.container if health else track.container if track else None
        if container and not replica.pid:  # What we spawn is restarted alone, wherever it runs.
            replica = replace(replica, container=container)
        if replica.container or replica.one_of_several:
            replica = _smallest_heal(replica, limits.of(replica.service).restart_shared)
        replicas.append(replica)
    return replace(seen, replicas=tuple(replicas))


def _smallest_heal(replica: Replica, allowed: bool) -> Replica:
    container = replica.container
    parents, beside = (container.parents, container.beside) if container else ((), ())
    others = sorted({*filter(_is_a_program, beside), *filter(_WEB_SERVER.fullmatch, parents)})
    obstacle = None
    if (others or replica.one_of_several) and not allowed:
        what = listed(others, 3) or "other workers"
        obstacle = f"that would end {what} in its container too, and restart_shared is off"
    replica = replace(
        replica,
        shares=bool(others) or replica.one_of_several,
        cannot_restart=replica.cannot_restart or obstacle,
    )
    if container is None:
        return replica
    if container.detached or any(map(_SUPERVISOR.fullmatch, parents)):
        return replace(replica, cannot_exit=None)  # It needs no restart policy.
    if not others or not all(_WRAPPER.fullmatch(it) or _WEB_SERVER.fullmatch(it) for it in parents):
        return replica
    if container.replaceable:
        return replace(replica, cannot_exit=None, in_place=True)
    return replace(replica, cannot_exit=replica.cannot_exit or obstacle)


def _is_a_program(name: str) -> bool:
    return not any(kind.fullmatch(name) for kind in (_WRAPPER, _SUPERVISOR, _PLUMBING))
