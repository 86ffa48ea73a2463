"""A Celery app with a task for each way to end, which knows nothing of the agent."""

import ctypes
import json
import os
import socket
import sys
import time
from pathlib import Path

from celery import Celery, exceptions, signals
from celery.worker.control import control_command

QUEUE = os.environ["QUEUE"]
app = Celery("drills", broker=os.environ["APP_BROKER"])
app.conf.update(task_default_queue=QUEUE, control_exchange=QUEUE)
app.conf.update(json.loads(os.environ.get("SETTINGS", "{}")))


def note(event, text):
    with open(f"{QUEUE}.{event}", "a") as file:
        print(text, file=file)


def run_file(name):
    if (path := Path(f"{QUEUE}.{name}")).exists():
        exec(path.read_text(), globals())


signals.worker_process_init.connect(lambda **_: run_file("init"), weak=False)
signals.worker_process_shutdown.connect(lambda **_: run_file("shutdown"), weak=False)
signals.worker_ready.connect(lambda **_: run_file("ready"), weak=False)
signals.worker_shutting_down.connect(lambda **_: run_file("signal"), weak=False)
run_file("import")


@control_command()
def on_loop(state, code):
    note("ordered", os.getpid())
    exec(code, globals(), {"consumer": state.consumer})


def work(self, seconds=0, until=None, blocks=False):
    note("begun", self.request.id)
    if Path(f"broken-{os.getppid()}").exists():
        raise OSError("the disk is gone")
    sleep = (lambda s: ctypes.CDLL(None).usleep(int(s * 1e6))) if blocks else time.sleep
    sleep(seconds)
    while until and not Path(until).exists():
        sleep(0.1)
    note("done", self.request.id)


for name, options in {
    "work": {},
    "long": {},
    "late": {"acks_late": True},
    "limited": {"rate_limit": "1/m"},
    "timed": {"time_limit": 700},
}.items():
    app.task(name=name, bind=True, **options)(work)


@app.task(name="audit", bind=True)
def audit_trail(self, port=None):
    if port:
        socket.create_connection(("127.0.0.1", port)).recv(1)
    note("done", self.request.id)


@app.task(name="patient", bind=True, soft_time_limit=0.2)
def patient(self, until):
    while not Path(until).exists():
        try:  # noqa: SIM105
            time.sleep(0.1)
        except exceptions.SoftTimeLimitExceeded:
            pass
    note("done", self.request.id)


@app.task(name="raises")
def raises(row=None):
    raise ValueError(f"no row for {row}")


@app.task(name="autoretries", autoretry_for=[TimeoutError], default_retry_delay=3000)
def autoretries():
    raise TimeoutError("no answer")


@app.task(name="polls", bind=True)
def polls(self):
    raise self.retry(countdown=3000)


@app.task(name="catches", bind=True)
def catches(self):
    try:
        raise OSError("too many open files")
    except OSError:
        raise self.retry(countdown=3000)  # noqa: B904


@app.task(name="ignores")
def ignores():
    raise exceptions.Ignore


@app.task(name="exits")
def exits(at_once):
    (os._exit if at_once else sys.exit)(3)
