"""No bad target, damaged row or passing error holds up the alerts behind it."""

import asyncio
import json
import resource
import socketserver
import threading
import weakref
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from stalldog.act.deadman import Deadman
from stalldog.act.http import PartlyDelivered, Undelivered
from stalldog.act.notice import notice_of
from stalldog.act.outbox import Letter, Outbox
from stalldog.act.receivers import receivers_for
from stalldog.config import load
from stalldog.decide.alerts.incidents import Alert, Incident
from stalldog.decide.facts import Contact
from stalldog.decide.round import Memory
from stalldog.store.clock import Clock
from stalldog.store.database import Database
from support.net import HttpStub
from support.standins import StubReplica
from support.waiting import eventually


def alert(text, **fields):
    incident = Incident(key=text, kind="gave_up", reason="r", text=text, all_clear="", **fields)
    return Alert("firing", 0.0, text, incident)


def receiver(**flags):
    [only] = receivers_for(load(flags, {})).values()
    return only


def send(to, text):
    asyncio.run(to.send(to.body(notice_of(alert(text), Clock()))))


class Office:
    """An outbox on a real store, driven as the rounds drive it."""

    def __init__(self, stack, **flags):
        self.database = stack.closing(Database(stack.folder / "state", patience_s=10))
        self.receivers = receivers_for(load(flags, {}))
        self.open()

    def open(self):
        self.outbox = Outbox(self.receivers, self.database, lambda: None)

    def round(self, *alerts):
        seen = SimpleNamespace(now=0.0, contact=Contact())
        letters = self.outbox.letters(SimpleNamespace(alerts=alerts, seen=seen, memory=Memory()))
        with self.database.write() as connection:
            self.outbox.save(connection, letters)
        self.outbox.post(letters, 0.0, saved=True)

    @property
    def status(self):
        return self.outbox.status()[0]

    def deliver(self, *steps):
        """Runs until each step in turn has come true, and nothing waits."""
        run_until(self.outbox.run, *steps, lambda: not self.status.waiting)


def run_until(work, *steps):
    async def run():
        task = asyncio.create_task(work())
        async with asyncio.timeout(30):
            for step in steps:
                while not step():
                    assert not task.done(), task.exception()
                    await asyncio.sleep(0.02)

    asyncio.run(run())


class Ntfy(HttpStub):
    def __init__(self, **statuses):
        super().__init__(self._receive)
        self.statuses, self.taken = statuses, {topic: [] for topic in statuses}
        self.apprise = f"ntfy://me:hunter2@127.0.0.1:{self.port}/{'/'.join(statuses)}?mode=private"

    def _receive(self, request):
        posted = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        status = self.statuses[posted["topic"]]
        if status == 200:
            self.taken[posted["topic"]].append(posted["message"].splitlines()[0])
        if status:
            request.reply(status, b"{}")


@pytest.fixture(autouse=True)
def unthrottled(monkeypatch):
    """Apprise leaves a second between the requests to most services."""
    monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *_, **__: None)


def test_a_bad_target_neither_repeats_nor_blocks_alerts_to_a_good_one(stack, caplog):
    ntfy = stack.closing(Ntfy(good=503, bad=403))
    office = Office(stack, apprise=[ntfy.apprise + "&wait=0.01"])
    office.round(alert("one"), alert("two"))
    office.deliver(lambda: office.status.problem, lambda: not ntfy.statuses.update(good=200))
    assert ntfy.taken == {"good": ["one", "two"], "bad": []}
    assert office.status.problem == "some of its targets fail: HTTP 403"

    ntfy.statuses["bad"] = 200
    office.round(alert("three"))
    office.open()
    office.deliver()
    assert ntfy.taken == {"good": ["one", "two", "three"], "bad": ["three"]}
    assert office.status.problem is None
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("down", [503, None])
def test_a_target_that_rejects_an_alert_does_not_lose_it_for_one_that_is_down(stack, down):
    ntfy = stack.closing(Ntfy(first=400, good=down, last=400))
    with pytest.raises(Undelivered) as raised:
        send(receiver(apprise=[ntfy.apprise + "&wait=0.01"]), "one")
    assert not raised.value.final


