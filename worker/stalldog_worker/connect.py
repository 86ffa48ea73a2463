"""Redis clients for asyncio, and the job library's own Lua scripts."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.exceptions import NoScriptError

from stalldog_agent.clients import connect, sentinel
from stalldog_agent.urls import is_sentinel_url

_LUA = Path(__file__).with_name("lua")
_NO_PUSH = re.compile(r'\brcall\((?="(?![LR]PUSH"))')
"""In a script of BullMQ's, a call that `bullmq_call` would only pass on."""
_FIRST_STEP = re.compile(r"(?m)^(?=\S.*\b(?:KEYS|ARGV)\[)")
"""The start of a line that reads the script's input, outside any function."""


class _Sentinels(redis.asyncio.Sentinel):
    async def discover_master(self, service_name: str) -> Any:
        try:
            return await super().discover_master(service_name)
        except redis.ConnectionError as error:
            raise sentinel.explained(error, service_name, len(self.sentinels)) from None


def async_client(url: str, timeout_s: float) -> redis.asyncio.Redis:
    options = connect.client_options(timeout_s, Retry)
    if not is_sentinel_url(url):
        return redis.asyncio.Redis.from_url(url, **options)
    plan = sentinel.plan_of(url, options)
    sentinels = _Sentinels(plan.addresses, sentinel_kwargs=plan.for_sentinels)
    client: redis.asyncio.Redis = sentinels.master_for(plan.master, **plan.for_master)
    return client


@cache
def job_script(name: str) -> str:
    """The source of `lua/NAME.lua`, with all that it calls before it."""
    own = (_LUA / f"{name}.lua").read_text()
    included = " ".join(re.findall(r"(?m)^-- include: (.*)", own)).split()
    body = "".join((_LUA / f"_{part}.lua").read_text() for part in dict.fromkeys(included)) + own
    borrowed = sorted(set(re.findall(r"\bbullmq\.([a-z]\w+)\(", body)))
    shared = connect.lua("common") + (_LUA / "common.lua").read_text()
    return shared + "local bullmq = {}\n" + "".join(map(_bullmq_function, borrowed)) + body


@cache
def rescue_script(name: str) -> str:
    """The source of `rescue/NAME.lua`, after the heartbeat's own functions."""
    return connect.lua("common") + (_LUA.with_name("rescue") / f"{name}.lua").read_text()


def _bullmq_function(name: str) -> str:
    package = find_spec("bullmq")  # Not imported: a producer needs only its scripts.
    assert package
    assert package.origin
    (path,) = Path(package.origin).with_name("commands").glob(f"{name}-*.lua")
    source = path.read_text().replace("redis.call", "bullmq_call")
    source = _NO_PUSH.sub("call(", source)
    # Its helpers, up to forty of them, are defined once for a batch and not for each job in it.
    helpers, steps = _FIRST_STEP.split(source, maxsplit=1)
    return f"do\n{helpers}function bullmq.{name}(KEYS, ARGV)\n{steps}\nend\nend\n"


async def run_source_async(
    client: redis.asyncio.Redis, source: str, keys: Sequence[str], *args: Any
) -> Any:
    try:
        return await client.evalsha(connect.digest(source), len(keys), *keys, *args)
    except NoScriptError:
        return await client.eval(source, len(keys), *keys, *args)
