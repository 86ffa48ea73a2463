"""Finds out which jobs a process held when it ended."""

import contextlib

import msgspec
from redis import RedisError

from stalldog_agent.clients.connect import sync_client
from stalldog_agent.contract import HeldJobs
from stalldog_agent.wire import Keys

from ..decide.facts import Cut
from .dependencies import TIMEOUT_S


def read_farewell(url: str, namespace: str, boot_id: str) -> Cut | None:
    """Blocks. A process that was killed, or that has no Redis, leaves none."""
    with contextlib.suppress(RedisError, msgspec.DecodeError), sync_client(url, TIMEOUT_S) as redis:
        if isinstance(farewell := redis.get(Keys(namespace).farewell(boot_id)), str):
            return Cut(msgspec.json.decode(farewell, type=HeldJobs), certain=True)
    return None
