"""Redis clients and our Lua scripts. Every connection to Redis is made here."""

from collections.abc import Sequence
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import Any

import redis
import redis.asyncio
from redis.exceptions import NoScriptError

from .text import describe
from .values import ConfigError

_LUA = Path(__file__).with_name("lua")


def _options(timeout_s: float) -> dict[str, Any]:
    # Clients made from a URL do not retry, and must not: a fetch sent twice takes two jobs.
    return {
        "decode_responses": True,
        "encoding_errors": "replace",
        "max_connections": 2**31,
        "protocol": 2,
        "socket_connect_timeout": timeout_s,
        "socket_timeout": timeout_s,
    }


def sync_client(url: str, timeout_s: float) -> redis.Redis:
    try:
        client = redis.Redis.from_url(url, **_options(timeout_s))
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # Refuses unknown options, without I/O.
    except (TypeError, ValueError, redis.RedisError) as error:
        raise ConfigError(f"the Redis URL has an unusable option: {describe(error)}") from None
    return client


def async_client(url: str, timeout_s: float) -> redis.asyncio.Redis:
    return redis.asyncio.Redis.from_url(url, **_options(timeout_s))


@cache
def script(name: str) -> tuple[str, str]:
    """The source of `lua/NAME.lua`, with the shared functions before it, and its digest."""
    source = (_LUA / "common.lua").read_text() + (_LUA / f"{name}.lua").read_text()
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()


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
