"""Can the watchdog use its Redis and its Postgres, and is that Redis fit to hold a queue?"""

from collections.abc import Iterator
from contextlib import closing

from redis import RedisError

from stalldog_agent.clients.connect import sync_client
from stalldog_agent.text import describe
from stalldog_agent.values import ConfigError

from ...config import Config
from ...observe.dependencies import TIMEOUT_S, probes_for
from .note import Note


def check_dependencies(config: Config) -> Iterator[Note]:
    for name, make_probe in probes_for(config).items():
        with closing(make_probe()) as probe:
            try:
                probe()
            except ConfigError as error:
                fix = "Correct its URL: the user, the password, the database or the options."
                yield Note("problem", f"{name} refuses the probe: {describe(error)}", fix)
            except Exception as error:
                fix = "See that it runs at that host and port, on a network of the watchdog's."
                yield Note("problem", f"{name} does not work: {describe(error)}", fix)
            else:
                yield Note("ok", f"{name} answers")
                if probe.url in config.servers("redis"):
                    yield _eviction(name, probe.url)


def _eviction(name: str, url: str) -> Note:
    fix = "Run Redis with --maxmemory-policy noeviction, and give a cache a Redis of its own."
    try:
        with sync_client(url, TIMEOUT_S) as client:
            info = client.info()  # Hosted servers allow this, where they deny CONFIG GET.
    except RedisError as error:
        return Note(
            "warning", f"{name} does not say whether it evicts keys: {describe(error)}", fix
        )
    policy = info.get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        return Note("ok", f"{name} evicts no keys")
    loses = "jobs" if policy.startswith("allkeys") else "the locks of running jobs"
    text = f"{name} has maxmemory-policy {policy}, so it evicts {loses} when it is full"
    if not info.get("maxmemory"):
        return Note("warning", f"{text}, though it has no maxmemory yet", fix)
    return Note("problem", f"{text} ({info.get('evicted_keys', 0)} keys so far)", fix)
