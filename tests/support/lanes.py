"""The app of `tests/apps/lanes_app.py`, as a producer in the test's own process has it."""

import os
import runpy
from unittest import mock

from support.stack import APPS, outside_environment
from support.waiting import eventually

LANES_APP = "lanes_app:app"


def producer(redis_url, file="lanes_app.py", **options):
    with mock.patch.dict(os.environ, outside_environment() | {"REDIS_URL": redis_url}, clear=True):
        module = runpy.run_path(APPS / file)
        app = module["build"](**options) if "build" in module else module["app"]
        assert app.jobs  # It reads the environment on first use.
    return app


def reach(jobs, state, *refs):
    """Waits until each of the jobs is in the state, and returns the last."""
    for ref in refs:
        eventually(lambda ref=ref: jobs.get(ref).state == state)
    return jobs.get(refs[-1])


def command(stack, *words, app=LANES_APP, **variables):
    if "REDIS_URL" not in variables:
        variables["REDIS_URL"] = stack.redis_server.url
    return stack.cli(app, *words, program="stalldog-worker", **variables)


def events(stack, ref):
    return [entry["event"] for entry in stack.journal() if entry["job"] == ref.id]


def owner(stack, workers, ref):
    """The worker that last started the job, once one has."""
    starts = eventually(lambda: [it for it in stack.journal("start") if it["job"] == ref.id])
    return next(worker for worker in workers if worker.pid == starts[-1]["pid"])
