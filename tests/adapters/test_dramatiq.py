"""Dramatiq's processes, limits and queues. Its four states are in test_lives.py."""

import re

import pytest

from support import brokers, lives
from support.adapters import RENAMES_A_HOOK, app_bin, example, script
from support.net import reserve_port
from support.processes import children, helper_of
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

SENDS = """
import sys, tasks
for seconds in sys.argv[1:]:
    tasks.report.send_with_options(args=[float(seconds)], time_limit=1000)
"""


@pytest.fixture
def start(stack):
    def start(version, *words, **variables):
        variables |= {"REDIS_URL": None, "WATCHDOG_MODE": "self-exit"}
        variables |= {"dramatiq_prom_host": "127.0.0.1", "dramatiq_prom_port": reserve_port()}
        variables["dramatiq_prom_db"] = stack.folder / "prometheus"
        return stack.worker(command=[app_bin(version) / words[0], *words[1:]], **variables)

    return start


def test_each_worker_process_is_a_replica_and_one_overdue_job_ends_them_all(stack, start):
    url, port = stack.redis_server.url, reserve_port()
    while reserve_port() != port + 1:
        port = reserve_port()
    example("Dramatiq", stack.folder)
    ports = {"HEALTH_PORT": port, "WATCHDOG_HEALTH_PORT": port}
    worker = start("3.9", "dramatiq", "tasks", "-p2", "-t1", BROKER_URL=url, **ports)
    eventually(lambda: worker.health["replica"]["neighbours"] == [port + 1])
    eventually(lambda: "Fork process" in worker.log)
    assert not helper_of(worker.pid)
    assert sorted(bool(helper_of(it)) for it in children(worker.pid)) == [False, True, True]

    # Dramatiq cannot interrupt a sleep.
    stack.start("send", [app_bin("3.9") / "python", "-c", SENDS, 600], BROKER_URL=url).wait()
    assert worker.wait() == 75
    assert "unhealthy (job_overdue)" in worker.log
    assert "with a timeout of 1s" in worker.log


def test_a_stuck_acknowledgement_is_a_stall_and_what_was_prefetched_goes_back(stack, start):
    source = """
import os, threading, time, dramatiq
from dramatiq.brokers.redis import RedisBroker
from stalldog_agent.dramatiq import watch

class NeverAcknowledges(dramatiq.Middleware):
    def before_ack(self, broker, message):
        threading.Event().wait()

dramatiq.set_broker(broker := watch(RedisBroker(url=os.environ["BROKER_URL"])))
broker.add_middleware(NeverAcknowledges())
report = dramatiq.actor(time.sleep, queue_name="reports")
for _ in range(20):
    report.send_with_options(args=[0], delay=3_600_000)
worker = dramatiq.Worker(broker, worker_threads=1)
worker.delay_prefetch = 10
worker.start()
while not os.path.exists("go"):
    time.sleep(0.1)
for _ in range(5):
    report.send(0)
threading.Event().wait()
"""
    worker = start("3.15", "python", "-c", source, BROKER_URL=stack.redis_server.url)
    eventually(lambda: stack.redis.llen("dramatiq:reports.DQ") == 10)  # That window is full.
    throughout(LONGER_THAN_A_STALL_S, lambda: worker.health["local"]["ok"], every_s=0.5)

    (stack.folder / "go").touch()
    assert worker.wait() == 75
    assert "(job_not_started)" in worker.log
    assert stack.redis.llen("dramatiq:reports") == 4
    assert stack.redis.llen("dramatiq:reports.DQ") == 20


def test_on_another_broker_it_reports_jobs_and_no_signal(start):
    source = """
import signal, dramatiq
from dramatiq.brokers.stub import StubBroker
from stalldog_agent.dramatiq import watch

dramatiq.set_broker(broker := watch(watch(StubBroker())))
dramatiq.actor(lambda: print("done", flush=True), actor_name="job", queue_name="store").send()
dramatiq.Worker(broker).start()
signal.pause()
"""
    worker = start("3.15", "python", "-c", source)
    eventually(lambda: worker.consumer().get("jobs_taken") == 1 and "done" in worker.log)
    assert worker.consumer()["fetch_silence_s"] is None
    assert worker.consumer()["no_signal"].startswith("its broker, StubBroker, shows no sign")
    assert not worker.consumer()["limits_every_job"]  # Nothing enforces Dramatiq's default here.
    assert worker.health["shared"]["dependencies"] == {}
    assert worker.log.count("no fetch signal") == 1


def test_an_actor_with_no_limit_is_noticed_whenever_it_is_declared(stack, start):
    source = """
import math, os, signal, time, dramatiq
from dramatiq.brokers.stub import StubBroker
from stalldog_agent.dramatiq import watch

dramatiq.set_broker(broker := watch(StubBroker(), timeout="1m"))
dramatiq.actor(print, actor_name="job", queue_name="store")
dramatiq.actor(print, actor_name="elsewhere", queue_name="other", time_limit=math.inf)
dramatiq.Worker(broker, queues={"store"}).start()
while not os.path.exists("declare"):
    time.sleep(0.05)
dramatiq.actor(print, actor_name="endless", queue_name="store", time_limit=math.inf)
signal.pause()
"""
    worker = start("3.9", "python", "-c", source)
    eventually(lambda: worker.consumer().get("limits_every_job"))
    (stack.folder / "declare").touch()
    eventually(lambda: not worker.consumer()["limits_every_job"])


def test_a_version_without_the_hook_works_says_so_and_gives_no_signal(stack, start):
    url, hook = stack.redis_server.url, "outstanding_message_count"
    example("Dramatiq", stack.folder)
    _, renames = script(stack, RENAMES_A_HOOK)
    command = [app_bin("3.9") / "dramatiq", "tasks", "-p1", "-t1"]
    worker = start("3.9", "python", renames, "dramatiq", hook, *command, BROKER_URL=url)
    eventually(lambda: hook in worker.log)
    stack.start("send", [app_bin("3.9") / "python", "-c", SENDS, 0], BROKER_URL=url).wait()
    eventually(lambda: worker.consumer("reports")["jobs_taken"] == 1)
    assert worker.consumer("reports")["fetch_silence_s"] is None
    why = worker.consumer("reports")["no_signal"]
    assert re.match(rf"Dramatiq 1\.14\.\d+ lacks .*{hook}.* needs Dramatiq 1\.14 or later", why)
    assert why in worker.log
    assert worker.log.count("no fetch signal") == 1
    assert "Traceback" not in worker.log


def test_attached_an_error_of_ours_is_one_line_and_the_app_works(stack):
    app = lives.dramatiq(app_bin("3.15"), WATCHDOG_STALL_AFTER="soon")
    life = lives.Life(stack, brokers.Redis(stack), app, "reports")
    life.send(2)
    eventually(lambda: life.all_done)
    assert life.worker.stop() == 0
    assert life.worker.log.count("stalldog") == 1
    assert "WATCHDOG_STALL_AFTER" in life.worker.log
