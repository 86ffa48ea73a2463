"""Does Redis take writes, and whose heartbeat is fresh?"""

from stalldog_agent.clients.connect import run_script, sync_client
from stalldog_agent.clients.outages import sorting_errors
from stalldog_agent.wire import Keys


class RedisProbe:
    def __init__(self, url: str, namespace: str, timeout_s: float) -> None:
        self.url = url
        self._redis = sync_client(url, timeout_s)
        self._keys = Keys(namespace)

    def __call__(self) -> frozenset[str]:
        with sorting_errors(self._redis):
            return frozenset(run_script(self._redis, "probe", self._keys.heartbeats))

    def close(self) -> None:
        self._redis.close()
