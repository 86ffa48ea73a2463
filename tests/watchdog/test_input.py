"""Settings: where they come from, and what a bad one gets."""

import json
import socket
import sqlite3
from datetime import timedelta

import pytest

from stalldog.config import load
from stalldog.config.values import Target
from stalldog_agent.text import redact
from stalldog_agent.urls import as_postgres_url, as_redis_url
from stalldog_agent.values import ConfigError, Mode, as_duration
from support.net import get, reserve_port
from support.waiting import eventually

TARGET = ("--target", "worker=http://127.0.0.1:9/health")
REDIS = {"REDIS_URL": "redis://127.0.0.1:9"}


def assert_one_line(done, words):
    assert (done.returncode, done.stdout) == (2, "")
    assert len(done.stderr.splitlines()) == 1
    assert words in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "nothing to watch"),
        (["run", *TARGET, "--mode", "reboot"], "--mode: cannot use 'reboot': a mode is alert-only"),
        (["run", *TARGET, "--interval", "soon"], "--interval: cannot use 'soon'"),
        (["run", *TARGET, "--redis", "http://:hunter2@host"], "write it as redis://"),
        (["run", *TARGET, "--redis", "redis://:hunter2@host?colour=red"], "unusable option"),
        (["run", *TARGET, "--postgres", "postgres://me:hunter2/x@host"], "percent-encoded"),
        (["run", *TARGET, "--postgres", "postgres://me@srv:hunter2#x@host"], "percent-encoded"),
        (["run", *TARGET, "--redis", "redis://:a hunter2@host"], "write it as redis://"),
        (["run", *TARGET, "--redis", "redis://hunter2@host/x"], "write it as redis://"),
        (["run", *TARGET, "--redis", "redis://:hunter2"], "write it as redis://"),
        (["status", "--state", "~no-such-user/x"], "no such user"),
        (["run", *TARGET, "--webhook", "hooks.example/hunter2"], "--webhook: cannot use"),
        (["run", *TARGET, "--apprise", "nosuch://hunter2"], "cannot use the nosuch:// URL"),
        (["alerts", "test"], "no receiver is set"),
        (["run", "--target", "http://worker:4002"], "write SERVICE=URL"),
        (["run", "--spawn", "no-such-program x"], "no program is named 'no-such-program'"),
        (["run", "--config", "missing.toml"], "cannot read missing.toml"),
        (["run", "--config", "/dev/zero"], "/dev/zero is too large; the limit is 4 MiB"),
        (["run", "--intervall", "2s"], "--interval"),
        (["policy", "set", "sometimes"], "a mode is alert-only"),
        (["policy", "set", "auto", "--for", "-2h"], "--for: cannot use '-2h'"),
        (["policy", "set"], "MODE"),
    ],
)
def test_a_bad_watchdog_setting_gets_one_line(stack, arguments, words):
    assert_one_line(stack.cli(*arguments), words)


@pytest.mark.parametrize(
    ("app", "variables", "words"),
    [
        ("drill_app", REDIS, "write MODULE:APP"),
        ("drill_app.py:app", REDIS, "write MODULE:APP"),
        ("no.such:app", REDIS, "no module named no.such"),
        ("drill_app:ap", REDIS, "try drill_app:app"),
        ("drill_app:app", {}, "REDIS_URL is not set"),
        ("drill_app:app", {"REDIS_URL": "redis://:hunter2@host:port"}, "REDIS_URL: cannot use"),
        ("drill_app:app", {**REDIS, "WATCHDOG_MODE": "exit"}, "WATCHDOG_MODE: cannot use 'exit'"),
        ("drill_app:app", {**REDIS, "WATCHDOG_HEARTBEAT_LEASE": 1}, "a lease lasts 2s or more"),
        ("drill_app:app", {**REDIS, "CONCURRENCY": 0}, "concurrency: cannot use 0"),
    ],
)
def test_a_bad_worker_setting_gets_one_line(stack, app, variables, words):
    assert_one_line(stack.cli(app, program="stalldog-worker", **variables), words)


