"""With the solo pool, which runs tasks in the one process and with no hand-over to a thread."""

from celery import Celery

from . import JOBS, REDIS_URL, tick

if __name__ == "__main__":
    app = Celery(broker=REDIS_URL)
    noop = app.task(tick, name="noop", ignore_result=True)
    for _ in range(JOBS):
        noop.delay()
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["worker", "--pool=solo", "--prefetch-multiplier=10", *alone])
