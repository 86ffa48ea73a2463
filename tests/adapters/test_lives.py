"""The oldest and the newest of each library, attached: idle, busy, through an outage, and parked.

Workers of one broker share a test, since a server costs more to start than a worker.
"""

import json

import kombu
import pytest

from support import brokers, lives
from support.adapters import app_bin
from support.lives import Life, Lives
from support.waiting import eventually

OLDEST, NEWEST = "3.9", "3.15"


def test_on_redis(stack):
    old, new = app_bin(OLDEST), app_bin(NEWEST)
    prefix = json.dumps({"broker_transport_options": {"global_keyprefix": "app:"}})
    apps = [
        lives.celery(old, "gevent", SETTINGS=prefix),
        lives.rq(old, "Custom"),
        lives.rq(new, "SimpleWorker"),
        lives.dramatiq(old, HOLD="gil"),
        # One long job fills its prefetch window, and leaves a thread free.
        lives.dramatiq(new, dramatiq_queue_prefetch=1),
    ]
    workers = Lives(stack, brokers.Redis(stack), apps)
    workers.idle()
    workers.busy()
    workers.outage()
    workers.work_on()
    workers.parked()


def test_on_sentinel(stack):
    new = app_bin(NEWEST)
    apps = [lives.celery(new, "solo", HOLD="gil"), lives.rq(new, "OwnLoop")]
    workers = Lives(stack, brokers.Sentinel(stack), apps)
    workers.idle()
    workers.busy()
    workers.outage()
    workers.work_on()
    workers.parked()


@pytest.mark.timeout(600)
def test_on_rabbitmq_with_no_heartbeats(stack):
    old, new, broker = app_bin(OLDEST), app_bin(NEWEST), brokers.RabbitMQ(stack)
    apps = [
        lives.celery(old, "prefork"),
        lives.celery(new, "gevent"),
        lives.dramatiq(old),
        lives.dramatiq(new),
    ]
    workers = Lives(stack, broker, apps)
    workers.idle()
    workers.busy()

    # RabbitMQ cancels their consumers, and they connect again by themselves.
    with kombu.Connection(broker.variables["APP_BROKER"]) as connection:
        for life in workers[:2]:
            connection.default_channel.queue_delete(life.queue)
    workers.work_on()

    # RabbitMQ closes the channel over this queue. On gevent Celery only logs that.
    deaf = Life(stack, broker, lives.celery(new, "gevent"), "deaf")
    eventually(lambda: deaf.fetches)
    deaf.python("-c", "import celery_app; celery_app.app.control.add_consumer('amq.reserved')")
    deaf.ends_as_parked()

    # A worker that connects in an alarm hangs in its greeting to the others.
    broker.server.set_memory_alarm(True)
    workers.each(lambda it: "alarm" in (it.outage or ""))
    broker.proxy.cut()
    workers.stay_well()
    broker.server.set_memory_alarm(False)
    workers.each(lambda it: not it.outage)

    workers.outage()
    workers.work_on()
    workers.parked()


def test_on_redis_with_tls(stack):
    workers = Lives(stack, brokers.RedisWithTls(stack), [lives.celery(app_bin(NEWEST), "threads")])
    workers.busy()
    workers.outage()
    workers.work_on()
    workers.parked()
