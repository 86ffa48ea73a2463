"""A Celery worker with any pool. All of this runs in its main process."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from importlib import import_module
from typing import Any, TypeVar

from celery import Celery, bootsteps

from . import threads
from .adapter.celery_address import address_of
from .adapter.celery_limits import Limits
from .adapter.celery_prefetch import Prefetch
from .adapter.celery_replies import TURN_S, RabbitReplies, RedisReplies, Replies
from .adapter.process import as_command, attach_with_broker
from .adapter.watched import Checks, Watched, as_checks, seconds
from .contract import SELF_EXIT_CODE, WaitList
from .monitor.event_loops import running_loop
from .monitor.meter import RunningJob
from .values import ConfigError, Duration

__all__ = ["watch"]

A = TypeVar("A")

_BACK_OFF_S = 35.0
"""Kombu sleeps for up to 32 s between attempts, and Celery then greets its neighbours."""
_BLOCKING_READ_S = 2.0
"""How long Celery's loop waits in one read where it has no event loop, as on gevent."""
_REPLIES: dict[str, type[Replies]] = {"redis": RedisReplies, "py-amqp": RabbitReplies}


def watch(app: A, *, timeout: Duration | None = None, depends_on: Checks | None = None) -> A:
    """Nothing starts until the app runs as a worker, so producers and beat may import it."""
    if not isinstance(app, Celery):
        raise ConfigError("give the Celery app, as in watch(Celery(...))")
    timeout_s, checks = seconds("timeout", timeout), as_checks(depends_on)

    class Report(bootsteps.StartStopStep):  # type: ignore[misc]
        name = "stalldog.Report"
        # Not by name, which would fail only later, inside the worker's own start.
        requires = (import_module("celery.worker.components").Pool,)

        def start(self, worker: Any) -> None:
            with as_command():
                worker.stalldog = _CeleryWorker(worker, timeout_s, checks)

    class Listen(bootsteps.StartStopStep):  # type: ignore[misc]
        """Stopped and started again with each new connection to the broker."""

        name = "stalldog.Listen"
        requires = (import_module("celery.worker.consumer.tasks").Tasks,)

        def start(self, consumer: Any) -> None:
            if watched := _watched(consumer):
                watched.connected(consumer)

        def stop(self, consumer: Any) -> None:
            if watched := _watched(consumer):
                watched.disconnected()

    if not any(step.name == Report.name for step in app.steps["worker"]):
        app.steps["worker"].add(Report)
        app.steps["consumer"].add(Listen)
    return app


def _watched(consumer: Any) -> _CeleryWorker | None:
    return getattr(getattr(consumer, "controller", None), "stalldog", None)


class _CeleryWorker(Watched):
    def __init__(self, worker: Any, timeout_s: float | None, checks: Checks | None) -> None:
        super().__init__(worker.app.amqp.queues.consume_from, worker.concurrency, checks)
        self._worker = worker
        self._timeout_s = timeout_s
        self._jobs: dict[str, RunningJob] = {}
        self._replies: Replies | None = None
        self._turning: Replies | None = None
        """The same, while its connection lasts."""
        self._connected_before = False
        self._prefetch: Prefetch | None = None
        self.started = False
        self.back_off_s = _BACK_OFF_S
        connection = worker.app.connection_for_read()
        self._listen = _REPLIES.get(connection.transport.driver_name)
        if not self._listen:
            self.give_no_signal("only Celery's Redis and RabbitMQ transports show a sign of life")
        in_process = not worker.pool.uses_semaphore  # Any pool but prefork.
        if in_process and (worker.pool.is_green or threads.are_green()):
            self._let_tasks_block_the_hub()
        address = None
        with self.hook():
            address = address_of(connection)
        attach_with_broker(self, address)
        with self.hook():
            if in_process:
                for_all_s = timeout_s, worker.time_limit, worker.soft_time_limit
                self._limits = Limits(self.meter, *for_all_s)

    def _let_tasks_block_the_hub(self) -> None:
        gevent = sys.modules.get("gevent.monkey")
        if gevent and gevent.is_module_patched("socket") and (hub := running_loop()):
            self.meter.event_loop, self.meter.any_job_may_block = hub, True
        else:
            self.give_no_signal("of the green pools, only gevent's shows when a task blocks it")

    def connected(self, consumer: Any) -> None:
        if self._connected_before:
            self.meter.fetched()
        else:  # `worker_ready` is still to come, and runs on the loop that fetches.
            self.meter.begin()
        self._connected_before = True
        with self.hook():
            self._hear(consumer)
        self.started = True

    def _hear(self, consumer: Any) -> None:
        channel = consumer.task_consumer.channel
        if hasattr(channel, "unacked_key"):  # Another broker takes them back by itself.
            self._prefetch = Prefetch(consumer, channel)
            self.meter.prefetched = self._prefetch.names
        if not self._listen:
            return
        self._replies = replies = self._listen(consumer.task_consumer, self.meter.fetched)
        if not replies.every_s:
            return self.give_no_signal("with this polling_interval an idle fetch never returns")
        self.fetch_every_s = replies.every_s + (0 if consumer.hub else _BLOCKING_READ_S)
        self.meter.resume()
        self._turning = replies
        self._turn_later(consumer, replies, first=True)

    def disconnected(self) -> None:
        self.troubled()
        self._turning = None

    def _turn_later(self, consumer: Any, replies: Replies, *, first: bool = False) -> None:
        call = self._turn, consumer, replies, first
        if consumer.hub:
            consumer.timer.call_after(TURN_S, call[0], call[1:])
        else:  # This timer runs apart from the loop, and goes on if that hangs.
            consumer.timer.call_after(TURN_S, consumer.call_soon, call)

    def _turn(self, consumer: Any, replies: Replies, first: bool) -> None:
        """On Celery's own loop, so that a loop which hangs renews no pause."""
        if replies is not self._turning:
            return
        if first:  # Only now, since other steps may come between the connection and the loop.
            self.was_connected(time.monotonic())
        with self.hook():
            meter, pause_s = self.meter, 3 * TURN_S + (0 if consumer.hub else _BLOCKING_READ_S)
            self._turn_later(consumer, replies)
            replies.turn()
            if not replies.has_queues:
                meter.pause("no_queues", pause_s)
            elif replies.withheld and meter.in_flight < meter.concurrency:
                # Tasks that a rate limit holds back count as prefetched.
                meter.pause("prefetch_full", pause_s)
            else:
                meter.resume()

    def look(self) -> None:
        worker, state = self._worker, self._worker.state
        asked = (state.should_stop, state.should_terminate)
        self.told_to_stop = any(
            code not in (None, SELF_EXIT_CODE) and code is not False for code in asked
        )
        self.closing = worker.blueprint.state != bootsteps.RUN or any(
            code is not None and code is not False for code in asked
        )
        if not self.closing:  # A pool that has stopped has no size.
            pool = worker.pool  # A green one counts the tasks that run, and not its slots.
            slots = pool._pool.size if pool.is_green else pool.num_processes
            self.meter.concurrency = max(1, slots)  # One that has scaled to nothing is not full.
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

    def wait_lists(self, client: Any) -> Iterable[WaitList]:
        return self._replies.wait_lists(client) if self._replies else ()
