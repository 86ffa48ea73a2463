"""Replicas of `tests/apps/faulty_app.py`, and a watchdog that has only their addresses."""

from support.stack import APPS
from support.waiting import eventually

CARD = "Ada Lovelace 4111"
"""In every payload. Nothing that a replica reports may hold it."""


def start(stack, name, **variables):
    """`shop-1` belongs to the service `shop`."""
    service = name.rpartition("-")[0]
    return stack.worker(name, "faulty_app:app", wait=False, WATCHDOG_SERVICE=service, **variables)


def watch(stack, workers, *flags):
    targets = [f"--target={it.name.rpartition('-')[0]}={it.url}" for it in workers]
    return stack.watchdog(*targets, "--mode", "auto", *flags)


def send(stack, queue, task, count=1, options=None, **data):
    jobs = [{"name": task, "data": {"card": CARD, **data}, "opts": options or {}}] * count
    return [job.id for job in stack.with_queue(lambda it: it.addBulk(jobs), queue)]


def task(worker, name):
    tasks = worker.health.get("local", {}).get("tasks", [])
    return next((it for it in tasks if it["name"] == name), {"finished": 0, "failed": 0})


def line_of(function):
    lines = (APPS / "faulty_app.py").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if f"# {function} stands here" in line)
    return f"faulty_app.py:{number} in {function}"


def alert(stack, kind, saying="", **wanted):
    def find():
        alerts = (it for it in stack.inbox.find("firing", kind) if saying in it["text"])
        return next((it for it in alerts if wanted.items() <= it.items()), None)

    return eventually(find)
