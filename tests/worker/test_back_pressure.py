"""Background jobs make room for a process's foreground work."""

import sys
from contextlib import ExitStack

import pytest

from stalldog_worker import Foreground
from support.lanes import producer, reach
from support.stack import APPS
from support.waiting import eventually, throughout


@pytest.mark.parametrize(
    ("options", "busy", "ceiling", "slots"),
    [
        ({"pool": 6}, 3, 8, 8),
        ({"pool": 6}, 4, 8, 4),
        ({"pool": 10}, 6, 8, 8),
        ({"pool": 10}, 7, 8, 4),
        ({"pool": 6}, 9, 3, 2),
        ({"pool": 6}, 6, 1, 1),
        ({"pool": 6, "threshold": 1, "level": 3}, 1, 8, 3),
        ({"pool": 6, "level": 0}, 6, 8, 2),
        ({"pool": 6, "level": 20}, 6, 8, 8),
    ],
)
def test_the_slots_allowed(options, busy, ceiling, slots):
    foreground = Foreground(**options)
    with ExitStack() as requests:
        for _ in range(busy):
            requests.enter_context(foreground)
        assert foreground.slots(ceiling) == slots
    assert foreground.slots(ceiling) == ceiling


def test_busy_servers_take_fewer_jobs_cut_none_and_stay_healthy(stack):
    def set_load(requests):
        (stack.folder / "next").write_text(str(requests))
        (stack.folder / "next").replace(stack.folder / "load")

    def each(field):
        return {server.consumer()[field] for server in servers}

    set_load(3)
    jobs = producer(stack.redis_server.url).jobs
    first = jobs.enqueue_many("save", [{"until": "go"}] * 16)
    rest = jobs.enqueue_many("save", [{"until": "go-on"}] * 16)
    program = [sys.executable, APPS / "serving_app.py"]
    servers = [
        stack.worker(kind, command=[*program, kind], WATCHDOG_STOP_GRACE="60s")
        for kind in ("asgi", "plain")
    ]
    eventually(lambda: each("in_flight") == each("concurrency") == {8})

    set_load(4)
    eventually(lambda: each("concurrency") == {4})
    assert each("in_flight") == {8}
    (stack.folder / "go").touch()
    reach(jobs, "completed", *first)
    eventually(lambda: each("in_flight") == {4})
    throughout(3.5, lambda: each("in_flight") == {4} and each("fetch_silence_s") == {0})

    set_load(3)
    eventually(lambda: each("in_flight") == each("concurrency") == {8})
    (stack.folder / "quit").touch()
    eventually(lambda: {it.health["replica"]["phase"] for it in servers} == {"draining"})
    (stack.folder / "go-on").touch()
    for server in servers:
        assert server.wait() == 0
        assert server.log.endswith("the server's own shutdown ran\n")
        assert "Traceback" not in server.log
    assert {jobs.get(ref).state for ref in rest} == {"completed"}
    assert stack.journal("cancelled") == []
