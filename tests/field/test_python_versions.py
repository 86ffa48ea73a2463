"""Each Python library at each version: unmodified, attached, and under the real watchdog."""

import fcntl
import json
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support import brokers, lives
from support.lives import App, Lives
from support.net import reserve_port
from support.waiting import eventually

ROOT = Path(__file__).parents[2]
HOME = ROOT / ".tools/field/python"
BROKERS = {
    "Redis": brokers.Redis,
    "Redis with TLS": brokers.RedisWithTls,
    "Sentinel": brokers.Sentinel,
    "RabbitMQ": brokers.RabbitMQ,
}


@dataclass
class Row:
    library: str
    version: str
    pool: str
    broker: str
    python: str
    beside: str
    """The other packages to install."""
    stack_of: str = ""
    flags: str = ""
    settings: dict = field(default_factory=dict)

    @property
    def requirements(self):
        return [f"{self.library.lower()}=={self.version}", *self.beside.split()]

    @property
    def may_park_by_itself(self):
        """After a reconnection to Redis, the event loop of these versions may stop fetching."""
        on_its_loop = self.pool != "gevent" and self.broker != "RabbitMQ"
        return self.library == "Celery" and self.version < "5.6" and on_its_loop

    def __str__(self):
        name = f"{self.library} {self.version} {self.pool} {self.broker} {self.stack_of}"
        return re.sub(r"[^\w.]+", "-", name.strip().lower())


NINETEEN_QUEUES = "-Q {queue}," + ",".join(f"queue_{number}" for number in range(18))
LATE_ACKS = {"task_acks_late": True, "worker_prefetch_multiplier": 1}
PREFIX = {"broker_transport_options": {"global_keyprefix": "app:"}}
QUORUM = {
    "task_default_queue_type": "quorum",
    "broker_transport_options": {"confirm_publish": True},
}
HEARTBEATS = {"broker_heartbeat": 120}
FIXED_PREFETCH = {"worker_enable_prefetch_count_reduction": False}
"""Or Celery 5.5 on gevent crashes after a reconnection to RabbitMQ, with or without the agent."""

# fmt: off
ROWS = [
    Row("Celery", "5.3.0", "prefork", "Redis", "3.9", "kombu==5.3.0 redis==4.5.5"),
    Row("Celery", "5.3.6", "solo", "RabbitMQ", "3.10", "kombu==5.3.5"),
    Row("Celery", "5.3.6", "gevent", "Sentinel", "3.11", "kombu==5.3.7 redis==5.0.8 gevent"),
    Row("Celery", "5.4.0", "prefork", "RabbitMQ", "3.12", "kombu==5.4.2", "Plane",
        settings=HEARTBEATS),
    Row("Celery", "5.4.0", "threads", "Redis with TLS", "3.10", "kombu==5.4.2 redis==5.0.8"),
    Row("Celery", "5.5.2", "prefork", "Redis", "3.10", "kombu==5.5.3 redis==5.3.1", "Superset",
        "-O fair"),
    Row("Celery", "5.5.3", "prefork", "Redis", "3.12", "kombu==5.5.4 redis==5.2.1", "Airflow",
        "-O fair", LATE_ACKS),
    Row("Celery", "5.5.3", "gevent", "RabbitMQ", "3.13", "kombu==5.5.4 gevent",
        settings=HEARTBEATS | FIXED_PREFETCH),
    Row("Celery", "5.6.3", "prefork", "Redis", "3.12", "kombu==5.6.2 redis==5.2.1", "paperless-ngx",
        "-c1 --max-tasks-per-child 1 --time-limit 1800 --without-mingle --without-gossip", PREFIX),
    Row("Celery", "5.6.3", "gevent", "Redis", "3.12", "kombu==5.6.2 redis==6.4.0 gevent", "Dify",
        f"-c1 --prefetch-multiplier 1 {NINETEEN_QUEUES}"),
    Row("Celery", "5.7.0", "prefork", "Sentinel", "3.15", "redis packaging"),
    Row("Celery", "5.7.0", "solo", "Redis with TLS", "3.13", "redis packaging"),
    Row("Celery", "5.7.0", "threads", "RabbitMQ", "3.14", "", settings=QUORUM),
    Row("RQ", "1.16.2", "subclass", "Redis", "3.10", "redis==4.6.0", "Redash"),
    Row("RQ", "2.0.0", "SimpleWorker", "Sentinel", "3.9", "redis==5.2.1"),
    Row("RQ", "2.3.3", "own fetch loop", "Redis with TLS", "3.11", "redis==6.2.0"),
    Row("RQ", "2.6.1", "worker-pool", "Redis", "3.13", "redis==7.0.1"),
    Row("RQ", "2.10.0", "django-rq, subclass", "Redis", "3.12", "redis==7.4.0 django-rq", "NetBox"),
    Row("RQ", "3.1.0", "django-rq", "Sentinel", "3.14", "django-rq"),
    Row("Dramatiq", "1.14.2", "threads", "Sentinel", "3.9", "redis==4.6.0"),
    Row("Dramatiq", "1.16.0", "threads", "RabbitMQ", "3.10", "pika==1.3.2"),
    Row("Dramatiq", "1.17.1", "gevent", "Redis", "3.12", "redis==5.2.1 gevent"),
    Row("Dramatiq", "1.18.0", "threads", "Redis with TLS", "3.11", "redis==6.2.0"),
    Row("Dramatiq", "2.0.1", "gevent", "RabbitMQ", "3.13", "pika gevent"),
    Row("Dramatiq", "2.2.1", "threads", "Redis", "3.15", "redis"),
    Row("BullMQ", "2.15.0", "asyncio", "Redis", "3.10", ""),
    Row("BullMQ", "2.26.0", "asyncio", "Redis", "3.12", ""),
    Row("BullMQ", "3.4.4", "asyncio", "Sentinel", "3.14", ""),
]
# fmt: on


