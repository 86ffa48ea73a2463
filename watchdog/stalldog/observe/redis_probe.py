"""Does Redis take writes, and whose heartbeat is fresh?"""

import re

from redis.exceptions import AuthenticationError, NoPermissionError, RedisError

from stalldog_worker.connect import run_script, sync_client
from stalldog_worker.text import describe
from stalldog_worker.values import ConfigError
from stalldog_worker.wire import Keys

_MISCONFIGURED = re.compile(
    r"(?i)DB index is out of range|certificate verify failed|ACL failure|can't (?:run|access)"
    r"|Protocol Error"
)


class RedisProbe:
    def __init__(self, url: str, namespace: str, timeout_s: float) -> None:
        self.url = url
        self._redis = sync_client(url, timeout_s)
        self._keys = Keys(namespace)

    def __call__(self) -> frozenset[str]:
        try:
            return frozenset(run_script(self._redis, "probe", self._keys.heartbeats))
        except RedisError as error:
            refused = isinstance(error, AuthenticationError | NoPermissionError)
            if refused or _MISCONFIGURED.search(str(error)):
                raise ConfigError(describe(error)) from None
            raise

    def close(self) -> None:
        self._redis.close()
