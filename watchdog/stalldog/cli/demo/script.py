"""The demo's story, with a check for each thing that it claims."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import psycopg

from ...runtimes.spawn import free_port
from ...status import ReplicaStatus
from ...store import records
from ...store.database import Database
from .servers import PostgresServer, RedisServer, find_postgres, find_redis

T = TypeVar("T")

_PYTHON = [sys.executable, "-P", "-m"]
_LOG_PREFIX = re.compile(r"^(?:(\S+) \| )?\d{4}-\S+ \S+ (\w+) +(.*)")
_WORKER_NEWS = ("exiting", "takes jobs", "postgres is")
_PATIENCE_S = 60.0


def run_demo() -> int:
    find_redis()
    find_postgres()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as cleanup:
            _Demo(cleanup).play()
    except (RuntimeError, psycopg.Error) as error:
        print(f"\nThe demo failed: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted, and cleaned up.", file=sys.stderr)
        return 130
    print("\nAll as it should be, and cleaned up.")
    return 0


class _Demo:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._began_at = time.monotonic()
        self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stalldog-")))
        self._folder.chmod(0o711)
        self._state = Database(self._folder / "state", patience_s=5)
        self._redis = RedisServer(self._folder / "redis")
        self._postgres = PostgresServer(self._folder / "postgres")

    def play(self) -> None:
        self._chapter("Redis, Postgres, two workers, a producer, and the watchdog in self-exit")
        for server in (self._redis, self._postgres):
            self._cleanup.callback(server.stop)
            server.start()
        worker = shlex.join([*_PYTHON, "stalldog_worker", "stalldog_example.app:app"])
        self._watchdog = self._start(
            *("stalldog", "run", "--spawn", worker, "--mode", "self-exit"),
            *("--listen", f"127.0.0.1:{free_port()}"),
        )
        threading.Thread(target=self._narrate, daemon=True).start()
        producer = self._start("stalldog_example.producer", "--rate", "20")
        self._until("both workers to take jobs", lambda: self._verdicts() == ["working"] * 2)

        self._park_one()
        self._stop_the_database()

        self._chapter("Counting the jobs")
        producer.terminate()
        output = producer.communicate(timeout=_PATIENCE_S)[0]
        counted = re.search(r"enqueued (\d+)", output)
        _check(counted is not None, f"the producer failed: {output}")
        enqueued = int(counted[1]) if counted else 0
        self._until(f"all {enqueued} jobs to be stored", lambda: self._stored() == enqueued)
        self._say("demo", f"{enqueued} jobs enqueued, {self._stored()} stored")
        alerts = [kind for (kind,) in self._state.read("SELECT kind FROM incidents ORDER BY id")]
        _check(alerts == ["replica_stalled", "dependency_down"], f"the alerts were {alerts}")

    def _park_one(self) -> None:
        self._chapter("Parking worker-1's fetch loop. Its process lives, and worker-2 keeps up")
        parked, sibling = self._replicas()
        assert parked.pid
        os.kill(parked.pid, signal.SIGUSR1)
        parked_at = time.monotonic()
        self._say("demo", "a stall counts after 11s of silence and three checks in a row")

        def first_job_age_s() -> float | None:
            now = self._replicas()[0]
            return now.last_job_taken_age_s if now.boot_id != parked.boot_id else None

        self._until("worker-1 to take jobs again", lambda: first_job_age_s() is not None)
        self._say("demo", f"worker-1 is seen taking jobs {time.monotonic() - parked_at:.0f}s later")
        self._until("the stall alert to resolve", lambda: not self._open_alerts())
        _check(self._replicas()[1].boot_id == sibling.boot_id, "worker-2 was restarted")

    def _stop_the_database(self) -> None:
        self._chapter("Stopping Postgres. Both workers stop working, and neither is to blame")
        boots = [replica.boot_id for replica in self._replicas()]
        self._postgres.stop()
        self._until("the outage alert", self._open_alerts)
        _check(self._verdicts() == ["held"] * 2, f"the verdicts were {self._verdicts()}")
        self._say("demo", "both replicas are held, and the jobs wait; starting Postgres again")
        self._postgres.start()
        self._until("the outage alert to resolve", lambda: not self._open_alerts())
        same = [replica.boot_id for replica in self._replicas()] == boots
        _check(same, "the outage restarted a replica")

    def _start(self, *arguments: str) -> "subprocess.Popen[str]":
        # Nothing of the caller's own set-up may point the demo at a real server or webhook.
        ours = ("WATCHDOG_", "REDIS_URL", "DATABASE_URL", "HEALTH_", "PG", "AUTOHEAL_")
        environment = {name: os.environ[name] for name in os.environ if not name.startswith(ours)}
        environment |= {
            "REDIS_URL": self._redis.url,
            "DATABASE_URL": self._postgres.url,
            "HEALTH_HOST": "127.0.0.1",
            "WATCHDOG_STATE": str(self._state.path.parent),
        }
        process = subprocess.Popen(
            [*_PYTHON, *arguments],
            cwd=self._folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.terminate)
        return process

    def _narrate(self) -> None:
        assert self._watchdog.stdout
        for line in self._watchdog.stdout:
            if not (match := _LOG_PREFIX.match(line)):
                if " | " not in line:
                    self._say("watchdog", line.rstrip())
            elif match[3] == "stopping":
                return
            elif not match[1] or any(news in match[3] for news in _WORKER_NEWS):
                self._say(match[1] or "watchdog", match[3])

    def _until(self, what: str, condition: Callable[[], T]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            _check(self._watchdog.poll() is None, "the watchdog has exited")
            _check(time.monotonic() < deadline, f"waited {_PATIENCE_S:g}s for {what}")
            time.sleep(0.1)

    def _replicas(self) -> list[ReplicaStatus]:
        status = records.read_status(self._state)
        return status.replicas if status else []

    def _verdicts(self) -> list[str]:
        return [replica.verdict for replica in self._replicas()]

    def _open_alerts(self) -> int:
        return int(self._state.read("SELECT count(*) FROM incidents WHERE ending IS NULL")[0][0])

    def _stored(self) -> int:
        with psycopg.connect(self._postgres.url) as connection:
            return int(connection.execute("SELECT count(*) FROM edits").fetchall()[0][0])

    def _chapter(self, title: str) -> None:
        time.sleep(0.2)  # Lets the last chapter's log lines come first.
        print(f"\n== {title}", flush=True)

    def _say(self, who: str, text: str) -> None:
        lead = f"{time.monotonic() - self._began_at:5.1f}s  {who:<9} "
        print(textwrap.fill(text, 100, initial_indent=lead, subsequent_indent=" " * 18), flush=True)


def _check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RuntimeError(otherwise)
