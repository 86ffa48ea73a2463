"""An app that has never heard of Stalldog, on a Python that has none of it installed."""

import json
import re
import socket
import sys

from celery import Celery
from redis import Redis
from rq import Queue

from stalldog.cli.agent import write_agent
from support.adapters import app_bin
from support.net import Proxy, get, ports_in_a_row
from support.waiting import eventually

TASKS = """
import os
from celery import Celery

app = Celery("tasks", broker=os.environ["BROKER"])
app.conf.broker_connection_retry_on_startup = True

@app.task(name="run")
def task(code):
    run(code)

def run(code):
    exec(code)
"""
_FETCH = re.compile(rb"BRPOP|BLMOVE|BLPOP|BZPOPMIN")


class StockApp:
    def __init__(self, stack, version="3.9"):
        self.stack, self.folder, self.agent = stack, stack.folder, stack.folder / "agent"
        write_agent(self.agent)
        (self.folder / "tasks.py").write_text(TASKS)
        # Not the environment's own program, which would find the clone's agent.
        self.python = (app_bin(version) / "python").resolve()
        libraries = app_bin(version).parent / f"lib/python{version}/site-packages"
        self.port = ports_in_a_row(4)
        self.proxy = stack.closing(DeadFetchProxy(stack.redis_server.port))
        self.broker = f"redis://127.0.0.1:{self.proxy.port}"
        self.variables = {
            "PYTHONPATH": f"{self.agent}/python:{self.folder}:{libraries}",
            "WATCHDOG_HEALTH_PORT": self.port,
            "WATCHDOG_HEALTH_HOST": "127.0.0.1",
            "BROKER": self.broker,
            "C_FORCE_ROOT": "1",
        }
        self.celery = [self.python, "-m", "celery", "-A", "tasks"]
        self.celery_worker = [*self.celery, "worker", "--without-mingle", "--without-gossip"]
        self.rq = [self.python, "-c", "import rq.cli; rq.cli.main()"]
        self.rq_options = ["--url", self.broker, "--serializer", "rq.serializers.JSONSerializer"]
        self.rq_worker = [*self.rq, "worker", *self.rq_options]
        self._jobs = 0

    def start(self, command, name="app", **variables):
        return self.stack.start(name, command, **self.variables | variables)

    def watchdog(self, mode, *flags):
        """It has one target, and no Redis. Processes that start later hear it."""
        target = ("--target", f"worker=http://127.0.0.1:{self.port}")
        watchdog = self.stack.watchdog(*target, "--mode", mode, *flags, WATCHDOG_REDIS=None)
        self.variables["WATCHDOG_URL"] = watchdog.url
        return watchdog

    def health(self, later=0):
        return json.loads(get(f"http://127.0.0.1:{self.port + later}/health")[1] or "{}")

    def send(self, library, code="pass", **options):
        """Returns the file that the job writes when it ends."""
        self._jobs += 1
        done = self.folder / f"done-{self._jobs}"
        code += f"\nopen({str(done)!r}, 'a').write('x')"
        url = self.stack.redis_server.url
        if library == "celery":
            with Celery(broker=url) as producer:
                producer.send_task("run", [code])
        else:
            with Redis.from_url(url) as redis:
                Queue(connection=redis, serializer="json").enqueue("tasks.run", code, **options)
        return done

    def works(self, library):
        return eventually(self.send(library).exists)


class DeadFetchProxy(Proxy):
    """After `park_one`, the next connection to carry a blocking fetch goes dead, and stays open."""

    def __init__(self, to_port):
        self._to_park, self._requests = [], []
        super().__init__(to_port)

    def park_one(self):
        self._to_park.append(True)

    @property
    def has_parked(self):
        return any(connection.dead for connection in self._requests)

    def park_all(self):
        """Every connection that is open now, as when a firewall forgets them."""
        for connection in list(self._requests):
            connection.dead = True

    def _pump(self, source, sink, is_reply):
        if not is_reply:
            self._requests.append(source := _Mortal(source, self._to_park))
        super()._pump(source, sink, is_reply)


class _Mortal:
    def __init__(self, connection, to_park):
        self._connection, self._to_park, self.dead = connection, to_park, False
        self.shutdown, self.close = connection.shutdown, connection.close

    def recv(self, size):
        while data := self._connection.recv(size):
            if self._to_park and _FETCH.search(data):
                self.dead = self.dead or self._to_park.pop()
            if not self.dead:
                break
        return data


def web_server(port):
    return [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port]


def is_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
