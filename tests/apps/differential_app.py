"""The twin of the stock worker in tests/node/differential.mjs. A job's data says what it does."""

import json
import os
import signal
import time

import redis
from bullmq import UnrecoverableError

from stalldog_worker import App

app = App(prefix="ours", concurrency=1, backoff=0)
store = redis.Redis.from_url(os.environ["REDIS_URL"])


@app.task(queue="jobs")
def work(job):
    data = job.data
    run = store.hincrby("ours-counts", str(data.get("key")), 1)
    store.rpush("ours-runs", json.dumps({"attempt": job.attempt, "data": data}))
    while data.get("hold") and not store.exists(f"go-{data['key']}"):
        time.sleep(0.02)
    if run <= data.get("dies", 0):
        os.kill(os.getpid(), signal.SIGKILL)
    if job.attempt <= data.get("fails", 0):
        raise (UnrecoverableError if data.get("fatal") else ValueError)(f"failure {job.attempt}")
    return {"did": data.get("key")}
