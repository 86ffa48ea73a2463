"""The release's settings of the watchdog: as variables and in watchdog.toml."""

import base64
import json
import shlex
import sys
from urllib.request import ProxyHandler, Request, build_opener

from release.compare import table
from release.polling import eventually
from release.versions import PROGRAMS
from support.net import HttpStub, Inbox, get, reserve_port
from support.standins import StubReplica

UNUSABLE = "\x01 'no"
ANY_TEXT = {"state", "config"}
"""Paths, of which no text is refused by its variable's name."""


def settings_of(release):
    finding_replicas = ["target", "docker", "spawn", "replicas"]
    return sorted([*finding_replicas, *table(release.page("watchdog.md"), "Setting")])


def test_each_variable_is_read(stack, release, today):
    """An unknown flag or key is refused, but an unknown variable may be passed over.

    A refusal that names the variable shows that it was read, where no effect is quick to see.
    """
    names = [f"WATCHDOG_{it.upper()}" for it in settings_of(release) if it not in ANY_TEXT]
    calls = [("run", {name: UNUSABLE}) for name in names]

    results = today.run_each(
        stack, "watchdog", calls, WATCHDOG_LISTEN=f"127.0.0.1:{reserve_port()}"
    )

    assert "WATCHDOG_RETENTION" in names
    assert [
        (name, it.stderr)
        for name, it in zip(names, results, strict=True)
        if it.returncode != 2 or name not in it.stderr or "nearest" in it.stderr
    ] == []


def test_a_file_with_every_key_has_its_effect(stack, release, today):
    hook, alertmanager = stack.closing(Inbox()), stack.closing(Inbox())
    pings, stalled = [], stack.closing(StubReplica("mail-1"))
    stalled.consumer = {"fetch_silence_s": 4000.0}
    server = stack.closing(HttpStub(lambda it: (pings.append(it.path), it.reply(200))))
    listen = f"127.0.0.1:{reserve_port()}"
    settings = {
        "target": [f"mail={stalled.url}/health"],
        "docker": False,
        "project": "shop",
        "spawn": shlex.join([sys.executable, str(PROGRAMS / "save_variables.py")]),
        "replicas": 1,
        "stop_grace": "7s",
        "redis": stack.redis_server.url,
        "depends": [f"{server.url}/depends"],
        "webhook": [hook.url],
        "alertmanager": [alertmanager.url],
        "remind_every": "1s",
        "deadman": f"{server.url}/deadman",
        "deadman_every": "500ms",
        "listen": listen,
        "token": "loses-to-the-variable",
        "mode": "Self_Exit",
        "interval": 0.4,
        "failures": 2,
        "stall_after": "1m30s",
        "frozen_after": "2m",
        "settle": "3",
        "start_grace": "2h",
        "backlog_after": "1h",
        "budget": 9,
        "budget_window": "7d",
        "retention": "30d",
        "log_format": "json",
        "namespace": "shop",
        "state": "kept",
        # These two are slow to load. Empty, they are unset, but the key must still be known.
        "apprise": "",
        "postgres": "",
    }
    mail = {"mode": "A", "failures": 1, "stall_after": "1s", "frozen_after": "3m", "settle": 0}
    mail |= {"start_grace": "1m", "backlog_after": "2h", "budget": 2, "budget_window": "1d"}
    mail |= {"depends": f"{server.url}/mail"}
    variables = {name: None for name in stack.environment() if "WATCHDOG_" in name}
    variables |= {"WATCHDOG_LISTEN": None, "HEALTH_PORT": reserve_port()}
    assert sorted([*settings, "services", "config"]) == settings_of(release)
    lines = ["version = 1", *_toml(settings), "[services.mail]", *_toml(mail)]
    (stack.folder / "watchdog.toml").write_text("\n".join(lines))
    (stack.folder / "token").write_text("sesame\n")
    variables["WATCHDOG_TOKEN_FILE"] = "token"

    watchdog = today.watchdog(stack, **variables)

    eventually(lambda: any(it["reminder"] for it in hook.alerts) or not watchdog.alive)
    assert watchdog.alive, watchdog.log
    assert hook.find("firing", "replica_stalled")[0]["evidence"]["mode"] == "alert-only"
    eventually(lambda: alertmanager.alerts)
    eventually(lambda: pings.count("/deadman") > 2 and {"/depends", "/mail"} < set(pings))
    assert stack.redis.exists("shop:v1:orders")
    assert "message" in json.loads(watchdog.log.splitlines()[0])
    assert [get(f"http://{listen}{it}")[0] for it in ("/health", "/metrics")] == [200, 401]
    basic = "Basic " + base64.b64encode(b"anyone:sesame").decode()
    assert "<html" in _get_with(basic, f"http://{listen}/")
    metrics = _get_with("Bearer sesame", f"http://{listen}/metrics")
    assert 'replica="mail-1"' in metrics
    assert (stack.folder / "kept/state.db").exists()

    eventually((stack.folder / "worker-1.json").exists)
    assert 'replica="worker-2"' not in metrics
    given = json.loads((stack.folder / "worker-1.json").read_text())
    assert given["REDIS_URL"] == settings["redis"]
    assert (given["WATCHDOG_MODE"], given["WATCHDOG_NAMESPACE"]) == ("self-exit", "shop")
    assert int(given["HEALTH_PORT"]) == variables["HEALTH_PORT"]
    timings = {"INTERVAL": 0.4, "FAILURES": 2, "STALL_AFTER": 90, "FROZEN_AFTER": 120}
    timings |= {"SETTLE": 3, "START_GRACE": 7200, "STOP_GRACE": 7}
    assert {it: float(given[f"WATCHDOG_{it}"].removesuffix("s")) for it in timings} == timings


def _toml(settings):
    return [f"{key} = {json.dumps(value)}" for key, value in settings.items()]


def _get_with(authorization, url):
    request = Request(url, headers={"Authorization": authorization})
    with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
        return response.read().decode()
