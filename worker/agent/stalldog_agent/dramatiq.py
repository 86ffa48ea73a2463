"""A Dramatiq worker process. Nothing of this runs in its main process or in its forks."""

from __future__ import annotations

import _thread
import math
import multiprocessing
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

import dramatiq
from dramatiq.middleware import TimeLimit

from . import threads
from .adapter.dramatiq_brokers import known_broker
from .adapter.dramatiq_consumers import is_for_delays
from .adapter.process import as_command, attach_with_broker, finish
from .adapter.watched import Checks, Watched, as_checks, seconds
from .clients.outages import is_redis_error
from .contract import WaitList
from .monitor.event_loops import running_loop
from .monitor.meter import RunningJob
from .values import ConfigError, Duration

__all__ = ["watch"]

B = TypeVar("B")

_CLIENT_BACK_OFF_S = 10.0
"""The longest sleep between redis-py's own retries."""
_FOR_EVER_MS = 10**9
"""The self-exit has a deadline of its own."""


def watch(broker: B, *, timeout: Duration | None = None, depends_on: Checks | None = None) -> B:
    """Nothing starts until a worker boots on the broker, so producers may import it."""
    if not isinstance(broker, dramatiq.Broker):
        raise ConfigError("give the Dramatiq broker, as in watch(RedisBroker(...))")
    report = _Report(seconds("timeout", timeout), as_checks(depends_on))
    if "_stalldog" not in vars(broker):
        vars(broker)["_stalldog"] = report
        # First, so that the time in other middleware is the job's, and no time limit interrupts us.
        broker.add_middleware(report, before=next(map(type, broker.middleware), None))
    return broker


class _Report(dramatiq.Middleware):  # type: ignore[misc]
    def __init__(self, timeout_s: float | None, checks: Checks) -> None:
        self._options = timeout_s, checks
        self._watched: _DramatiqWorker | None = None

    def before_worker_boot(self, broker: Any, worker: Any) -> None:
        with as_command():
            if self._watched and not self._watched.closed:
                self._watched.give_no_signal("a second worker shares its broker")
            else:
                self._watched = _DramatiqWorker(worker, *self._options)

    def after_worker_boot(self, broker: Any, worker: Any) -> None:
        if watched := self._of(worker):
            watched.booted()

    def before_worker_shutdown(self, broker: Any, worker: Any) -> None:
        if watched := self._of(worker):
            watched.closing = True

    def after_worker_shutdown(self, broker: Any, worker: Any) -> None:
        if watched := self._of(worker):
            watched.closed = True

    def before_process_message(self, broker: Any, message: Any) -> None:
        if self._watched:
            self._watched.begun(message)

    def after_process_message(self, broker: Any, message: Any, **_: object) -> None:
        if self._watched:
            self._watched.ended(message)

    after_skip_message = after_process_message

    def after_ack(self, broker: Any, message: Any) -> None:
        """A delay queue's thread fetches nothing while it passes on all that is due."""
        if self._watched and is_for_delays(message.queue_name):
            self._watched.heard(message.queue_name)

    def _of(self, worker: Any) -> _DramatiqWorker | None:
        return self._watched if self._watched and self._watched.worker is worker else None


