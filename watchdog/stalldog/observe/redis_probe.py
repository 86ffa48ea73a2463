"""All that the watchdog does in one Redis. Each call blocks."""

import contextlib
from collections.abc import Collection, Mapping

import msgspec
from redis import RedisError

from stalldog_agent.clients.connect import run_script, sync_client
from stalldog_agent.clients.outages import sorting_errors
from stalldog_agent.contract import HeldJobs
from stalldog_agent.wire import Keys

from ..decide.facts import Cut


class RedisProbe:
    def __init__(self, url: str, namespace: str, timeout_s: float) -> None:
        self.url = url
        self._redis = sync_client(url, timeout_s)
        self._keys = Keys(namespace)

    def __call__(self) -> frozenset[str]:
        """Does it take writes, and whose heartbeat is fresh?"""
        with sorting_errors(self._redis):
            return frozenset(run_script(self._redis, "probe", self._keys.heartbeats))

    def write_orders(self, fields: Mapping[str, bytes], deaths: Collection[str]) -> None:
        # The probe reports an outage, and a dead process's lease runs out by itself.
        with contextlib.suppress(RedisError):
            if deaths:
                run_script(self._redis, "seen_dead", self._keys.heartbeats, *deaths)
            pairs = [item for pair in fields.items() for item in pair]
            run_script(self._redis, "write_orders", [self._keys.orders], *pairs)

    def read_farewell(self, boot_id: str) -> Cut | None:
        """The jobs that a process held when it ended. One that was killed leaves none."""
        with contextlib.suppress(RedisError, msgspec.DecodeError):
            if isinstance(farewell := self._redis.get(self._keys.farewell(boot_id)), str):
                return Cut(msgspec.json.decode(farewell, type=HeldJobs), certain=True)
        return None

    def ended_on_purpose(self, boot_id: str) -> bool:
        with contextlib.suppress(RedisError, msgspec.DecodeError):
            if isinstance(farewell := self._redis.get(self._keys.farewell(boot_id)), str):
                return not msgspec.json.decode(farewell, type=dict).get("crashed")
        return False

    def close(self) -> None:
        self._redis.close()
