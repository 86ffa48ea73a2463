"""With `SimpleWorker`, which does not fork for each job."""

from redis import Redis
from rq import Queue, SimpleWorker

from . import JOBS, REDIS_URL, tick

if __name__ == "__main__":
    queue = Queue(connection=Redis.from_url(REDIS_URL))
    queue.enqueue_many([Queue.prepare_data(tick, result_ttl=0) for _ in range(JOBS)])
    SimpleWorker([queue]).work(logging_level="WARNING")
