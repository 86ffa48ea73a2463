"""The life of a worker process: start, consume, drain."""

import asyncio
import logging
import os
import signal
from functools import partial

import uvloop

from stalldog_agent.clients.connect import sync_client
from stalldog_agent.monitor.monitor import Monitor
from stalldog_agent.settings import Settings

from ..connect import async_client
from ..rescue.claims import Claims
from .app_config import AppConfig
from .attempt import Stop
from .bull import BullQueue
from .client import redis_url_of
from .consumer import Consumer
from .gate import Gate
from .loop_watch import LoopWatch
from .scheduler import Scheduler, late_slots
from .scripts import SOCKET_TIMEOUT_S, Scripts
from .subtasks import contain_exits

log = logging.getLogger("stalldog")

_RECOVERY_LIMIT_S = 5.0
_CANCEL_WAIT_S = 0.5
_HOUSEKEEPING_S = 3.0


class Runner:
    def __init__(self, app: AppConfig, *, embedded: bool = False) -> None:
        # A server that hosts a worker may have its own use for HEALTH_PORT.
        required = ["REDIS_URL"] if embedded else ["REDIS_URL", "HEALTH_PORT"]
        settings = Settings.from_environment(required=required)
        redis_url = redis_url_of(settings)
        app.catalog.check()
        self._app = app
        self._crashed = False
        self._stopping = asyncio.Event()
        self._claims = claims = Claims(settings)
        self._monitor = monitor = Monitor(
            settings,
            heartbeat=claims,
            drain=lambda: self._loop.call_soon_threadsafe(self._stopping.set),
        )
        self._gate = Gate(monitor.probes)
        self._redis = async_client(redis_url, SOCKET_TIMEOUT_S)
        self._scripts = Scripts(app, settings.namespace)
        self._loop_watch = LoopWatch()
        self._consumers: list[Consumer] = []
        for name in app.catalog.lanes:
            queue = BullQueue(name, app, self._scripts, self._redis, claims, monitor.problems)
            claims.queues[name] = queue.key
            self._consumers.append(Consumer(queue, app, monitor, self._gate, self._loop_watch))
        self._schedulers = [
            Scheduler(app.catalog, task, task.schedule, self._scripts)
            for task in app.catalog.all_tasks()
            if task.schedule
        ]
        claims.late_slots = partial(late_slots, self._schedulers, sync_client(redis_url, 1.0))
        monitor.before_tick = self._look

    def run(self) -> None:
        self._loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        # Not the loop's signal handlers: a handler that blocks the loop must not block the exit.
        for number in (signal.SIGTERM, signal.SIGINT):
            before = signal.signal(number, lambda *_: self._monitor.leave())
            # A handler's child, as in `multiprocessing`, must die of SIGTERM and not drain for us.
            os.register_at_fork(after_in_child=partial(signal.signal, number, before))
        self.start(self._loop)
        asyncio.set_event_loop(self._loop)
        self._loop.run_until_complete(self.work_until_stopped())

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        contain_exits(loop)
        self._monitor.start()

    def stop(self, *, crashed: bool = False) -> None:
        """Drain, without the departure's hard deadline, which would end the host's process."""
        self._crashed = crashed
        departure = self._monitor.departure
        if departure.deadline is None:
            departure.set_deadline(self._monitor.settings.stop_grace_s)
        self._loop.call_soon_threadsafe(self._stopping.set)

    async def work_until_stopped(self) -> None:
        self._loop_watch.begin()
        if foreground := self._app.foreground:
            foreground.on_change = lambda: self._loop.call_soon_threadsafe(self._resize)
        working = asyncio.create_task(self._work())
        await self._stopping.wait()
        log.info("draining")
        self._gate.draining = True
        self._gate.notify()
        if foreground:
            foreground.on_change = lambda: None
        working.cancel()  # Never awaited: a parked loop may not answer.
        await self._drain()
        # Under a handler that still runs, only `end` may hand the jobs back.
        if self._crashed and not any(meter.in_flight for meter in self._monitor.meters):
            self._monitor.departure.sign_off(crashed=True)
        self._monitor.departure.end()
        log.info("stopped")

    def _look(self) -> None:
        attempts = (it for consumer in self._consumers for it in consumer.attempts.copy())
        handler_on_loop = any(attempt.is_on_loop for attempt in attempts)
        for consumer in self._consumers:
            consumer.look(handler_on_loop=handler_on_loop)

    def _resize(self) -> None:
        for consumer in self._consumers:
            consumer.resize()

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
            *(settings.replica_id, monitor.boot_id, ", ".join(self._claims.queues)),
            *(settings.health_port, monitor.orders.mode),
        )
        await asyncio.gather(
            *(consumer.run() for consumer in self._consumers),
            *(self._keep_house(consumer.queue) for consumer in self._consumers),
            *(it.offer_slots(self._redis, monitor.problems) for it in self._schedulers),
        )

    async def _keep_house(self, queue: BullQueue) -> None:
        while True:
            await asyncio.sleep(_HOUSEKEEPING_S)
            with self._monitor.problems.of(f"the stalled check of {queue.name}"):
                # For jobs whose owner left no heartbeat record. BullMQ keeps its checks apart.
                if self._claims.steady and (ids := await queue.check_stalled()):
                    log.warning("locks expired in %s: %s", queue.name, " ".join(ids))
            with self._monitor.problems.of(f"expiring the finished jobs of {queue.name}"):
                await queue.expire_finished()

    async def _drain(self) -> None:
        while self._monitor.departure.worth_waiting():
            await asyncio.sleep(0.02)
        self._monitor.departure.cut_jobs()
        for consumer in self._consumers:
            consumer.close()
            for attempt in consumer.attempts:
                attempt.stop(Stop.DRAIN)
        settled = asyncio.create_task(self._gate.until(lambda: self._gate.workers == 0))
        await asyncio.wait([settled], timeout=_CANCEL_WAIT_S)
        settled.cancel()