class _DramatiqWorker(Watched):
    """Each queue has a thread and a delay thread. A reply counts once all of them have had one."""

    def __init__(self, worker: Any, timeout_s: float | None, checks: Checks) -> None:
        broker, only = worker.broker, worker.consumer_whitelist
        queues = _undelayed(it for it in broker.get_declared_queues() if not only or it in only)
        super().__init__(queues, worker.worker_threads, checks)
        self.worker = worker
        self._timeout_s = timeout_s
        self._jobs: dict[int, RunningJob] = {}
        self._jobs_taken = 0
        self._counting = threads.lock()
        self._heard_at: dict[str, float] = {}
        self._all_heard_at = -math.inf
        self._refusals: dict[str, Exception] = {}
        self._time_limit = next((it for it in broker.middleware if isinstance(it, TimeLimit)), None)
        self._kind = known_broker(broker)
        self.started = False
        self.led_by_parent = multiprocessing.parent_process() is not None
        self.back_off_s = max(_CLIENT_BACK_OFF_S, dramatiq.worker.CONSUMER_RESTART_DELAY_SECS)
        self.meter.event_loop, self.meter.any_job_may_block = running_loop(), True
        self.meter.prefetched = self._prefetched
        if self._kind:
            self.fetch_every_s = worker.worker_timeout / 1000 + 1
        else:
            self.give_no_signal("only Dramatiq's Redis and RabbitMQ brokers show a sign of life")
        attach_with_broker(self, self._kind.address if self._kind else None)
        if self._kind:
            self._hear_consumers(broker, self._kind.heard)

    def _hear_consumers(self, broker: Any, heard: Any) -> None:
        consume = broker.consume

        def consume_heard(queue_name: str, *arguments: Any, **options: Any) -> object:
            try:
                return heard(consume(queue_name, *arguments, **options), queue_name, self)
            except Exception as error:
                self.failed(queue_name, error)
                raise

        broker.consume = consume_heard

    def booted(self) -> None:
        self.meter.begin()
        self.started = True

    def heard(self, queue: str) -> None:
        self._heard_at[queue] = time.monotonic()
        self._refusals.pop(queue, None)

    def failed(self, queue: str, error: Exception) -> None:
        self.troubled()
        if is_redis_error(error, "ResponseError"):  # That is a reply, and a restart gets the same.
            self._heard_at[queue], self._refusals[queue] = time.monotonic(), error

    def progress(self) -> object:
        return object() if self._jobs else self._jobs_taken

    def begun(self, message: Any) -> None:
        with self.hook():
            limit_s, meter = self._limit_s(message), self.meter
            name, now = message.actor_name, time.monotonic()
            timeout_s = None if limit_s == math.inf else limit_s
            job = RunningJob(message.message_id, name, now, timeout_s)
            if meter.memory and (limit_s := limit_s or meter.untimed_limit_s):
                job.slot = meter.memory.add_job(meter.queue, job.id, name, now + limit_s)
            self._jobs[id(message)] = job
            with self._counting:
                self._jobs_taken += 1

    def ended(self, message: Any) -> None:
        if (job := self._jobs.pop(id(message), None)) and self.meter.memory:
            self.meter.memory.remove_job(job.slot)

    def _limit_s(self, message: Any) -> float | None:
        actor = self.worker.broker.actors.get(message.actor_name)
        own_ms = message.options.get("time_limit") or (actor and actor.options.get("time_limit"))
        if isinstance(own_ms, (int, float)) and own_ms:
            return own_ms / 1000
        if self._timeout_s or not (limit := self._time_limit):
            return self._timeout_s
        # Only the `dramatiq` command starts the thread that enforces the default.
        enforced = getattr(limit.manager, "ident", True)
        return limit.time_limit / 1000 if enforced and limit.time_limit else None

    def look(self) -> None:
        meter, consumers = self.meter, self.worker.consumers.copy()
        meter.mirror(self._jobs.copy().values(), self._jobs_taken)
        self.fetch_error = next(iter(self._refusals.copy().values()), None)
        if not self.started:
            return
        oldest = min((self._heard_at.get(it, -math.inf) for it in consumers), default=-math.inf)
        if oldest > self._all_heard_at:
            self._all_heard_at = time.monotonic()
            self.was_connected(oldest)
            meter.fetched()
        if not consumers:
            meter.pause("no_queues")
        elif any(it.paused for it in (*consumers.values(), *self.worker.workers)):
            meter.pause("operator")
        elif self.fetch_error:
            meter.pause("queue_error", 1.0)
        else:
            meter.resume()

    def drain(self) -> None:
        """Not by SIGTERM: the main process may send one too, and the second kills running jobs."""

        def stop() -> None:
            self.worker.stop(timeout=_FOR_EVER_MS)
            finish()  # A child of `multiprocessing` runs no `atexit` handler.

        if hub := self.meter.event_loop:  # Only a greenlet may wait for greenlets.
            hub.call_soon_threadsafe(_thread.start_new_thread, stop, ())
        else:
            threads.start("stalldog-dramatiq-stop", stop)

    def put_back(self) -> None:
        held = defaultdict(list)
        for message in self._held(delayed=True):
            held[message.queue_name].append(message)
        if self._kind and self.closing:
            self._kind.put_back(held)

    def _prefetched(self) -> list[tuple[str, str]]:
        with self.hook():
            return [(it.message_id, it.actor_name) for it in self._held()]
        return []

    def _held(self, *, delayed: bool = False) -> list[Any]:
        consumers = list(self.worker.consumers.values()) if delayed else []
        queues = [self.worker.work_queue, *(it.delay_queue for it in consumers)]
        items = [item for queue in queues for item in list(queue.queue)]
        return [it[1] if isinstance(it, tuple) else it.message for it in items]

    def wait_lists(self, client: Any) -> Iterable[WaitList]:
        queues = _undelayed(self.worker.consumers.copy())
        return self._kind.wait_lists(client, queues) if self._kind else ()


def _undelayed(queues: Iterable[str]) -> list[str]:
    return sorted(it for it in queues if not is_for_delays(it))
