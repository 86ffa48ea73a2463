"""The life of a worker process: start, consume, drain."""

import asyncio
import logging
import signal
from typing import TYPE_CHECKING

import uvloop

from ..connect import async_client
from ..health.monitor import Monitor
from ..settings import Settings
from ..text import describe
from ..values import ConfigError
from .attempt import Stop
from .bull import REDIS_ERRORS, STALLED_CHECK_S, BullQueue
from .consumer import Consumer
from .gate import Gate

if TYPE_CHECKING:
    from ..app import App

log = logging.getLogger("stalldog")

_SOCKET_TIMEOUT_S = 3.0
_RECOVERY_LIMIT_S = 5.0
_CANCEL_WAIT_S = 0.5


class Runner:
    def __init__(self, app: "App") -> None:
        settings = Settings.from_environment()
        if not settings.redis_url:
            raise ConfigError("REDIS_URL is not set; write it as redis://host:6379")
        if not app.tasks:
            raise ConfigError("the app has no task; add one with @app.task(queue=...)")
        self._loop = uvloop.new_event_loop()
        self._stopping = asyncio.Event()
        self._monitor = monitor = Monitor(
            settings, drain=lambda: self._loop.call_soon_threadsafe(self._stopping.set)
        )
        self._gate = Gate(monitor.probes)
        self._consumers = []
        redis = async_client(settings.redis_url, _SOCKET_TIMEOUT_S)
        for name, tasks in app.tasks.items():
            queue = BullQueue(name, app.prefix, redis, monitor.heartbeat)
            monitor.heartbeat.queues[name] = queue.key
            self._consumers.append(Consumer(queue, tasks, app.concurrency, monitor, self._gate))

    def run(self) -> None:
        # Not the loop's signal handlers: a handler that blocks the loop must not block the exit.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._monitor.leave())
        self._monitor.start()
        asyncio.set_event_loop(self._loop)
        self._loop.run_until_complete(self._main())
        self._monitor.departure.end()
        log.info("stopped")

    async def _main(self) -> None:
        working = asyncio.create_task(self._work())
        await self._stopping.wait()
        log.info("draining")
        self._gate.draining = True
        self._gate.notify()
        working.cancel()  # Never awaited: a parked loop may not answer.
        await self._drain()

    async def _work(self) -> None:
        monitor, settings = self._monitor, self._monitor.settings
        # The first heartbeat is also the recovery pass. It ends, well or badly, or we go on.
        recovery = asyncio.wrap_future(monitor.probes["redis"].check_soon())
        await asyncio.wait([recovery], timeout=_RECOVERY_LIMIT_S)
        for consumer in self._consumers:
            consumer.meter.fetched()
        monitor.started = True
        log.info(
            "%s (boot %s) takes jobs from %s; health on port %d; mode %s",
            *(settings.replica_id, monitor.boot_id, ", ".join(monitor.heartbeat.queues)),
            *(settings.health_port, monitor.orders.mode),
        )
        await asyncio.gather(self._backstop(), *(consumer.run() for consumer in self._consumers))

    async def _backstop(self) -> None:
        """BullMQ's lock expiry, for jobs whose owner left no heartbeat record."""
        while True:
            await asyncio.sleep(STALLED_CHECK_S / 10)  # BullMQ itself keeps the checks apart.
            for consumer in self._consumers:
                if not self._monitor.heartbeat.steady:
                    break
                try:
                    if ids := await consumer.queue.check_stalled():
                        log.warning("locks expired in %s: %s", consumer.queue.name, " ".join(ids))
                except REDIS_ERRORS as error:
                    log.debug("the stalled check failed: %s", describe(error))

    async def _drain(self) -> None:
        while self._monitor.departure.worth_waiting():
            await asyncio.sleep(0.02)
        for consumer in self._consumers:
            for attempt in consumer.attempts:
                attempt.stop(Stop.DRAIN)
        settled = asyncio.create_task(self._gate.until(lambda: self._gate.workers == 0))
        await asyncio.wait([settled], timeout=_CANCEL_WAIT_S)
        settled.cancel()
