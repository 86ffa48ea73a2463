"""One run of one handler."""

import asyncio
import inspect
import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from enum import Enum, auto
from typing import Any

from stalldog_agent.text import describe

from .subtasks import in_handler
from .task import Job, Task


class Stop(Enum):
    TIMEOUT = auto()
    LOST = auto()
    """Another replica has the job now."""
    DRAIN = auto()
    CANCEL = auto()


_FINAL = (Stop.LOST, Stop.CANCEL)


class Attempt:
    def __init__(self, task: Task, job: Job, timeout_s: float | None) -> None:
        self.task = task
        self.job = job
        self.timeout_s = timeout_s
        self.started_at = time.monotonic()
        self.loop = asyncio.get_running_loop()
        self.slot = asyncio.current_task(self.loop)
        """The task that waits for the handler."""
        self.stopped: Stop | None = None
        self.result: Any = None
        self.error: BaseException | None = None
        self._handler: asyncio.Task[None] | None = None

    def stop(self, why: Stop) -> None:
        """Ask the handler to stop. The first reason stands, unless a final one follows it."""
        if self.stopped is None or (why in _FINAL and self.stopped is not Stop.LOST):
            self.stopped = why
        self.job.cancelled = True
        if self._handler:
            self._handler.cancel()

    async def run(self, threads: Executor, on_runner: Callable[[object], object]) -> None:
        """Returns when the handler really has, however long after a `stop` that is.

        `on_runner` is told the thread or the task that the handler runs on.
        """
        self._on_runner = on_runner
        loop, timeout_s = self.loop, self.timeout_s
        timer = None if timeout_s is None else loop.call_later(timeout_s, self.stop, Stop.TIMEOUT)
        try:
            if self.task.is_async:
                await self._await(self.task.handler, self.job)
            else:
                await loop.run_in_executor(threads, self._call)
                if inspect.isawaitable(self.result):  # An async handler behind a plain decorator.
                    await self._await(lambda it: it, self.result)
        finally:
            if timer:
                timer.cancel()
        self._check_result()

    @property
    def is_on_loop(self) -> bool:
        return self._handler is not None

    def _call(self) -> None:
        self._on_runner(threading.get_ident())
        try:
            self.result = self.task.handler(self.job)
        except BaseException as error:  # Even SystemExit ends only this attempt.
            self.error = error

    async def _await(self, function: Any, argument: Any) -> None:
        async def guarded() -> None:
            in_handler.set(True)
            try:
                self.result = await function(argument)
            except BaseException as error:
                self.error = error

        self._handler = self.loop.create_task(guarded())
        self._on_runner(self._handler)
        try:
            await self._handler
        except asyncio.CancelledError as error:
            if self.stopped is None:
                raise
            self.error = error  # It was stopped before its first step.

    def _check_result(self) -> None:
        # A handler that returns after it was told to stop may have given up half-way.
        if self.stopped is Stop.TIMEOUT:
            self.error = TimeoutError(f"timed out after {self.timeout_s:g}s")
        elif self.stopped:
            self.error = asyncio.CancelledError() if self.error is None else self.error
        elif self.error is None and self.result is not None:
            try:
                json.dumps(self.result, allow_nan=False)
            except Exception as error:
                self.error = TypeError(f"the handler's result is not JSON: {describe(error)}")
