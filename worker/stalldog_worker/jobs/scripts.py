"""Calls the scripts in `lua`, each of which is told about the app."""

from typing import Any

import msgspec
import redis
import redis.asyncio

from stalldog_agent.clients.connect import run_source
from stalldog_agent.wire import Keys

from ..connect import job_script, run_source_async
from .app_config import AppConfig

SOCKET_TIMEOUT_S = 3.0
RETRY_S = 0.5
REDIS_ERRORS = (redis.RedisError, OSError)


class Scripts:
    def __init__(self, app: AppConfig, namespace: str) -> None:
        self._app = app
        self.keys = Keys(namespace)

    def queue_key(self, queue: str) -> str:
        return f"{self._app.prefix}:{queue}:"

    def run(self, client: redis.Redis, name: str, **input: Any) -> Any:
        return run_source(client, job_script(name), [], self._packed(input))

    async def run_async(self, client: redis.asyncio.Redis, name: str, **input: Any) -> Any:
        return await run_source_async(client, job_script(name), [], self._packed(input))

    def _packed(self, input: dict[str, Any]) -> bytes:
        input["app"] = {
            "prefix": self._app.prefix,
            "lanes": self._app.catalog.lanes,
            "routes": self.keys.routes,
            "limits": self.keys.limits,
            "schedules": self.keys.schedules,
        }
        return msgspec.msgpack.encode(input)
