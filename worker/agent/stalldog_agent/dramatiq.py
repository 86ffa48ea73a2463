"""A Dramatiq worker process. Nothing of this runs in its main process or in its forks."""

from __future__ import annotations

import _thread
import math
import multiprocessing
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

import dramatiq
from dramatiq.middleware import Shutdown, TimeLimit

from . import threads
from .adapter.arguments import Checks, as_checks, seconds
from .adapter.dramatiq_brokers import known_broker
from .adapter.dramatiq_consumers import is_for_delays, is_undecodable
from .adapter.process import attach_with_broker, finish
from .adapter.start_up import as_command
from .adapter.watched import Library, Watched
from .clients.outages import is_redis_error
from .contract import WaitList
from .monitor.event_loops import running_loop
from .monitor.meter import RunningJob
from .monitor.runners import current_runner
from .values import ConfigError, Duration

__all__ = ["watch"]

B = TypeVar("B")

_CLIENT_BACK_OFF_S = 10.0
"""The longest sleep between redis-py's own retries."""
_DEFAULT_TIME_LIMIT_MS = 600_000
_PUT_OFF = (dramatiq.RateLimitExceeded, Shutdown)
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
                self._watched.give_no_signal(
                    "a second worker shares its broker; the signal needs a broker object for each"
                )
            else:
                self._watched = _DramatiqWorker(worker, *self._options)
                if broker.middleware[0] is not self:  # A new list, since this one is being read.
                    broker.middleware = sorted(broker.middleware, key=lambda it: it is not self)

    def after_worker_boot(self, broker: Any, worker: Any) -> None:
        if watched := self._of(worker):
            watched.booted()

    def after_declare_actor(self, broker: Any, actor: Any) -> None:
        if self._watched:
            self._watched.note_limits()

    def before_worker_shutdown(self, broker: Any, worker: Any) -> None:
        if watched := self._of(worker):
            watched.closing = True
            # The `dramatiq` command stops a worker only on a signal.
            watched.told_to_stop = watched.led_by_parent and "dramatiq.cli" in sys.modules

    def after_worker_shutdown(self, broker: Any, worker: Any) -> None:
        if watched := self._of(worker):
            watched.closed = True

    def before_process_message(self, broker: Any, message: Any) -> None:
        if self._watched:
            self._watched.begun(message)

    def after_process_message(
        self, broker: Any, message: Any, *, exception: BaseException | None = None, **_: object
    ) -> None:
        if self._watched:
            self._watched.ended(message, exception)

    def after_skip_message(self, broker: Any, message: Any) -> None:
        if self._watched:
            self._watched.left(message)

    def after_ack(self, broker: Any, message: Any) -> None:
        """A delay queue's thread fetches nothing while it passes on all that is due."""
        if not (watched := self._watched):
            return
        if is_for_delays(message.queue_name):
            watched.heard(message.queue_name)
        watched.left(message)  # An interrupt in other middleware keeps ours from being called.

    def after_nack(self, broker: Any, message: Any) -> None:
        if watched := self._watched:
            watched.left(message)
            if (name := message.actor_name) not in broker.actors:
                error = f"ActorNotFound: {name}"
                watched.meter.outcomes.failed(str(name), str(message.message_id), error)

    def _of(self, worker: Any) -> _DramatiqWorker | None:
        return self._watched if self._watched and self._watched.worker is worker else None


