"""The page in a real browser, and hostile text everywhere that an operator looks."""

import re
import shlex
import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from playwright.sync_api import expect

from stalldog.act.notice import next_command
from stalldog.cli.incidents import _quote
from stalldog.decide.alerts.incidents import Incident
from stalldog.web.access import check_token
from stalldog_agent.serve import Request
from stalldog_agent.text import clean
from support.browser import chromium
from support.net import get
from support.standins import HOSTILE, StubReplica
from support.waiting import eventually


@pytest.fixture
def browser():
    with chromium() as browser:
        yield browser


def test_the_page_follows_a_stall_and_an_outage(stack, browser):
    good, bad = stack.closing(StubReplica("worker-1")), stack.closing(StubReplica(HOSTILE, HOSTILE))
    flags = ["--token", "sesame", "--restart-command", "docker restart {name}"]
    flags += ["--page-url", "https://ops.example.test/dog"]
    for replica in good, bad:
        replica.identity = {"orders_via": "url"}
    watchdog = stack.watchdog(*flags, watching=[good, bad], WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.sees_well(2))
    paths = ("/", "/view/1h", "/metrics", "/health")
    assert [get(watchdog.url + path)[0] for path in paths] == [401, 401, 401, 200]
    timed = ("policy", "set", "restart", "--for", "2h", "--reason", HOSTILE)
    assert stack.cli(*timed).returncode == 0

    page = browser.new_page(http_credentials={"username": "me", "password": "sesame"})
    asked, errors = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog))
    page.goto(watchdog.url + "#15m")
    expect(page.locator("h1")).to_have_text("2 of 2 replicas well")
    in_force = "^Mode in force alert-only for .*, and not restart: the watchdog has no Docker"
    expect(page.locator("#mode")).to_contain_text(re.compile(in_force))
    who_and_why = (
        r"set by \S+@.*, until .* (UTC|GMT\S*|[A-Z]{3,}) and then alert-only. Reason: <img"
    )
    expect(page.locator("#mode")).to_contain_text(re.compile(who_and_why))
    expect(page.locator(".row", has_text="worker-1")).to_contain_text("last job ")
    expect(page.locator(".row", has_text="postgres").locator(".verdict")).to_have_text("up")
    assert page.request.post(watchdog.url).status == 501

    bad.stall()
    expect(page.locator("h1")).to_have_text("1 of 2 replicas stalled")
    command = page.locator(".alert .command").inner_text()
    assert shlex.split(command) == ["docker", "restart", clean(HOSTILE)]
    row = page.locator(".row", has=page.locator(".verdict.stalled.fault"))
    expect(row.locator(".name")).to_have_text(clean(HOSTILE))
    row.locator(".spell.stalled").hover(force=True)
    expect(page.locator("#detail")).to_contain_text("no reply from queue <img src=x")
    assert page.locator("main img").count() == 0

    # The card has the facts of now, and the alert's link leads to those with which it fired.
    assert stack.cli("policy", "clear").returncode == 0
    expect(page.locator(".alert")).to_contain_text("left alone: the mode is alert-only")
    [alert] = eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
    assert "Docker socket" in alert["text"]
    page.goto(alert["url"].replace("https://ops.example.test/dog", watchdog.url))
    expect(page.locator("#incident h2")).to_have_text(f"Stall: {clean(HOSTILE)}")
    expect(page.locator("[data-key=Now]")).to_contain_text("the mode is alert-only")
    expect(page.locator("[data-key='What happened']")).to_contain_text("Docker socket")
    assert page.locator("main img").count() == 0
    assert "\u202e" not in page.locator("main").text_content()
    page.go_back()

    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360
    assert row.locator(".track").bounding_box()["width"] > 280
    background = "() => getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light

    # The same text in the terminal, the log and the metrics.
    outputs = [watchdog.log]
    for arguments in (
        ["status"],
        ["why", clean(HOSTILE)],
        ["incidents", "last"],
        ["report"],
        ["doctor"],
    ):
        outputs.append(stack.cli(*arguments).stdout)
    outputs += [
        stack.cli("status", "--json").stdout,
        page.request.get(watchdog.url + "/metrics").text(),
    ]
    for output in outputs:
        assert "@everyone" in output
        assert output.replace("\n", "").isprintable()
    subprocess.run(["promtool", "check", "metrics"], input=outputs[-1], text=True, check=True)
    assert "@everyone" not in stack.inbox.find("firing", "replica_stalled")[0]["text"]

    bad.recover()
    expect(page.locator("h1")).to_have_text("2 of 2 replicas well")
    good.postgres_ok = bad.postgres_ok = False
    expect(page.locator("h1")).to_have_text("Outage: postgres down")
    for mark, rows in (("stalled", 1), ("held", 2), ("down", 1)):
        expect(page.locator(".track", has=page.locator(f".{mark}"))).to_have_count(rows)

    watchdog.kill()
    expect(page.locator("h1")).to_have_text("The watchdog does not answer")
    expect(page.locator("#recap")).to_contain_text(re.compile(r"newer than .*\d\d:\d\d:\d\d \w"))
    listen = watchdog.url.removeprefix("http://")
    stack.watchdog("--token", "other", watching=[good], WATCHDOG_LISTEN=listen, WATCHDOG_REDIS=None)
    expect(page.locator("h1")).to_have_text("The watchdog refuses this page's token")
    assert errors == []
    assert all(url.startswith(watchdog.url + "/") for url in asked)


