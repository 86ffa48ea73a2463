"""The operator's commands: `stalldog-worker MODULE:APP COMMAND`."""

import argparse
import json
import signal
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from redis import RedisError

from stalldog_agent.text import clean, describe
from stalldog_agent.values import ConfigError, as_count, setting

from .app import App
from .jobs.client import STATES, JobInfo, JobRef

Arguments = argparse.Namespace

_PATIENCE_S = 2.0
_RESET_HELP = "go back to what the code says"


class Failed(Exception):
    """The command was understood, and could not be carried out."""


def add_to(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", metavar="[COMMAND]")

    def command(
        name: str, act: Callable[[App, Arguments], None], *words: str
    ) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=act.__doc__, description=act.__doc__)
        made.set_defaults(act=act)
        for word in words:
            made.add_argument(word.lower(), metavar=word)
        return made

    it = command("list", _list)
    it.add_argument("state", metavar="STATE", choices=STATES, help=", ".join(STATES))
    it.add_argument("--queue", help="only this queue")
    it.add_argument("--limit", default="100", metavar="N", help="for each queue (default: 100)")
    it.add_argument("--json", action="store_true")
    command("show", _show, "QUEUE", "ID")
    it = command("retry", _retry, "QUEUE")
    it.add_argument("ids", metavar="ID", nargs="*")
    it.add_argument("--all", action="store_true", help="every failed job of the queue")
    command("cancel", _cancel, "QUEUE").add_argument("ids", metavar="ID", nargs="+")
    it = command("enqueue", _enqueue, "TASK")
    it.add_argument("data", metavar="JSON", nargs="?", default="{}")
    for option in ("--id", "--delay", "--priority"):
        it.add_argument(option)
    command("lanes", _lanes).add_argument("--json", action="store_true")
    it = command("limit", _limit, "QUEUE")
    it.add_argument("value", metavar="SLOTS", nargs="?")
    it.add_argument("--reset", action="store_true", help=_RESET_HELP)
    it = command("route", _route, "TASK")
    it.add_argument("value", metavar="QUEUE", nargs="?")
    it.add_argument("--reset", action="store_true", help=_RESET_HELP)


def run(app: App, arguments: Arguments) -> None:
    app.patience_s = min(app.patience_s, _PATIENCE_S)
    if getattr(arguments, "queue", None) is not None:
        app.catalog.lane(arguments.queue)
    try:
        arguments.act(app, arguments)
    except RedisError as error:
        raise Failed(f"cannot use Redis: {describe(error)}") from None
    except BrokenPipeError:  # As in `| head`.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)


def _list(app: App, arguments: Arguments) -> None:
    """List the jobs in a state."""
    queues = [arguments.queue] if arguments.queue else app.catalog.lanes
    limit = setting("--limit", as_count, arguments.limit)
    jobs = [job for it in queues for job in app.jobs.find(it, arguments.state, limit=limit)]
    if arguments.json:
        _print_json({"jobs": jobs})
    elif jobs:
        _print_table([("QUEUE", "ID", "TASK", "ATTEMPTS", "SINCE", "ERROR"), *map(_row, jobs)])
    else:
        print(f"no job is {arguments.state}")


def _show(app: App, arguments: Arguments) -> None:
    """Print one job as JSON."""
    if not (job := app.jobs.get(JobRef(arguments.queue, arguments.id))):
        raise Failed(f"{arguments.queue} has no job {arguments.id}; it may have expired")
    _print_json(job)


def _retry(app: App, arguments: Arguments) -> None:
    """Enqueue failed or cancelled jobs again."""
    if bool(arguments.ids) == arguments.all:
        raise ConfigError("give the ids of the jobs to retry, or --all")
    if arguments.all:
        print(f"retried {app.jobs.retry_failed(arguments.queue)} of {arguments.queue}")
    else:
        _for_each(app, arguments, app.jobs.retry, "retried")


def _cancel(app: App, arguments: Arguments) -> None:
    """Cancel waiting, delayed or running jobs."""
    _for_each(app, arguments, app.jobs.cancel, "cancelled")


def _enqueue(app: App, arguments: Arguments) -> None:
    """Add a job, and print its queue and its id."""
    try:
        data = json.loads(arguments.data)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"the payload is not JSON: {error}") from None
    options = {name: getattr(arguments, name) for name in ("id", "delay", "priority")}
    print(*app.jobs.enqueue(arguments.task, data, **options))


def _lanes(app: App, arguments: Arguments) -> None:
    """Show each queue's lane and slots, and the tasks routed to it."""
    routes, lanes = app.jobs.routes(), app.catalog.lanes
    rows = [
        (queue, lanes[queue], slots, [task for task, to in routes.items() if to == queue])
        for queue, slots in app.jobs.limits().items()
    ]
    if arguments.json:
        names = ("queue", "lane", "slots", "tasks")
        _print_json({"queues": [dict(zip(names, row, strict=True)) for row in rows]})
    else:
        lines = [(*row[:3], " ".join(row[3])) for row in rows]
        _print_table([("QUEUE", "LANE", "SLOTS", "TASKS"), *lines])


def _limit(app: App, arguments: Arguments) -> None:
    """Set a concurrent queue's slots in each replica."""
    app.jobs.set_limit(arguments.queue, _value_or_reset(arguments, "a number of slots"))
    print(f"{arguments.queue} has {app.jobs.limits()[arguments.queue]} slot(s) in each replica")


def _route(app: App, arguments: Arguments) -> None:
    """Send a task's new jobs to another queue."""
    task = app.catalog.find(arguments.task)
    app.jobs.set_route(arguments.task, _value_or_reset(arguments, "a queue"))
    queue = app.jobs.routes()[f"{task.queue}/{task.name}"]
    print(f"new jobs of {task.name} go to {queue}, which is {app.catalog.lanes[queue]}")


def _value_or_reset(arguments: Arguments, what: str) -> Any:
    if (arguments.value is None) != arguments.reset:
        raise ConfigError(f"give {what}, or --reset")
    return arguments.value


def _for_each(app: App, arguments: Arguments, act: Callable[[JobRef], bool], done: str) -> None:
    problems = []
    for id in dict.fromkeys(arguments.ids):
        if act(ref := JobRef(arguments.queue, id)):
            print(f"{done} {clean(id)}")
        elif not (job := app.jobs.get(ref)):
            problems.append(f"{ref.queue} has no job {id}")
        elif done == "retried" and job.state in ("failed", "cancelled"):
            problems.append(f"{id} comes after a job that failed, which must be retried first")
        else:
            problems.append(f"{id} is {job.state}")
    if problems:
        raise Failed(f"not {done}: {'; '.join(problems)}")


def _row(job: JobInfo) -> tuple[object, ...]:
    moment = job.finished_at or job.enqueued_at
    since = f"{moment:%Y-%m-%dT%H:%M:%SZ}" if moment else ""
    return job.queue, job.id, job.name, job.attempts_made, since, job.error or ""


def _print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def _print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[clean(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
