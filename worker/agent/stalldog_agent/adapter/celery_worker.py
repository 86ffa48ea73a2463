"""Follows the loop of a Celery worker, and its connections to the broker."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from celery import bootsteps
from celery.utils import log as celery_log

from .. import threads
from ..contract import SELF_EXIT_CODE, WaitList
from ..monitor.event_loops import running_loop
from ..monitor.runners import current_runner
from .arguments import Checks
from .celery_address import address_of
from .celery_board import Board
from .celery_in_process import InProcess
from .celery_limits import Limits
from .celery_outcomes import note_refused_messages
from .celery_prefetch import Prefetch
from .celery_prefork import Prefork
from .celery_queues import Queues
from .celery_replies import TURN_S, RabbitReplies, RedisReplies, Replies
from .celery_timers import Timers
from .celery_unstarted import Pool, Unstarted
from .process import attach_with_broker
from .watched import Library, Watched

_BACK_OFF_S = 35.0
"""Kombu sleeps for up to 32 s between attempts, and Celery then greets its neighbours."""
_BLOCKING_READ_S = 2.0
"""How long Celery's loop waits in one read where it has no event loop, as on gevent."""
_OWN_STRATEGY = "celery.worker.strategy:default"
_REPLIES: dict[str, type[Replies]] = {"redis": RedisReplies, "py-amqp": RabbitReplies}