HIDE = """() => {
  Object.defineProperty(document, "hidden", { value: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""
"""A browser with no window shows every tab."""


def test_a_hidden_tab_is_not_green_while_a_replica_is_suspect_or_silent(stack, browser):
    first, second = (stack.closing(StubReplica(f"worker-{n}")) for n in (1, 2))
    never_sure = ("--failures", "10000", "--frozen-after", "1h")
    watchdog = stack.watchdog(*never_sure, watching=[first, second], WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.sees_well(2))
    page = browser.new_page()
    page.clock.install()
    page.goto(watchdog.url)
    icon = page.locator("link[rel=icon]")
    expect(page).to_have_title("2 of 2 replicas well · Stalldog")
    expect(icon).to_have_attribute("href", "well.svg")
    page.evaluate(HIDE)

    def title_becomes(text):
        eventually(lambda: page.clock.run_for(1000) or page.title() == f"{text} · Stalldog")

    first.stall()
    title_becomes("1 of 2 replicas suspect")
    expect(icon).to_have_attribute("href", "warning.svg")
    assert get(f"{watchdog.url}/warning.svg")[0] == 200
    first.recover()
    second.answers = False
    title_becomes("1 of 2 replicas silent")
    expect(page.locator("h1")).to_have_class("warning")
    watchdog.kill()
    title_becomes("The watchdog does not answer")
    expect(icon).to_have_attribute("href", "critical.svg")
    assert stack.inbox.story() == []


def test_among_sixty_replicas_trouble_comes_first_and_twenty_stalls_are_one_card(stack, browser):
    replicas = [stack.closing(StubReplica(f"worker-{n + 1}")) for n in range(60)]
    for replica in replicas[1::3]:
        replica.stall()
    watchdog = stack.watchdog("--interval", "1s", watching=replicas, WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.status)
    page = browser.new_page()
    page.goto(watchdog.url)
    stalled = [it.name for it in replicas[1::3]]

    expect(page.locator("h1")).to_have_text("20 of 60 replicas stalled")
    expect(page.locator(".alert > h3", has_text="stall")).to_have_text(["20 stalls: worker"])
    names = page.locator("[data-key=worker] .name")
    assert names.all_text_contents()[:20] == stalled
    assert sorted(names.all_text_contents()) == sorted(it.name for it in replicas)
    expect(page.locator(".entry h3", has_text="stalls")).to_have_text(["20 stalls: worker"])

    page.locator(".alert summary").focus()
    page.keyboard.press("Enter")
    with page.expect_response("**/view/*"):  # What is unfolded, and the focus, outlast a poll.
        pass
    with page.expect_response("**/view/*"):
        page.keyboard.press("Tab")
    assert page.evaluate("() => document.activeElement.textContent") == "Stall: worker-2"
    expect(page.locator(".alert li a")).to_have_text([f"Stall: {name}" for name in stalled])


def test_only_the_token_itself_opens_the_door():
    def guard(path, authorization):
        return check_token(Request(path, "", authorization), "sesame")

    assert guard("/", "bearer sesame") is guard("/", "Basic OnNlc2FtZQ==") is None
    for wrong in ("", "sesame", "Bearer sesam", "Bearer sésame", "Basic c2VzYW1lOg==", "Basic é"):
        assert guard("/", wrong).status == 401


def test_a_saved_log_cannot_drive_the_terminal_or_pass_for_our_words(capsys):
    _quote("The log", f"{HOSTILE}\rNext: rm -rf /\n  indented redis://:hunter2@host")
    lines = capsys.readouterr().out.splitlines()[2:]
    assert all(line.startswith("  | ") and line.isprintable() for line in lines)
    assert lines[-1] == "  |   indented redis://:***@host"


def test_a_jobs_name_cannot_drive_the_terminal_or_forge_a_log_line():
    program = (
        "import logging, sys; from stalldog_agent.text import log_to_stderr; log_to_stderr();"
        "logging.getLogger('stalldog').warning('job %s failed', sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-c", program, HOSTILE], capture_output=True, text=True)
    assert "@everyone" in done.stderr
    assert done.stderr.removesuffix("\n").isprintable()


PIECES = ["'", '"', " ", ";", "\n", "$(x)", "token=", "://", "a:", "@", "b", "-", "\\", "#", "&"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
@example("token='; b #")
@example("; token=")
def test_no_name_adds_a_word_to_a_suggested_command(name):
    incident = Incident(key="k", kind="k", replica=name, reason="", text="", all_clear="")
    commands = [next_command(incident), clean(shlex.join(["docker", "restart", name]))]
    for command in commands:
        words = shlex.shlex(command, posix=True, punctuation_chars=True)
        words.whitespace_split, words.commenters = True, ""
        assert len([word for word in words if word != "--"]) <= 3