class _DramatiqWorker(Watched):
    """Each queue has a thread and a delay thread. A reply counts once all of them have had one."""

    library = Library("Dramatiq", (1, 14))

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
        self._fetchers: dict[str, object] = {}
        self._job_runners: set[object] = set()
        self._startable: tuple[int, float] | None = None
        """The count of jobs taken, and the time since which no other has begun in a free slot."""
        self._booted_at = math.inf
        self._time_limit = next((it for it in broker.middleware if isinstance(it, TimeLimit)), None)
        self._kind = known_broker(worker)
        self.started, self.tells_when_closed = False, True
        self.led_by_parent = multiprocessing.parent_process() is not None
        self.back_off_s = max(_CLIENT_BACK_OFF_S, dramatiq.worker.CONSUMER_RESTART_DELAY_SECS)
        self.meter.event_loop, self.meter.any_job_may_block = running_loop(), True
        self.meter.prefetched, self.meter.runners = self._prefetched, self._runners
        if self._kind:
            self.fetch_every_s = worker.worker_timeout / 1000 + 1
        else:
            self.give_no_signal(
                f"its broker, {type(broker).__name__}, shows no sign of life; "
                "the signal needs RedisBroker or RabbitmqBroker"
            )
        attach_with_broker(self, self._kind.address if self._kind else None)
        if self._kind:
            self._hear_consumers(broker, self._kind.heard)

    def _hear_consumers(self, broker: Any, heard: Any) -> None:
        consume = broker.consume

        def consume_heard(queue_name: str, *arguments: Any, **options: Any) -> object:
            self._fetchers[queue_name] = current_runner()
            try:
                return heard(consume(queue_name, *arguments, **options), queue_name, self)
            except Exception as error:
                self.failed(queue_name, error)
                raise

        broker.consume = consume_heard

    def booted(self) -> None:
        self.note_limits()
        self.meter.begin()
        self.meter.turned()
        self._booted_at, self.started = time.monotonic(), True

    def note_limits(self) -> None:
        with self.hook():
            only, actors = self.worker.consumer_whitelist, list(self.worker.broker.actors.values())
            own_ms = [
                it.options.get("time_limit") for it in actors if not only or it.queue_name in only
            ]
            limits = [self._limits_s(it) for it in own_ms or [None]]
            self.meter.limits_every_job = all(
                (stated_s or default_s or math.inf) < math.inf for stated_s, default_s in limits
            )

    def heard(self, queue: str) -> None:
        self._heard_at[queue] = time.monotonic()
        self._refusals.pop(queue, None)

    def failed(self, queue: str, error: Exception) -> None:
        self.troubled()
        if is_redis_error(error, "ResponseError"):  # That is a reply, and a restart gets the same.
            self._heard_at[queue], self._refusals[queue] = time.monotonic(), error
        elif is_undecodable(error):
            self.heard(queue)
            self.meter.outcomes.failed("", "", "DecodeError: a message cannot be decoded")

    def progress(self) -> object:
        return object() if self._jobs or self.worker.work_queue.queue else self._jobs_taken

    def begun(self, message: Any) -> None:
        try:
            stated_s, default_s = self._limits_s(self._own_limit_ms(message))
            meter, name, now = self.meter, message.actor_name, time.monotonic()
            timeout_s, runner = None if stated_s == math.inf else stated_s, current_runner()
            job = RunningJob(message.message_id, name, now, timeout_s, default_s, runner)
            limit_s = stated_s or meter.limit_of(name) or default_s or meter.untimed_limit_s
            if meter.memory and limit_s:
                job.slot = meter.memory.add_job(
                    meter.queue, job.id, name, now + limit_s, now, runner, job.own_timeout
                )
            self._jobs[id(message)] = job
            self._job_runners.add(runner)
            with self._counting:
                self._jobs_taken += 1
        except Exception as error:
            self.hook_failed(error)

    def ended(self, message: Any, error: BaseException | None) -> None:
        if not (job := self.left(message)):
            return
        if error is None:
            if not message.failed:  # Or middleware has turned it away.
                self.meter.outcomes.finished(job.name, time.monotonic() - job.started_at)
        elif isinstance(error, dramatiq.Retry):
            cause = error.__cause__ or error.__context__
            if cause or message.failed:  # It was raised for an error, or has no retry left.
                self.meter.outcomes.failed(job.name, job.id, cause or error)
        elif not (isinstance(error, _PUT_OFF) or self._is_expected(message, error)):
            self.meter.outcomes.failed(job.name, job.id, error)

    def _is_expected(self, message: Any, error: BaseException) -> bool:
        """By `throws`, with which the app says that the job is at fault."""
        actor = self.worker.broker.actors.get(message.actor_name)
        throws = actor and actor.options.get("throws")
        return isinstance(throws, (type, tuple)) and isinstance(error, throws)

    def left(self, message: Any) -> RunningJob | None:
        if (job := self._jobs.pop(id(message), None)) and self.meter.memory:
            job.slot, slot = 0, job.slot
            self.meter.memory.remove_job(slot)
        return job

    def _own_limit_ms(self, message: Any) -> object:
        actor = self.worker.broker.actors.get(message.actor_name)
        return message.options.get("time_limit") or (actor and actor.options.get("time_limit"))

    def _limits_s(self, own_ms: object) -> tuple[float | None, float | None]:
        """The one that the app has stated, or else Dramatiq's default."""
        if isinstance(own_ms, (int, float)) and own_ms:
            return own_ms / 1000, None
        if self._timeout_s or not (limit := self._time_limit):
            return self._timeout_s, None
        # Only the `dramatiq` command starts the thread that enforces it.
        if not (limit.time_limit and getattr(limit.manager, "ident", True)):
            return None, None
        limit_s = limit.time_limit / 1000
        return (None, limit_s) if limit.time_limit == _DEFAULT_TIME_LIMIT_MS else (limit_s, None)

    def look(self) -> None:
        meter, consumers, now = self.meter, self.worker.consumers.copy(), time.monotonic()
        meter.mirror(self._jobs.copy().values(), self._jobs_taken)
        self.fetch_error = next(
            (
                error
                for queue, error in self._refusals.copy().items()
                if now - self._heard_at[queue] < self.back_off_s
            ),
            None,
        )
        if not self.started:
            return
        fetching = [queue for queue, it in consumers.items() if not it.paused]
        threads_at_work = sum(not it.paused for it in self.worker.workers)
        self._look_at_work_queue(threads_at_work)
        oldest = min((self._heard_at.get(it, -math.inf) for it in fetching), default=-math.inf)
        if all_heard := oldest > self._all_heard_at:
            self._all_heard_at = time.monotonic()
            self.was_connected(oldest)
            meter.fetched()
        if not consumers:
            reason = "no_queues"
        elif not (threads_at_work and _undelayed(fetching)):
            reason = "operator"
        else:
            reason = "queue_error" if self.fetch_error else ""
        if reason:
            meter.pause(reason)
        else:
            meter.resume()
        # Its fetching threads go on while it is full. The extra second lets silence be named first.
        if all_heard or reason or meter.starting:
            meter.turned()
        meter.turns_every_s = meter.fetch_every_s and meter.fetch_every_s + 1

    def _look_at_work_queue(self, threads_at_work: int) -> None:
        """It is in order of priority, so one message may rightly wait while others begin."""
        waiting, taken, now = len(self.worker.work_queue.queue), self._jobs_taken, time.monotonic()
        if not (waiting and len(self._jobs) < threads_at_work):
            self._startable = None
            return self.meter.unstarted(waiting, None)
        if not self._startable or self._startable[0] != taken:
            self._startable = taken, now
        since = self._startable[1]
        if len(self._job_runners) < threads_at_work:  # One may still be in a hook of its start.
            since = max(since, self._booted_at + self.meter.start_grace_s)
        # A thread sleeps before it tries a failed acknowledgement again.
        self.meter.unstarted(waiting, max(since, self._troubled_at + self.back_off_s))

    def _runners(self) -> list[object]:
        """The threads that wait longest for a reply come first, unless jobs do not start."""
        queues = sorted(self._fetchers.copy(), key=lambda it: self._heard_at.get(it, -math.inf))
        fetchers = [self._fetchers[it] for it in queues]
        green = threads.are_green()
        alive = [it.ident for it in self.worker.workers if green or it.is_alive()]
        starters = self._job_runners.copy() if green else {*alive}
        free = [*starters - {job.runner for job in self._jobs.copy().values()}]
        if dead := len(self.worker.workers) - len(alive):
            free.insert(0, f"its worker threads, of which {dead} died")
        return [*free, *fetchers] if self._startable else [*fetchers, *free]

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
        """Also of a queue that it was told to serve, and for which it has no actor."""
        queues = _undelayed(
            {*self.worker.consumers.copy(), *(self.worker.consumer_whitelist or ())}
        )
        return self._kind.wait_lists(client, queues) if self._kind else ()


def _undelayed(queues: Iterable[str]) -> list[str]:
    return sorted(it for it in queues if not is_for_delays(it))
