"""A Celery worker with any pool. All of this runs in its main process."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator
from queue import Empty
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qs, urlsplit

from celery import Celery, bootsteps

from .adapter.broker import url_of
from .adapter.celery_limits import Limits
from .adapter.celery_prefetch import Prefetch
from .adapter.process import as_command, attach_with_broker
from .adapter.watched import Checks, Watched, as_checks, seconds
from .contract import SELF_EXIT_CODE, WaitList
from .monitor.meter import RunningJob
from .values import ConfigError, Duration

if TYPE_CHECKING:
    from redis import Redis

__all__ = ["watch"]

A = TypeVar("A")

_BACK_OFF_S = 35.0
"""Kombu sleeps for up to 32 s between attempts, and Celery then greets its neighbours."""
_LOOK_EVERY_S = 1.0
_PAUSE_S = 3.0


def watch(app: A, *, timeout: Duration | None = None, depends_on: Checks | None = None) -> A:
    """Nothing starts until the app runs as a worker, so producers and beat may import it."""
    if not isinstance(app, Celery):
        raise ConfigError("give the Celery app, as in watch(Celery(...))")
    timeout_s, checks = seconds("timeout", timeout), as_checks(depends_on)

    class Report(bootsteps.StartStopStep):  # type: ignore[misc]
        name = "stalldog.Report"
        requires = ("celery.worker.components:Pool",)

        def start(self, worker: Any) -> None:
            with as_command():
                worker.stalldog = _CeleryWorker(worker, timeout_s, checks)

    class Listen(bootsteps.StartStopStep):  # type: ignore[misc]
        """Stopped and started again with each new connection to the broker."""

        name = "stalldog.Listen"
        requires = ("celery.worker.consumer.tasks:Tasks",)

        def start(self, consumer: Any) -> None:
            consumer.controller.stalldog.connected(consumer)

        def stop(self, consumer: Any) -> None:
            consumer.controller.stalldog.disconnected()

    if not any(step.name == Report.name for step in app.steps["worker"]):
        app.steps["worker"].add(Report)
        app.steps["consumer"].add(Listen)
    return app


class _CeleryWorker(Watched):
    def __init__(self, worker: Any, timeout_s: float | None, checks: Checks | None) -> None:
        super().__init__(worker.app.amqp.queues.consume_from, worker.concurrency, checks)
        self._worker = worker
        self._timeout_s = timeout_s
        self._jobs: dict[str, RunningJob] = {}
        self._keys: dict[str, list[str]] = {}
        self._timer: Any = None
        self._connected_before = False
        self._prefetch: Prefetch | None = None
        self.started = False
        self.back_off_s = _BACK_OFF_S
        connection = worker.app.connection_for_read()
        if connection.transport.driver_type != "redis":
            self.give_no_signal("only Celery's Redis transport shows an empty reply")
        elif worker.pool.is_green:
            self.give_no_signal("a task on a gevent or eventlet pool can hold up the fetch loop")
        attach_with_broker(self, _url_of(connection))
        if not worker.pool.uses_semaphore:  # Any pool but prefork.
            self._limits = Limits(self.meter, timeout_s, worker.time_limit, worker.soft_time_limit)

    def connected(self, consumer: Any) -> None:
        channel = consumer.task_consumer.channel
        if self._connected_before:
            self.meter.fetched()
        else:  # `worker_ready` is still to come, and runs on the loop that fetches.
            self.meter.begin()
        self._connected_before = True
        try:
            self._hear(consumer, channel)
        finally:
            self.started = True

    def _hear(self, consumer: Any, channel: Any) -> None:
        if hasattr(channel, "unacked_key"):  # Another broker takes them back by itself.
            self._prefetch = Prefetch(consumer, channel)
            self.meter.prefetched = self._prefetch.names
        try:
            read, block_s = channel.handlers["BRPOP"], _block_s(channel)
            self._look_at(channel)
        except (AttributeError, KeyError) as error:
            return self.give_no_signal(f"this Kombu lacks a hook ({error})")
        if not block_s:
            return self.give_no_signal("with this polling_interval an idle fetch never returns")
        channel.handlers["BRPOP"] = _hearing(read, self.meter.fetched)
        self.fetch_every_s = float(block_s)
        self.meter.resume()  # It has yet to consume, so to have no queues means nothing.
        # On Celery's own loop, so that a loop which hangs renews no pause.
        self._timer = consumer.timer.call_repeatedly(_LOOK_EVERY_S, self._look_at, (channel,))

    def disconnected(self) -> None:
        self.troubled()
        if self._timer:
            self._timer.cancel()

    def _look_at(self, channel: Any) -> None:
        meter, prefix = self.meter, channel.global_keyprefix
        self._keys = {
            queue: [prefix + channel._q_for_pri(queue, step) for step in channel.priority_steps]
            for queue in channel.active_queues
        }
        if not self._keys:
            meter.pause("no_queues", _PAUSE_S)
        elif channel.qos.can_consume() or len(meter.jobs()) >= meter.concurrency:
            meter.resume()
        else:  # Tasks that a rate limit holds back count as prefetched.
            meter.pause("prefetch_full", _PAUSE_S)

    def look(self) -> None:
        worker, state = self._worker, self._worker.state
        asked = (state.should_stop, state.should_terminate)
        self.closing = worker.blueprint.state != bootsteps.RUN or any(
            code is not None and code is not False for code in asked
        )
        pool = worker.pool  # A green one counts the tasks that run, and not its slots.
        self.meter.concurrency = pool.limit if pool.is_green else pool.num_processes
        try:
            requests = list(state.active_requests)
        except RuntimeError:  # It changed as we read it. The next tick will do.
            return
        now, known = time.monotonic(), self._jobs
        self._jobs = {
            it.id: known.get(it.id) or RunningJob(it.id, it.name, now, self._timeout_s)
            for it in requests
        }
        self.meter.mirror(self._jobs.values(), state.all_total_count[0])

    def drain(self) -> None:
        if self._prefetch:
            self._prefetch.remember()
        # What SIGTERM does, unless the app has made that signal a cold shutdown.
        self._worker.state.should_stop = SELF_EXIT_CODE

    def put_back(self) -> None:
        if self._prefetch:
            self._prefetch.put_back()

    def wait_lists(self, redis: Redis) -> Iterator[WaitList]:
        for queue, keys in self._keys.items():
            pipeline = redis.pipeline(transaction=False)
            for key in keys:
                pipeline.llen(key)
            yield WaitList(queue=queue[:256], waiting=sum(pipeline.execute()))


def _block_s(channel: Any) -> float | None:
    """How long an idle BRPOP waits. It can be set only since Kombu 5.6."""
    fixed = inspect.signature(channel._brpop_start).parameters["timeout"].default
    block_s: float | None = getattr(channel, "brpop_timeout", fixed)
    return block_s


def _hearing(read: Callable[..., object], fetched: Callable[[], None]) -> Callable[..., object]:
    def read_reply(**options: object) -> object:
        try:
            delivered = read(**options)
        except Empty:
            fetched()
            raise
        fetched()
        return delivered

    return read_reply


def _url_of(connection: Any) -> str | None:
    """None for another transport, Sentinel, a failover list or a rotating login."""
    rotating = getattr(connection, "credential_provider", None)
    if connection.transport_cls not in ("redis", "rediss") or connection.alt or rotating:
        return None
    host = connection.hostname or "127.0.0.1"
    if "://" in host:
        url = urlsplit(host)
        [database] = parse_qs(url.query).get("virtual_host", ["0"])
        login = {"username": url.username, "password": url.password}
        return url_of({"path": url.path, "db": database, **login}, tls=False)
    options = {
        "host": host,
        "port": connection.port,
        "db": (connection.virtual_host or "").strip("/"),
        "username": connection.userid,
        "password": connection.password,
        **(connection.ssl if isinstance(connection.ssl, dict) else {}),
    }
    return url_of(options, tls=bool(connection.ssl) or connection.transport_cls == "rediss")
