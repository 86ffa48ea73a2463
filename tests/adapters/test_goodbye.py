"""A watchdog with no socket tells a planned end from a crash by the process's last word."""

import json
import signal
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from support.net import HttpStub
from support.scripted import Scripted

LOOP = (
    "import os, sys\nfrom stalldog_agent.loop import watch\nwatch('q', fetch_every=1).fetched()\n"
)
CELERY = """
import os, signal, sys
from celery import Celery, signals
from stalldog_agent.celery import watch

signals.worker_ready.connect(lambda sender, **_: {}, weak=False)
watch(Celery("app", broker="memory://")).worker_main(["worker", "-Psolo"])
"""
RQ = """
import os, redis, rq
from stalldog_agent.rq import watch

worker = watch(rq.Worker(["q"], connection=redis.Redis.from_url(os.environ["REDIS_URL"])))
worker.reorder_queues = None
rq.Queue("q", connection=worker.connection).enqueue("os.getpid")
worker.work()
"""
IN_A_CHILD = """
import multiprocessing, sys
from stalldog_agent.loop import watch

def work():
    with watch("q", fetch_every=1):
        {}

multiprocessing.get_context("fork").Process(target=work).start()
"""


@pytest.fixture
def goodbyes(stack):
    """The queries of those that a stand-in for the watchdog gets."""
    heard = []

    def respond(request):
        if "leaving" in (query := parse_qs(urlsplit(request.path).query)):
            heard.append(query)
        request.reply(404)

    stack.timings = {**stack.timings, "WATCHDOG_URL": stack.closing(HttpStub(respond)).url}
    return heard


ENDS = {
    "returns": (LOOP, 0, True),
    "interrupted": (LOOP + "raise KeyboardInterrupt", -2, True),
    "raises": (LOOP + "1 / 0", 1, False),
    "exits-1": (LOOP + "sys.exit(1)", 1, False),
    "child-returns": (IN_A_CHILD.format("pass"), 0, True),
    "child-raises": (IN_A_CHILD.format("1 / 0"), 0, False),
    "rq-quits-on-an-error": (RQ, 0, False),
    "celery-is-stopped": (CELERY.format("os.kill(os.getpid(), signal.SIGTERM)"), 0, True),
}


def test_only_an_orderly_end_says_goodbye(stack, goodbyes):
    workers = {
        name: stack.worker(name, command=[sys.executable, "-c", source], wait=False)
        for name, (source, *_) in ENDS.items()
    }
    stack.worker("job-library").stop()
    assert {name: it.wait() for name, it in workers.items()} == {n: it[1] for n, it in ENDS.items()}
    orderly = ["job-library", *(name for name, it in ENDS.items() if it[2])]
    assert sorted(it["replica"][0] for it in goodbyes) == sorted(orderly)

    keys = stack.redis.keys("stalldog:v1:farewell:*")
    crashed = {key[-12:] for key in keys if json.loads(stack.redis.get(key)).get("crashed")}
    assert len(crashed) == len(workers) + 1 - len(orderly)
    assert crashed.isdisjoint(it["boot_id"][0] for it in goodbyes)


def test_an_attached_worker_says_goodbye_when_stopped_and_not_when_it_raises(stack, goodbyes):
    """Each stops its library in the same way, whatever ends it."""
    raises = "signal.signal(signal.SIGUSR1, lambda *_: 1 / 0)"
    stopped = [Scripted(stack, it, version="3.9").start() for it in ("dramatiq", "bullmq")]
    crashes = Scripted(stack, "dramatiq", "crashes", raises, "3.9").start()
    for app in *stopped, crashes:
        app.until(lambda app=app: app.health["replica"]["phase"] == "running")
    boots = sorted(app.boot_id for app in stopped)
    crashes.worker.signal(signal.SIGUSR1)
    assert [*(app.worker.stop() for app in stopped), crashes.worker.wait()] == [0, 0, 1]
    assert sorted(it["boot_id"][0] for it in goodbyes) == boots
