"""Redis clients and our Lua scripts. Every connection to Redis is made here."""

import re
from collections.abc import Sequence
from functools import cache
from hashlib import sha1
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError
from redis.retry import Retry

from . import sentinel
from .text import describe
from .urls import is_sentinel_url
from .values import ConfigError

_LUA = Path(__file__).with_name("lua")


def _options(timeout_s: float, retry: type[Retry | AsyncRetry]) -> dict[str, Any]:
    return {
        # A client must not retry: a fetch sent twice takes two jobs. It hangs up on a server that
        # has become a replica, since after a failover the same address may lead to the master.
        "retry": retry(NoBackoff(), 0),
        "retry_on_error": [redis.ReadOnlyError],
        "decode_responses": True,
        "encoding_errors": "replace",
        "max_connections": 2**31,
        "protocol": 2,
        "socket_connect_timeout": timeout_s,
        "socket_timeout": timeout_s,
    }


def sync_client(url: str, timeout_s: float) -> redis.Redis:
    try:
        if is_sentinel_url(url):
            client = sentinel.sync_client(url, _options(timeout_s, Retry))
        else:
            client = redis.Redis.from_url(url, **_options(timeout_s, Retry))
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # Refuses unknown options, without I/O.
    except (TypeError, ValueError, redis.RedisError) as error:
        raise ConfigError(f"the Redis URL has an unusable option: {describe(error)}") from None
    return client


def async_client(url: str, timeout_s: float) -> redis.asyncio.Redis:
    if is_sentinel_url(url):
        return sentinel.async_client(url, _options(timeout_s, AsyncRetry))
    return redis.asyncio.Redis.from_url(url, **_options(timeout_s, AsyncRetry))


@cache
def script(name: str) -> tuple[str, str]:
    """The source of `lua/NAME.lua`, with all that it calls before it, and its digest."""
    path = _LUA / f"{name}.lua"
    own = path.read_text()
    included = " ".join(re.findall(r"(?m)^-- include: (.*)", own)).split()
    shared = dict.fromkeys([_LUA / "common.lua", path.with_name("common.lua")])
    body = "".join(path.with_name(f"_{it}.lua").read_text() for it in dict.fromkeys(included)) + own
    borrowed = sorted(set(re.findall(r"\bbullmq\.([a-z]\w+)\(", body)))
    source = "".join(part.read_text() for part in shared) + "local bullmq = {}\n"
    source += "".join(map(_bullmq_function, borrowed)) + body
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()


def _bullmq_function(name: str) -> str:
    package = find_spec("bullmq")  # Not imported: a producer needs only its scripts.
    assert package
    assert package.origin
    (path,) = Path(package.origin).with_name("commands").glob(f"{name}-*.lua")
    source = path.read_text().replace("redis.call", "bullmq_call")
    return f"function bullmq.{name}(KEYS, ARGV)\n{source}\nend\n"


async def run_script_async(
    client: redis.asyncio.Redis, name: str, keys: Sequence[str], *args: Any
) -> Any:
    source, digest = script(name)
    try:
        return await client.evalsha(digest, len(keys), *keys, *args)
    except NoScriptError:
        return await client.eval(source, len(keys), *keys, *args)


def run_script(client: redis.Redis, name: str, keys: Sequence[str], *args: Any) -> Any:
    source, digest = script(name)
    try:
        return client.evalsha(digest, len(keys), *keys, *args)
    except NoScriptError:
        return client.eval(source, len(keys), *keys, *args)
