import contextlib
import os
import sys
import threading
import time

import redis
import rq
from shared import QUEUE, redis_client, to_send


class Custom(rq.Worker):
    """It overrides what real apps do, and has a timer that beats whatever becomes of its loop."""

    def work(self, *arguments, **options):
        threading.Thread(target=self.keep_beating, daemon=True).start()
        return super().work(*arguments, **options)

    def keep_beating(self):
        while True:
            time.sleep(1)
            if self.birth_date:  # RQ refuses to start if a beat has made its key already.
                with contextlib.suppress(redis.RedisError):
                    self.heartbeat()

    def heartbeat(self, *arguments, **options):
        self.connection.exists(self.key)
        super().heartbeat(*arguments, **options)

    def execute_job(self, job, queue):
        self.connection.incr("started")
        super().execute_job(job, queue)


class OwnLoop(rq.Worker):
    """It rests on purpose, for longer than a stall takes, and chooses its own wait."""

    rest_s = 9

    def dequeue_job_and_maintain_ttl(self, timeout, max_idle_time=None):
        self.heartbeat()
        time.sleep(self.rest_s)
        self.rest_s = 0
        return super().dequeue_job_and_maintain_ttl(300, max_idle_time)


if __name__ == "__main__":
    queue = rq.Queue(QUEUE, connection=redis_client(redis))
    if sys.argv[1] == "work":
        kind = {"Custom": Custom, "OwnLoop": OwnLoop}.get(os.environ["WORKER"])
        worker = (kind or getattr(rq, os.environ["WORKER"]))([queue], connection=queue.connection)
        worker.work(with_scheduler=True)
    else:
        for _ in to_send():
            queue.enqueue("shared.job")
