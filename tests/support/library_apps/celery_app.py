import json
import os

from celery import Celery
from shared import QUEUE, SENTINELS, URL, job, to_send

sentinels = ";".join(f"sentinel://:secret@{host}:{port}/1" for host, port in SENTINELS)
app = Celery("app", broker=sentinels or URL)
app.conf.update(task_default_queue=QUEUE, broker_heartbeat=0, control_exchange=QUEUE)
if SENTINELS:
    login = {"password": "sentinel"}
    app.conf.broker_transport_options = {"master_name": "main", "sentinel_kwargs": login}
app.conf.update(json.loads(os.environ.get("SETTINGS", "{}")))
task = app.task(name="job")(job)

if __name__ == "__main__":
    for _ in to_send():
        task.delay()
