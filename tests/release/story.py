"""An outage, a stall, a backlog, a heal and a spent budget, which give every output its fields."""

import json
import shlex
import signal

from release.compare import metric_fields
from release.polling import eventually
from support.net import HttpStub, Inbox, get, reserve_port
from support.processes import Worker

KINDS = ("dependency_down", "replica_stalled", "backlog", "gave_up")
READINGS = [
    "status --json",
    "why worker-1 --json",
    "policy show --json",
    "incidents --since 1d --json",
    "report --since 1d --json",
]


class Spawned:
    """A replica that a watchdog runs."""

    health, ready, consumer = Worker.health, Worker.ready, Worker.consumer

    def __init__(self, stack):
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}/health"
        self._stack = stack

    def park(self):
        eventually(lambda: self.ready)
        self._stack.enqueue("park")


def watch(version, stack, replica, *flags):
    spawn = shlex.join(version.replica_command(stack, "worker"))
    watchdog = version.watchdog(
        stack,
        *("--spawn", spawn, "--replicas", 1, "--budget", 1, "--redis", stack.redis_server.url),
        *flags,
        HEALTH_PORT=replica.port,
        WATCHDOG_FROZEN_AFTER="1m",
    )
    watchdog.wait_until_well()
    return watchdog


def play(version, stack):
    """Returns all that the watchdog said. It ends killed, with alerts open and others unsent."""
    inbox, replica = stack.inbox, Spawned(stack)
    alertmanager, deaf, api = (stack.closing(it) for it in (Inbox(), Inbox(), _Api()))
    deaf.status = 503
    receivers = ["--webhook", inbox.url, "--webhook", f"critical={deaf.url}"]
    receivers += ["--alertmanager", alertmanager.url]
    settings = ["--depends", api.url, "--backlog-after", "1s", "--log-format", "json"]
    watchdog = watch(version, stack, replica, *receivers, *settings)

    api.status = 500
    eventually(lambda: inbox.find("firing", "dependency_down"))
    replica.park()
    watchdog.wait_for("held_back_total")
    api.status = 200
    stack.enqueue("echo")
    for event, kind in zip(("resolved", "firing", "firing"), KINDS, strict=False):
        eventually(lambda event=event, kind=kind: inbox.find(event, kind))

    policies = ["policy set restart --service worker --for 1h --reason why", "policy set self-exit"]
    assert [it.returncode for it in version.run_each(stack, "watchdog", policies)] == [0, 0]
    watchdog.wait_for("heals_total", outcome="cured")
    eventually(lambda: inbox.find("resolved", "backlog"))
    healed = eventually(lambda: inbox.find("resolved", "replica_stalled"))[0]["incident"]
    replica.park()
    eventually(lambda: inbox.find("firing", "gave_up"))
    eventually(lambda: "gave_up" in json.dumps(alertmanager.alerts))
    watchdog.wait_for("alerts_firing", kind="gave_up")

    said = version.documents(stack, "watchdog", [*READINGS, f"incidents {healed} --json"])
    said["incidents ID --json"] = said.pop(f"incidents {healed} --json")
    said["/health"] = json.loads(get(watchdog.url + "/health")[1])
    said["/metrics"] = metric_fields(watchdog.metrics)
    said["counters"] = counters(watchdog)
    watchdog.signal(signal.SIGSTOP)
    said["webhook"] = inbox.alerts
    said["alertmanager"] = [alert for batch in alertmanager.alerts for alert in batch]
    said["log"] = [json.loads(it) for it in watchdog.log.splitlines() if it.startswith("{")]
    watchdog.kill()
    return said


def counters(watchdog):
    names = ("faults_total", "heals_total", "held_back_total")
    return {name: watchdog.count(name) for name in names}


class _Api(HttpStub):
    status = 200

    def __init__(self):
        super().__init__(lambda request: request.reply(self.status))