class _PickySmtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mails.append(list(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"550 unknown\r\n" if b"<bad@" in line else b"250 ok\r\n")


@pytest.fixture
def mail():
    with socketserver.TCPServer(("127.0.0.1", 0), _PickySmtp) as server:
        server.mails = []
        server.url = f"mailto://127.0.0.1:{server.server_address[1]}?from=dog@example.test"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("bad", [",bad@example.test", "&cc=bad@example.test"])
def test_a_mail_that_one_recipient_has_is_not_sent_again(mail, bad):
    with pytest.raises(PartlyDelivered):
        send(receiver(apprise=[f"{mail.url}&wait=0.01&to=good@example.test{bad}"]), "one")
    assert len(mail.mails) == 1


def test_alerts_test_shows_a_bad_target_and_gives_the_good_one_its_all_clear(stack, mail):
    url = f"{mail.url}&to=good@example.test&cc=bad@example.test"
    done = stack.cli("alerts", "test", "--apprise", url)
    assert done.returncode == 1
    assert "FAILED: some of its targets fail" in done.stdout
    assert len(mail.mails) == 2


def test_damaged_rows_are_dropped_and_the_rest_go_out(stack, caplog):
    office = Office(stack, apprise=[f"json://127.0.0.1:{stack.inbox.port}"])
    address = office.receivers["apprise-1"].address
    good = b'{"title": "t", "body": "stored", "notify_type": "failure"}'
    bodies = [b"\xff{", "text", 7, b"[]", b'{"title": "t"}', good.replace(b"stored", b"")]
    rows = [(address, body) for body in bodies] + [("no address", good), (b"\xff::", good)]
    with office.database.write() as connection:
        insert = "INSERT INTO outbox VALUES (NULL, random(), CAST(? AS TEXT), ?)"
        connection.executemany(insert, [*rows, (address, good)])
    office.open()
    office.deliver()
    office.round()
    assert [it["message"] for it in stack.inbox.alerts] == ["stored"]
    assert caplog.text.count("dropped it") == len(rows)
    assert office.database.read("SELECT * FROM outbox") == []


def test_an_alert_that_cannot_be_worded_costs_only_itself(stack, caplog):
    office = Office(stack, webhook=[stack.inbox.url])
    office.round(alert("one", service="\udcff"), alert("two"))
    office.deliver()
    assert [it["text"] for it in stack.inbox.alerts] == ["two"]
    assert "cannot word a gave_up alert" in caplog.text


def test_an_alert_waits_while_no_thread_can_start(stack):
    office = Office(stack, apprise=[f"json://127.0.0.1:{stack.inbox.port}"])
    office.round(alert("one"))
    usual = threading.stack_size(1 << 60)
    try:
        run_until(office.outbox.run, lambda: office.status.problem)
    finally:
        threading.stack_size(usual)
    office.round(alert("two"))
    office.deliver()
    assert [it["message"].splitlines()[0] for it in stack.inbox.alerts] == ["one", "two"]


def test_a_first_alert_waits_while_no_file_can_be_opened(stack):
    replica = stack.closing(StubReplica("worker-1"))
    watchdog = stack.watchdog(watching=[replica], WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.sees_well(1))
    usual = resource.prlimit(watchdog.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(watchdog.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    eventually(lambda: "has not taken an alert" in watchdog.log or not watchdog.alive)
    assert watchdog.alive
    resource.prlimit(watchdog.pid, resource.RLIMIT_NOFILE, usual)
    eventually(lambda: stack.inbox.alerts)


def test_the_dead_man_is_pinged_again_after_any_error(stack, monkeypatch):
    pings, errors = [], [MemoryError()]
    switch = stack.closing(HttpStub(lambda it: (pings.append(it.path), it.reply(200))))
    deadman = Deadman(switch.url, 0.01)
    request = deadman._remote.request

    async def fail_once():
        if errors:
            raise errors.pop()
        await request()

    monkeypatch.setattr(deadman._remote, "request", fail_once)
    run_until(deadman.run, lambda: deadman.note_round() or pings)


def test_a_letter_that_was_sent_and_never_stored_is_forgotten(stack):
    class Id(str):
        """Unlike a plain one, it can be watched for its end."""

    office = Office(stack, webhook=[stack.inbox.url])
    letter = Letter(Id("a:firing"), office.receivers["webhook-1"].address, b"{}")
    kept = weakref.ref(letter.alert_id)
    office.outbox.post([letter], 0.0, saved=False)
    del letter
    office.deliver()
    eventually(lambda: kept() is None, timeout_s=5)


def test_the_link_to_the_page_is_passed_on_as_it_is():
    url = "https://dog.example.test/~ops/_a_/?incident=1"
    plain = notice_of(alert("one"), Clock())
    linked = replace(plain, url=url)
    manager, chat = receiver(alertmanager=["http://127.0.0.1:9"]), receiver(apprise=["json://a"])
    assert json.loads(manager.body(linked))[0]["generatorURL"] == url
    assert "generatorURL" not in json.loads(manager.body(plain))[0]
    assert (
        json.loads(chat.body(linked))["body"] == json.loads(chat.body(plain))["body"] + f"\n{url}"
    )
