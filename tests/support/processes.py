"""The product's own programs, run as a user runs them."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from stalldog.store import records
from stalldog.store.database import Database, StoreError
from support.net import get

BIN = Path(sys.executable).parent


class Process:
    def __init__(self, name, command, folder, environment):
        self.name = name
        self._log = folder / f"{name}.log"
        self._offset = self._log.stat().st_size if self._log.exists() else 0
        with self._log.open("ab") as output:
            self._popen = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._popen.pid

    @property
    def log(self):
        return self._log.read_bytes()[self._offset :].decode(errors="replace")

    @property
    def exit_code(self):
        return self._popen.poll()

    @property
    def alive(self):
        return self.exit_code is None

    def signal(self, number):
        self._popen.send_signal(number)

    def wait(self, timeout_s=60):
        return self._popen.wait(timeout_s)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        """With its children, which is what the end of a container does."""
        if self.alive:
            self.signal(signal.SIGSTOP)
            family = [self.pid]
            with contextlib.suppress(OSError):
                for pid in family:
                    family += children(pid)
            for pid in reversed(family):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.wait()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def helper_of(pid):
    for child in children(pid):
        if is_running(child) and b"agent.helper" in Path(f"/proc/{child}/cmdline").read_bytes():
            return child
    return None


class Worker(Process):
    def __init__(self, name, command, folder, environment):
        super().__init__(name, command, folder, environment)
        self.port = int(environment["HEALTH_PORT"])
        self.url = f"http://127.0.0.1:{self.port}/health"

    @property
    def health(self):
        """The document, or an empty one while there is no answer."""
        return json.loads(get(self.url)[1] or "{}")

    @property
    def ready(self):
        return get(self.url + "/ready")[0] == 200

    def consumer(self, queue="store"):
        consumers = self.health.get("local", {}).get("consumers", [])
        return next((it for it in consumers if it["queue"] == queue), {})

    def park(self):
        self.signal(signal.SIGUSR1)

    def unpark(self):
        self.signal(signal.SIGUSR2)


class Watchdog(Process):
    """Reads the state as `watchdog status` does, without the cost of a process for each poll."""

    def __init__(self, name, command, folder, environment):
        super().__init__(name, command, folder, environment)
        self.url = f"http://{environment['WATCHDOG_LISTEN']}"
        self.database = Database(Path(environment["WATCHDOG_STATE"]), patience_s=10)

    @property
    def status(self):
        try:
            return records.read_status(self.database) if self.database.path.exists() else None
        except StoreError as error:
            if "locked" in str(error):  # SQLite does not wait while a new file is put in WAL mode.
                return None
            raise

    @property
    def role(self):
        return json.loads(get(self.url + "/health")[1] or "{}").get("role")

    @property
    def replicas(self):
        status = self.status
        return {it.replica: it for it in status.replicas} if status else {}

    @property
    def verdicts(self):
        return {name: it.verdict for name, it in self.replicas.items()}

    @property
    def boots(self):
        return {name: it.boot_id for name, it in self.replicas.items()}

    @property
    def heals(self):
        """Each heal that was not called off, oldest first."""
        rows = self.database.read("SELECT body FROM heals ORDER BY id")
        heals = [json.loads(body) for (body,) in rows]
        return [heal for heal in heals if heal["outcome"] != "cancelled"]

    @property
    def heal_story(self):
        return [f"{it['method']} {it['name']} {it['outcome']}" for it in self.heals]

    @property
    def evidence_of_cures(self):
        return self.database.read("SELECT health, logs FROM heals WHERE outcome = 'cured'")

    def sees_well(self, count):
        replicas = self.replicas.values()
        well = [it for it in replicas if it.reason in ("taking_jobs", "no_jobs", "slots_full")]
        return len(well) == len(replicas) == count

    def signal_replica(self, name, number):
        os.kill(self.replicas[name].pid, number)

    def park(self, name):
        self.signal_replica(name, signal.SIGUSR1)
