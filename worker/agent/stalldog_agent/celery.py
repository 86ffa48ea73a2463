"""A Celery worker with any pool, watched from its main process."""

from __future__ import annotations

import contextlib
from importlib import import_module
from typing import Any, TypeVar

from celery import Celery, bootsteps

from .adapter.arguments import Checks, as_checks, seconds
from .adapter.celery_board import Board
from .adapter.start_up import as_command
from .values import ConfigError, Duration

__all__ = ["watch"]

A = TypeVar("A")


def watch(app: A, *, timeout: Duration | None = None, depends_on: Checks | None = None) -> A:
    """Nothing starts until the app runs as a worker, so producers and beat may import it."""
    if not isinstance(app, Celery):
        raise ConfigError("give the Celery app, as in watch(Celery(...))")
    timeout_s, checks = seconds("timeout", timeout), as_checks(depends_on)

    class Report(bootsteps.StartStopStep):  # type: ignore[misc]
        name = "stalldog.Report"
        # Not by name, which would fail only later, inside the worker's own start.
        requires = (import_module("celery.worker.components").Pool,)
        board: Board | None = None

        def create(self, worker: Any) -> None:
            """The pool has yet to fork."""
            with contextlib.suppress(Exception):
                self.board = Board() if worker.pool.uses_semaphore else None

        def start(self, worker: Any) -> None:
            with as_command():
                # Only now, or each of the pool's children would have a copy of the whole agent.
                from .adapter.celery_worker import CeleryWorker

                worker.stalldog = CeleryWorker(worker, timeout_s, checks, self.board)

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


def _watched(consumer: Any) -> Any:
    return getattr(getattr(consumer, "controller", None), "stalldog", None)