def install(case):
    """Returns the `bin` of its environment, which has nothing of ours."""
    home, wanted = HOME / str(case), " ".join([case.python, *case.requirements])
    stamp = home / "installed"
    if not (stamp.exists() and stamp.read_text() == wanted):
        HOME.mkdir(parents=True, exist_ok=True)
        with (HOME / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            find = "source scripts/setup.sh; source scripts/needs/pythons.sh; find_version $1"
            python = run("bash", "-c", find, "bash", case.python).strip()
        run("uv", "venv", "--clear", "--python", python, home)
        run("uv", "pip", "install", "--python", home / "bin/python", *case.requirements)
        stamp.write_text(wanted)
    return home / "bin"


def run(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def app_of(case, programs):
    if case.library == "Celery":
        settings = json.dumps(case.settings)
        return lives.celery(programs, case.pool, *case.flags.split(), SETTINGS=settings)
    if case.library == "Dramatiq":
        if case.pool == "gevent":
            return lives.dramatiq(programs, "dramatiq-gevent", HOLD="hub")
        return lives.dramatiq(programs)
    if case.library == "BullMQ":
        return lives.bullmq(programs)
    if case.pool == "worker-pool":
        return App(programs, "rq", ["rq", "worker-pool", "{queue}", "--url", "{url}"])
    if case.pool.startswith("django-rq"):
        words = ["django-admin", "rqworker", "{queue}", "--with-scheduler"]
        words += ["--worker-class", "rq_app.Custom"] if "subclass" in case.pool else []
        return App(programs, "rq", words, {"DJANGO_SETTINGS_MODULE": "django_settings"})
    kinds = {"subclass": "Custom", "own fetch loop": "OwnLoop"}
    return lives.rq(programs, kinds.get(case.pool, case.pool))


@pytest.mark.timeout(400)
@pytest.mark.parametrize("case", ROWS, ids=str)
def test_python_worker_is_healed_when_parked_and_at_no_other_time(stack, row, case):
    name = {"Library": case.library, "Version": case.version, "Pool": case.pool}
    cells = row("python", name | {"Broker": case.broker})
    cells |= {"Python": case.python, "Stack of": case.stack_of, "After an outage": ""}

    app, broker = app_of(case, install(case)), BROKERS[case.broker](stack)
    listen = f"127.0.0.1:{reserve_port()}"
    workers = Lives(stack, broker, [app], WATCHDOG_URL=listen, WATCHDOG_MODE=None)
    (life,) = workers
    watchdog = stack.watchdog(
        "--mode", "self-exit", watching=[life.worker], WATCHDOG_LISTEN=listen, WATCHDOG_REDIS=None
    )
    eventually(lambda: watchdog.sees_well(1) and life.health["replica"]["mode"] == "self-exit")

    def is_cured(heals):
        if case.pool != "worker-pool":  # That one starts its worker again by itself.
            life.ends_as_parked()
            broker.proxy.restore()
            life.start()
        else:
            eventually(lambda: "warm shut down requested" in life.worker.log.lower())
            broker.proxy.restore()
        eventually(lambda: [it["outcome"] for it in watchdog.heals] == ["cured"] * heals, 100)

    workers.idle()
    workers.busy()
    workers.outage()
    assert watchdog.heals == []

    life.send(4)
    eventually(lambda: life.all_done or not life.worker.alive)
    if parked_by_itself := not life.all_done:
        assert case.may_park_by_itself
        is_cured(1)
    workers.work_on()
    assert len(watchdog.heals) == parked_by_itself
    cells["After an outage"] = "parked, and was healed" if parked_by_itself else "went on"

    broker.park()
    is_cured(parked_by_itself + 1)
    stalls = stack.inbox.find("firing", "replica_stalled")
    assert {it["reason"] for it in stalls} == {"fetch_parked"}
    life.send(1)
    eventually(lambda: life.all_done)
