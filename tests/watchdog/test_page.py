"""The page in a real browser, and hostile text everywhere that an operator looks."""

import shlex
import shutil
import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from stalldog.act.notice import next_command
from stalldog.cli.incidents import _quote
from stalldog.decide.alerts.incidents import Incident
from stalldog.decide.healing.heals import Heal, Method, Outcome
from stalldog.decide.verdicts.tracks import Finding, Verdict
from stalldog.store import records
from stalldog.web.access import check_token
from stalldog_agent.serve import Request
from stalldog_agent.text import clean
from support.net import get
from support.standins import HOSTILE, StubReplica
from support.waiting import PATIENCE_S, eventually

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture
def browser():
    program = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--disable-gpu"]
        )
        yield browser
        browser.close()


def test_the_page_follows_a_stall_and_an_outage(stack, browser):
    good, bad = stack.closing(StubReplica("worker-1")), stack.closing(StubReplica(HOSTILE, HOSTILE))
    watchdog = stack.watchdog("--token", "sesame", watching=[good, bad], WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.sees_well(2))
    paths = ("/", "/view/1h", "/metrics", "/health")
    assert [get(watchdog.url + path)[0] for path in paths] == [401, 401, 401, 200]
    assert stack.cli("policy", "set", "auto", "--for", "2h", "--reason", HOSTILE).returncode == 0

    page = browser.new_page(http_credentials={"username": "me", "password": "sesame"})
    asked, errors = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog))
    page.goto(watchdog.url + "#15m")
    expect(page.locator("h1")).to_have_text("2 of 2 replicas well")
    expect(page.locator("#mode")).to_contain_text("Mode auto, set by ")
    expect(page.locator(".row", has_text="worker-1")).to_contain_text("last job ")
    expect(page.locator(".row", has_text="postgres").locator(".verdict")).to_have_text("up")
    assert page.request.post(watchdog.url).status == 501

    bad.stall()
    expect(page.locator("h1")).to_have_text("1 of 2 replicas stalled")
    command = page.locator(".alert code").inner_text()
    assert shlex.split(command) == ["docker", "restart", clean(HOSTILE)]
    row = page.locator(".row", has=page.locator(".verdict.stalled.fault"))
    expect(row.locator(".name")).to_have_text(clean(HOSTILE))
    row.locator(".spell.stalled").hover(force=True)
    expect(page.locator("#detail")).to_contain_text("no reply from queue <img src=x")
    assert page.locator("main img").count() == 0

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
    with watchdog.database.write() as connection:  # These stand-ins cannot be healed for real.
        case = next(
            it for it in records.read_cases(watchdog.database) if it.replica.name == HOSTILE
        )
        heal = Heal.begin(
            "k", case.track, Finding(Verdict.STALLED, "", ""), Method.RESTART, case.now
        )
        records.write_heals(connection, [heal.end(Outcome.CURED, case.now, "")])
    for mark, rows in (("stalled", 1), ("held", 2), ("down", 1), ("heal.cured", 1)):
        expect(page.locator(".track", has=page.locator(f".{mark}"))).to_have_count(rows)

    watchdog.kill()
    expect(page.locator("h1")).to_have_text("The watchdog does not answer")
    assert errors == []
    assert all(url.startswith(watchdog.url + "/") for url in asked)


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
