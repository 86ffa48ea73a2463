"""Alerts that arrive: at a real Alertmanager, through real Apprise, and at a dead man's switch."""

import asyncio
import json
import re
import shutil
import signal
import time

import pytest
import requests

from stalldog.act.http import Undelivered
from stalldog.act.notice import notice_of
from stalldog.act.receivers import receivers_for
from stalldog.config import load
from stalldog.decide.alerts.incidents import Alert, Incident
from stalldog.store.clock import Clock
from stalldog.text import inert
from stalldog_agent.text import clean
from support.net import HttpStub, Inbox, get, reserve_port
from support.standins import HOSTILE, MailServer, StubReplica
from support.waiting import eventually, throughout


class Alertmanager:
    def __init__(self, stack):
        self.stack, self.port, self.inbox = stack, reserve_port(), stack.closing(Inbox())
        self.url = f"http://127.0.0.1:{self.port}"
        route = {
            "receiver": "inbox",
            "group_by": ["..."],
            "group_wait": "0s",
            "group_interval": "1s",
        }
        receivers = [{"name": "inbox", "webhook_configs": [{"url": self.inbox.url}]}]
        config = {"route": route, "receivers": receivers}
        (stack.folder / "alertmanager.yml").write_text(json.dumps(config))
        self.start()

    def start(self):
        program = shutil.which("prometheus-alertmanager") or "alertmanager"
        flags = ["--config.file=alertmanager.yml", f"--storage.path=am-{reserve_port()}"]
        flags += [f"--web.listen-address=127.0.0.1:{self.port}", "--cluster.listen-address="]
        self.process = self.stack.start("alertmanager", [program, *flags])
        eventually(lambda: get(self.url + "/-/ready")[0] == 200)

    @property
    def active(self):
        return json.loads(get(self.url + "/api/v2/alerts")[1] or "[]")

    def passed_on(self, status):
        alerts = [alert for post in self.inbox.alerts for alert in post["alerts"]]
        return [it["labels"]["alertname"] for it in alerts if it["status"] == status]


def test_a_stall_reaches_each_receiver_that_wants_it(stack):
    replica, manager = stack.closing(StubReplica("worker-1")), Alertmanager(stack)
    pager, chat, mail = stack.closing(Inbox()), stack.closing(Inbox()), stack.closing(MailServer())
    chat.status = 503
    mailto = f"mailto://127.0.0.1:{mail.port}?from=dog@example.test&to=ops@example.test"
    watchdog = stack.watchdog(
        *("--alertmanager", manager.url, "--remind-every", "3s", "--log-format", "JSON"),
        *("--webhook", stack.inbox.url, "--webhook", f"critical={pager.url}"),
        *("--apprise", f"json://127.0.0.1:{chat.port}/hunter2", "--apprise", f"critical={mailto}"),
        *("--target", f"broken={stack.closing(HttpStub(lambda it: it.reply(401))).url}"),
        watching=[replica],
        WATCHDOG_REDIS=None,
        WATCHDOG_SERVICES="broken.start_grace=1s",
    )
    eventually(lambda: stack.inbox.find("firing", "replica_unobservable"))
    replica.stall()

    def stalls():
        return [it for it in manager.active if it["labels"]["alertname"] == "replica_stalled"]

    [alert] = eventually(stalls)
    assert (alert["labels"]["replica"], alert["labels"]["severity"]) == ("worker-1", "critical")
    assert alert["annotations"]["command"].endswith("watchdog why worker-1")
    assert "no reply from queue store" in alert["annotations"]["description"]

    # An Alertmanager that restarts has forgotten the alert, and hears of it again.
    manager.process.kill()
    manager.start()
    assert [it["fingerprint"] for it in eventually(stalls)] == [alert["fingerprint"]]
    eventually(lambda: "replica_stalled" in manager.passed_on("firing"))

    first, reminder, *_ = eventually(lambda: len(pager.alerts) > 1 and pager.alerts)
    assert (first["reminder"], reminder["reminder"]) == (False, True)
    assert reminder["incident"] == first["incident"]
    assert reminder["text"].startswith("Still open after")

    replica.recover()
    eventually(lambda: "replica_stalled" in manager.passed_on("resolved"))
    assert not stalls()
    eventually(lambda: pager.find("resolved", "replica_stalled"))
    assert {it["kind"] for it in pager.alerts} == {"replica_stalled"}
    eventually(
        lambda: "RESOLVED: replica stalled, worker-1" in [it["Subject"] for it in mail.messages]
    )
    assert mail.messages[0]["Subject"] == "CRITICAL: replica stalled, worker-1"

    # The chat was down throughout. What it missed outlives the watchdog, with no pile of reminders.
    log = watchdog.log
    watchdog.kill()
    chat.status = 200
    flags = ("--apprise", f"json://127.0.0.1:{chat.port}")
    stack.watchdog(*flags, watching=[replica], WATCHDOG_REDIS=None)

    def titles():
        return [it["title"].partition(":")[0] for it in chat.alerts if "stalled" in it["title"]]

    eventually(lambda: "RESOLVED" in titles())
    assert titles() == ["CRITICAL", "REMINDER", "RESOLVED"]
    assert any(re.search(r"\nNext: .*watchdog why 127.0.0.1:", it["message"]) for it in chat.alerts)

    lines = [json.loads(line) for line in log.splitlines()]
    fired = next(it for it in lines if it.get("kind") == "replica_stalled")
    assert (fired["level"], fired["event"], fired["replica"]) == ("warning", "firing", "worker-1")
    assert "hunter2" not in log