def test_a_port_in_use_gets_one_line(stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        worker = stack.cli("drill_app:app", program="stalldog-worker", HEALTH_PORT=port, **REDIS)
        assert_one_line(worker, f"HEALTH_PORT: cannot listen on 127.0.0.1:{port}")
        assert_one_line(stack.cli("run", *TARGET, "--listen", port), "--listen: cannot listen")


def test_state_from_a_newer_release_is_refused_and_left_as_it_is(stack):
    stack.cli("policy", "set", "auto")
    database = sqlite3.connect(stack.folder / "state/state.db")
    database.execute("PRAGMA user_version = 99")
    assert_one_line(stack.cli("run", *TARGET, "--listen", reserve_port()), "version 99")
    assert database.execute("SELECT mode FROM policy_changes").fetchall() == [("auto",)]
    database.close()


def test_flag_over_variable_over_file(tmp_path):
    file = tmp_path / "watchdog.toml"
    file.write_text('interval = 7\nsettle = "7s"\nstall-after = "7s"\ntarget = ["a=http://a:1"]')
    variables = {"WATCHDOG_CONFIG": str(file), "WATCHDOG_SETTLE": "8", "WATCHDOG_STALL_AFTER": "8"}
    config = load(
        {"stall_after": "9s"}, variables | {"WATCHDOG_MODE": "", "WATCHDOG_INTERVAL": " "}
    )

    timings = config.timings
    assert (timings.interval_s, timings.settle_s, timings.stall_after_s) == (7, 8, 9)
    assert (config.mode, config.target) == (Mode.ALERT_ONLY, [Target("a", "http://a:1/health")])


def test_one_variable_can_hold_several_targets():
    config = load({}, {"WATCHDOG_TARGET": "a=http://a/h?x=1,2, b=http://b/h c=https://c/h"})
    assert [it.url for it in config.target] == ["http://a/h?x=1,2", "http://b/h", "https://c/h"]


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1m30s", 90), (" '500MS' ", 0.5), ("1.5h", 5400), (2, 2)]
)
def test_durations(text, seconds):
    assert as_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-1", "nan", "inf", "1m30", "5 minutes", "1e99", True])
def test_what_is_no_duration(text):
    with pytest.raises(ConfigError):
        as_duration(text)


def test_a_timedelta_is_a_duration():
    assert as_duration(timedelta(minutes=1, milliseconds=500)) == 60.5


def test_urls_are_taken_as_other_tools_write_them():
    prisma = "postgresql+psycopg2://me:p@ss@db/app?connection_limit=5&sslmode=require&schema=public"
    assert as_postgres_url(prisma) == "postgresql://me:p%40ss@db/app?sslmode=require"
    for given, meant in {"require": "require", "true": "require", "False": "disable"}.items():
        asyncpg = f"postgresql+asyncpg://db/app?ssl={given}"
        assert as_postgres_url(asyncpg) == f"postgresql://db/app?sslmode={meant}"
    assert as_redis_url("redis://:@cache") == "redis://cache"


@pytest.mark.parametrize(
    "text",
    [
        "redis://:hunter2@host",
        "at postgres://me:hun@ter2/#hunter2@host/db, it failed",
        "me:hunter2@host:5432",
        "postgres://host/db?password=hunter2&sslmode=require",
        "host=db password='a hunter2'",
    ],
)
def test_passwords_are_redacted(text):
    assert "hunter2" not in redact(text)
    assert "host" in redact(text)


def test_a_web_address_with_a_port_and_an_at_sign_has_no_password():
    text = "GET http://api:8080/users/bob@example.com gave 404"
    assert redact(text) == text


def test_no_password_shows_anywhere_when_everything_refuses_it(stack):
    stack.redis.config_set("requirepass", "another")
    redis_url = stack.redis_server.url.replace("//", "//:hunter2@")
    postgres_url = stack.database_url.replace("postgres@", "nobody:hunter2@")
    worker = stack.worker(REDIS_URL=redis_url, DATABASE_URL=postgres_url, wait=False)
    watchdog = stack.watchdog(
        *("--target", f"worker={worker.url.replace('//', '//me:hunter2@')}"),
        *("--postgres", postgres_url),
        *("--webhook", f"{stack.inbox.url}/hunter2"),
        *("--webhook", f"http://127.0.0.1:{reserve_port()}/hunter2"),
        WATCHDOG_REDIS=redis_url,
    )

    eventually(lambda: len(stack.inbox.find("firing", "probe_misconfigured")) == 2)
    (problem,) = eventually(lambda: stack.inbox.find("firing", "side_task_failing"))
    eventually(lambda: "has not taken an alert" in watchdog.log)
    tasks = {it["task"] for it in problem["evidence"]["problems"]}
    assert tasks >= {"the probe of redis", "the probe of postgres"}
    assert not worker.ready
    everything = [worker.log, watchdog.log, get(worker.url)[1], json.dumps(stack.inbox.alerts)]
    everything += [stack.cli("status", "--json").stdout, get(watchdog.url + "/metrics")[1]]
    assert all(everything)
    assert "hunter2" not in "".join(everything)