class CeleryWorker(Watched):
    library = Library("Celery", (5, 3))

    def __init__(
        self, worker: Any, timeout_s: float | None, checks: Checks | None, board: Board | None
    ) -> None:
        super().__init__(worker.app.amqp.queues.consume_from, worker.concurrency, checks)
        self._worker = worker
        self._queues = Queues(worker.app.amqp.queues.consume_from)
        self._pool: Pool | None = None
        self._unstarted: Unstarted | None = None
        self._replies: Replies | None = None
        self._turning: Replies | None = None
        """The same, while its connection lasts."""
        self._prefetch: Prefetch | None = None
        self._loop = current_runner()
        self._began_at: float | None = None
        """When the latest connection was made."""
        self._has_served = False
        """That connection has had a reply, or a reason for none."""
        self._turned_at = self._excused_at = self._ready_by = -math.inf
        self._next_turn_at = math.inf
        self.started = False
        self.back_off_s = _BACK_OFF_S
        connection = worker.app.connection_for_read()
        self._listen = _REPLIES.get(connection.transport.driver_name)
        if not self._listen:
            self.give_no_signal(
                f"its transport, {connection.transport.driver_name}, shows no sign of life; "
                "the signal needs Redis, or RabbitMQ through py-amqp"
            )
        in_process = not worker.pool.uses_semaphore  # Any pool but prefork.
        if in_process and (worker.pool.is_green or threads.are_green()):
            self._let_tasks_block_the_hub()
        # The other pools take up the loop while they are full.
        threaded = type(worker.pool).__module__ == "celery.concurrency.thread"
        self._turns_while_full = bool(worker.hub) and (threaded or not in_process)
        address = None
        with self.hook():
            address = address_of(connection)
        attach_with_broker(self, address)
        with self.hook():
            self._follow_tasks(Limits(worker, timeout_s), board)

    def _follow_tasks(self, limits: Limits, board: Board | None) -> None:
        worker, meter = self._worker, self.meter
        forks = worker.pool.uses_semaphore
        pool = Prefork(worker, meter, limits, board) if forks else InProcess(worker, meter, limits)
        self._pool, self._timers = pool, Timers(worker.timer)
        self._unstarted = Unstarted(pool, self._timers)
        meter.runners = self._runners
        note_refused_messages(meter.outcomes, worker.consumer)
        meter.limits_every_job = limits.cover_every_task

    def _runners(self) -> list[object]:
        """While the loop turns and jobs do not start, the children are the cause."""
        children = list(self._pool.runners()) if self._pool else []
        turns = time.monotonic() - self._turned_at < 2 * TURN_S
        waits = self._unstarted and self._unstarted.since
        return children if children and turns and waits else [self._loop, *children]

    def _let_tasks_block_the_hub(self) -> None:
        gevent = sys.modules.get("gevent.monkey")
        if gevent and gevent.is_module_patched("socket") and (hub := running_loop()):
            self.meter.event_loop, self.meter.any_job_may_block = hub, True
        else:
            self.give_no_signal(
                "its green pool does not show when a task blocks it; "
                "the signal needs --pool gevent, prefork, threads or solo"
            )

    def connected(self, consumer: Any) -> None:
        if self._began_at is None:  # `worker_ready` is still to come, and runs on this loop.
            self.meter.begin()
            with self.hook():
                if on_ready := consumer.init_callback:
                    consumer.init_callback = partial(self._get_ready, on_ready)
        elif self._has_served or self.meter.quiet_since > self._began_at:
            self.meter.fetched()  # Not each time, or a loop that only reconnects would seem well.
        self._began_at = self._excused_at = time.monotonic()
        self._has_served, self._loop = False, current_runner()
        self.meter.turned()
        with self.hook():
            self._hear(consumer)
        self.started = True

    def _get_ready(self, on_ready: Callable[[Any], object], consumer: Any) -> object:
        """With several queues RabbitMQ may have delivered already, which ends the usual grace."""
        meter = self.meter
        if meter.quiet_since > (self._began_at or 0):
            self._ready_by = time.monotonic() + meter.start_grace_s
            meter.pause("starting", meter.start_grace_s)
        try:
            return on_ready(consumer)
        finally:
            self._ready_by = -math.inf
            meter.resume()

    def _hear(self, consumer: Any) -> None:
        channel = consumer.task_consumer.channel
        self._queues.connected(consumer.task_consumer)
        self._timers.etas.clear()  # They come again from the broker.
        if consumer.hub:
            consumer.hub.on_tick.add(self._tick)
            self._turn_later()
        if self._pool and hasattr(channel, "unacked_key"):  # Others take them back by themselves.
            self._prefetch = Prefetch(consumer, channel, self._pool, self._timers)
            self.meter.prefetched = self._prefetch.names
        if not self._listen:
            return
        self._replies = replies = self._listen(consumer, self.meter.fetched)
        if not replies.every_s:
            return self.give_no_signal(
                "with a polling_interval of 0 an idle fetch never returns; "
                "the signal needs one above 0 in broker_transport_options"
            )
        self.fetch_every_s = replies.every_s + (0 if consumer.hub else _BLOCKING_READ_S)
        self.meter.resume()
        self._turning = replies
        if not consumer.hub:
            self._turn_later()

    def disconnected(self) -> None:
        self.troubled()
        if self._turning:
            with self.hook():
                self._queues.look()
        self._turning = None

    def _turn_later(self) -> None:
        consumer = self._worker.consumer
        if consumer.hub:  # The timer only wakes it: ours may be behind a thousand that fell due.
            self._next_turn_at = time.monotonic() + TURN_S
            # The hub settles how long it sleeps before `_tick` runs, so each timer sets one more.
            later = consumer.hub.call_later
            later(TURN_S, later, TURN_S, time.monotonic)
        else:  # This timer runs apart from the loop, and goes on if that hangs.
            consumer.timer.call_after(TURN_S, consumer.call_soon, (self._turn, self._turning))

    def _tick(self) -> None:
        if time.monotonic() >= self._next_turn_at:
            self._turn(self._turning)

    def _turn(self, replies: Replies | None) -> None:
        """On Celery's own loop, so that a loop which hangs renews no pause."""
        if replies is not self._turning:
            return
        now = time.monotonic()
        if self._turned_at < (self._began_at or 0):
            # Only now, since other steps may come between the connection and the loop.
            self.was_connected(now)
        self._turned_at = now
        self.meter.turned()
        with self.hook():
            self._turn_later()
            if replies:
                self._queues.look()
                self._explain_silence(replies)

    def _explain_silence(self, replies: Replies) -> None:
        meter, reason = self.meter, None
        meter.running = not self._queues.lost
        full = replies.window_is_full
        leaks = full and meter.in_flight < meter.concurrency and not self._needs_window(replies)
        if not leaks:  # Or RabbitMQ's answers would hide that it has stopped delivering.
            replies.ask()
        if not replies.fetches:
            reason = "no_queues"
        elif full and replies.silent_while_full and not leaks:
            self._has_served = True
            reason = "prefetch_full" if meter.in_flight < meter.concurrency else None
        if self._pool and not self._pool.slots:
            reason = "no_slots"
        if reason:
            self._has_served = True
            meter.pause(reason, 3 * TURN_S + (0 if self._worker.hub else _BLOCKING_READ_S))
        else:
            meter.resume()

    def _needs_window(self, replies: Replies) -> bool:
        """Is the prefetch window full of tasks that are on their way, and not of lost ones?"""
        if not self._unstarted or self._unstarted.count:
            return True
        if not self._timers.is_stuck and any(self._timers.rate_limited()):
            return True
        if self.meter.in_flight + len(self._timers.etas) >= replies.window:
            return True
        tasks = list(self._worker.app.tasks.values())
        # A strategy of the app's own may hold messages, as for a batch.
        return replies.shares_window or any(it.Strategy != _OWN_STRATEGY for it in tasks)

    def look(self) -> None:
        worker, state = self._worker, self._worker.state
        asked = (state.should_stop, state.should_terminate)
        codes = [code for code in asked if code is not None and code is not False]
        # A soft shutdown and `worker_shutting_down` hold up the loop before either flag is set.
        signalled = bool(getattr(celery_log, "_in_sighandler", False))
        self.told_to_stop = signalled or any(code != SELF_EXIT_CODE for code in codes)
        self.closing = signalled or bool(codes) or worker.blueprint.state != bootsteps.RUN
        if self._pool:
            if not self.closing:  # A pool that has stopped has no size.
                self.meter.concurrency = max(1, self._pool.slots)  # With none it is not full.
            self._pool.look()

    def update(self) -> None:
        super().update()
        meter, now, every_s = self.meter, time.monotonic(), self.meter.fetch_every_s
        if self._is_excused(now):
            self._excused_at = now
            meter.turned()
        # With a free slot the same hang shows a little sooner as a parked fetch.
        turns = self._turns_while_full and self.started and not self.closing
        meter.turns_every_s = every_s + 2 * TURN_S if turns and every_s else None
        count, since = 0, None
        with self.hook():
            if self._unstarted and not self.closing:
                self._unstarted.look()
                count, since = self._unstarted.count, self._unstarted.since
        if self._listen and not self._turning:  # It is reconnecting, which has its own limit.
            since = None
        meter.unstarted(count, since and max(since, self._excused_at))

    def _is_excused(self, now: float) -> bool:
        """May the loop be away: for its start, or for an outage, seen or unseen?"""
        reading = self.broker.probe.read() if self.broker else None
        down_age_s = reading.last_down_age_s if reading else None
        if down_age_s is not None and down_age_s < TURN_S:
            self._has_served = True
        if self.meter.fetch_every_s is None:
            return now - self._turned_at > 3 * TURN_S
        sleeps = not self._turning and down_age_s is not None and down_age_s < _BACK_OFF_S
        return sleeps or self.meter.starting or now < self._ready_by

    def drain(self) -> None:
        if self._prefetch:
            self._prefetch.remember()
        if self._pool:
            self._pool.wake_children()
        # What SIGTERM does, unless the app has made that signal a cold shutdown.
        if self._worker.state.should_stop is None:  # Or an operator's stop has only just come.
            self._worker.state.should_stop = SELF_EXIT_CODE

    def put_back(self) -> None:
        if self._prefetch:
            self._prefetch.put_back()

    def end_children(self) -> None:
        if self._pool:
            self._pool.end_children()

    def wait_lists(self, client: Any) -> Iterable[WaitList]:
        return self._replies.wait_lists(client, self._queues.reported) if self._replies else ()