def test_alerts_test_exits_1_unless_every_receiver_takes_it(stack):
    manager, chat = Alertmanager(stack), stack.closing(Inbox())
    flags = ["--alertmanager", manager.url + "/", "--apprise", f"json://127.0.0.1:{chat.port}"]
    flags += ["--webhook", f"critical={stack.inbox.url}/hunter2"]

    done = stack.cli("alerts", "test", *flags)
    assert (done.returncode, done.stdout.count(" ok\n")) == (0, 3)
    assert stack.inbox.story() == ["firing test", "resolved test"]
    assert [it["type"] for it in chat.alerts] == ["warning", "success"]
    eventually(lambda: manager.passed_on("firing") == ["test"])

    chat.status, stack.inbox.status = 403, 404
    done = stack.cli("alerts", "test", *flags)
    assert done.returncode == 1
    results = [line.split("  ")[-1].strip() for line in done.stdout.splitlines()[1:]]
    assert results == ["FAILED: HTTP 404", "ok", "FAILED: HTTP 403"]
    assert "hunter2" not in done.stdout + done.stderr


def test_the_dead_man_is_pinged_only_while_rounds_end(stack):
    pings = []
    switch = stack.closing(HttpStub(lambda it: (pings.append(it.path), it.reply(200))))
    replica = stack.closing(StubReplica("worker-1"))
    options = {"watching": [replica], "WATCHDOG_REDIS": None, "WATCHDOG_DEADMAN_EVERY": "0.2s"}
    active = stack.watchdog("--deadman", f"{switch.url}/active", **options)
    eventually(lambda: pings.count("/active") >= 3)
    standby = stack.watchdog("--deadman", f"{switch.url}/standby", name="standby", **options)
    eventually(lambda: "standing by" in standby.log)
    throughout(1, lambda: "/standby" not in pings)

    standby.kill()
    active.signal(signal.SIGSTOP)
    time.sleep(0.5)
    count = pings.count("/active")
    throughout(1, lambda: pings.count("/active") == count)


@pytest.fixture
def wire(monkeypatch):
    """These services are out of reach, so their plugins' requests end here, unsent."""

    def send(_, request, **__):
        response = requests.Response()
        response.status_code, response.request = send.status, request
        response._content = b"ok" if "slack" in request.url else b'{"ok": true}'
        send.bodies.append(json.loads(request.body))
        return response

    send.status, send.bodies = 200, []
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)
    return send


def tell(url, *events, name="worker-1"):
    [receiver] = receivers_for(load({"apprise": [url]}, {})).values()
    incident = Incident(key="k", kind="gave_up", replica=name, reason="r", text="", all_clear="")
    for event in events:
        alert = Alert(event, 0.0, clean(f"{name} is {event}"), incident)
        asyncio.run(receiver.send(receiver.body(notice_of(alert, Clock()))))


DISCORD = f"discord://{'1' * 18}/{'a' * 64}"
PAGERDUTY = f"pagerduty://{'a' * 32}@{'b' * 20}"


@pytest.mark.parametrize(
    "url",
    [
        "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
        DISCORD,
        "tgram://123456789:abcdefg_hijklmnop/100",
        "workflows://teams.example.test/workflow1/signature1",
        "ntfy://ntfy.example.test/topic",
        PAGERDUTY,
    ],
    ids=lambda url: url.partition(":")[0],
)
def test_markup_and_mentions_do_nothing_in_a_chat(wire, url):
    tell(url, "firing", name=HOSTILE)
    sent = json.dumps(wire.bodies, ensure_ascii=False)
    assert "everyone" in sent
    for sign in ("@everyone", "<!channel", "<img", "](b", "`id`", "\\u001b", "\x9b", "\u202e"):
        assert sign not in sent


def test_an_ordinary_command_can_be_copied_from_a_chat():
    command = "docker restart my_app-worker_1; watchdog policy reset --service=a.b [Errno 111]"
    assert inert(command) == command


def test_an_all_clear_resolves_its_page(wire):
    tell(PAGERDUTY, "firing", "resolved")
    assert [it["event_action"] for it in wire.bodies] == ["trigger", "resolve"]
    assert wire.bodies[0]["dedup_key"] == wire.bodies[1]["dedup_key"]


@pytest.mark.parametrize(("status", "final"), [(400, True), (500, False)])
def test_only_a_message_that_can_never_be_taken_is_given_up(wire, status, final):
    wire.status = status
    with pytest.raises(Undelivered) as raised:
        tell(DISCORD, "firing")
    assert (str(raised.value), raised.value.final) == (f"HTTP {status}", final)
