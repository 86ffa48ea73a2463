import threading

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from . import JOBS, REDIS_URL, tick

if __name__ == "__main__":
    broker = RedisBroker(url=REDIS_URL)
    noop = dramatiq.actor(tick, broker=broker)
    for _ in range(JOBS):
        noop.send()
    dramatiq.Worker(broker, worker_threads=10).start()
    threading.Event().wait()
